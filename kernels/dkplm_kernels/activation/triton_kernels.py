"""The kernels of `feed_forward`. A program takes a tile of the hidden layer, and visits the mentions on its rows.

`row_start`, `mention_row` and `mention` are `MentionIndex.by_row`. A tile with no mention reads two of their values.
A kernel that casts to fp8, into `values` and `scales`, takes tiles of whole rows.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dkplm_kernels.fp8.triton_kernels import store_cast
from dkplm_kernels.triton_tiles import (
    cdiv,
    column_tile,
    launch,
    load_tile,
    load_vector,
    row_tile,
    store_partial,
    store_tile,
    sum_partials,
    summing_grid,
    wanted,
)


@triton.jit
def sigmoid(z: tl.tensor) -> tl.tensor:
    """The bound keeps the exponential finite."""
    return 1.0 / (1.0 + tl.exp(tl.minimum(-z, 80.0)))


@triton.jit
def value_and_slope(z: tl.tensor, ACTIVATION: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Each activation is z * share(z), so its derivative is share + z * share'."""
    if ACTIVATION == "gelu":
        share = 0.5 + 0.5 * tl.erf(z * 0.7071067811865476)
        rise = 0.3989422804014327 * tl.exp(-0.5 * z * z)
    elif ACTIVATION == "gelu_tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2 u).
        share = sigmoid(1.5957691216057308 * z * (1.0 + 0.044715 * z * z))
        rise = share * (1.0 - share) * 1.5957691216057308 * (1.0 + 0.134145 * z * z)
    elif ACTIVATION == "silu":
        share = sigmoid(z)
        rise = share * (1.0 - share)
    else:
        tl.static_assert(ACTIVATION == "relu")
        share = tl.where(z > 0, 1.0, 0.0)
        rise = 0.0
    return z * share, share + z * rise


@triton.jit
def mention_range(row_start: tl.tensor, start: tl.tensor, rows: tl.tensor, ROWS: tl.constexpr) -> tuple[tl.tensor, ...]:
    return tl.load(row_start + start), tl.load(row_start + tl.minimum(start + ROWS, rows))


@triton.jit
def add_mentions(
    tile: tl.tensor,
    matrix: tl.tensor,
    mention_row: tl.tensor,
    mention: tl.tensor,
    at: tl.tensor,
    end: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Adds each mention's row of `matrix` to the row of the tile that the mention sits on."""
    while at < end:
        mask = (row == tl.load(mention_row + at)) & (column < WIDTH)
        tile += load_tile(matrix, tl.load(mention + at) + 0 * row, column, mask, WIDTH)
        at += 1
    return tile


@triton.jit
def store_mentions(
    tile: tl.tensor,
    matrix: tl.tensor,
    mention_row: tl.tensor,
    mention: tl.tensor,
    at: tl.tensor,
    end: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """Copies the row of the tile that each mention sits on to that mention's row of `matrix`."""
    while at < end:
        mask = (row == tl.load(mention_row + at)) & (column < WIDTH)
        store_tile(matrix, tl.load(mention + at) + 0 * row, column, mask, WIDTH, tile)
        at += 1


@triton.jit(do_not_specialize=["rows"])
def activate(
    x: tl.tensor,
    bias: tl.tensor,
    term: tl.tensor,
    mention_row: tl.tensor,
    mention: tl.tensor,
    row_start: tl.tensor,
    hidden: tl.tensor,
    picked: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    rows: tl.tensor,
    ACTIVATION: tl.constexpr,
    STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    # The grid has one axis, as the others are limited to 65,535 programs.
    blocks: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    start = tl.program_id(0) // blocks * ROWS
    row = start + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % blocks * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    mask = (row < rows) & (column < WIDTH)
    z = load_tile(x, row, column, mask, STRIDE)
    if bias is not None:
        z += load_vector(bias, row, column, mask)
    if term is not None:
        first, end = mention_range(row_start, start, rows, ROWS)
        z = add_mentions(z, term, mention_row, mention, first, end, row, column, WIDTH)
    value, _ = value_and_slope(z, ACTIVATION)
    if STRIDE > WIDTH:
        value *= load_tile(x + WIDTH, row, column, mask, STRIDE)
    if values is None:
        store_tile(hidden, row, column, mask, WIDTH, value)
    else:
        store_cast(values, scales, row, column, rows, WIDTH, value)
    if picked is not None:
        store_mentions(value, picked, mention_row, mention, first, end, row, column, WIDTH)


@triton.jit(do_not_specialize=["rows"])
def activation_gradients(
    grad_hidden: tl.tensor,
    grad_picked: tl.tensor,
    x: tl.tensor,
    bias: tl.tensor,
    term: tl.tensor,
    mention_row: tl.tensor,
    mention: tl.tensor,
    row_start: tl.tensor,
    hidden: tl.tensor,
    grad_x: tl.tensor,
    grad_term: tl.tensor,
    partials: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    rows: tl.tensor,
    ACTIVATION: tl.constexpr,
    STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    group, column = tl.program_id(1), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    totals = tl.zeros((ROWS, COLUMNS), tl.float32)
    start = group * ROWS
    while start < rows:
        row = start + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (column < WIDTH)
        z = load_tile(x, row, column, mask, STRIDE)
        grad = load_tile(grad_hidden, row, column, mask, WIDTH)
        if bias is not None:
            z += load_vector(bias, row, column, mask)
        if term is not None:
            first, end = mention_range(row_start, start, rows, ROWS)
            z = add_mentions(z, term, mention_row, mention, first, end, row, column, WIDTH)
            if grad_picked is not None:
                grad = add_mentions(grad, grad_picked, mention_row, mention, first, end, row, column, WIDTH)
        value, slope = value_and_slope(z, ACTIVATION)
        if STRIDE > WIDTH:
            gate = load_tile(x + WIDTH, row, column, mask, STRIDE)
            store_tile(grad_x + WIDTH, row, column, mask, STRIDE, grad * value)
            value *= gate
            grad *= gate
        grad *= slope
        if hidden is not None:
            store_tile(hidden, row, column, mask, WIDTH, value)
        store_tile(grad_x, row, column, mask, STRIDE, grad)
        if values is not None:
            store_cast(values, scales, row, column, rows, WIDTH, grad)
        if term is not None:
            store_mentions(grad, grad_term, mention_row, mention, first, end, row, column, WIDTH)
        totals += grad
        start += tl.num_programs(1) * ROWS
    if bias is not None:
        store_partial(partials, group, column, WIDTH, totals)


def _mention_arguments(term: Tensor | None, *index: Tensor | None) -> tuple[Tensor | None, ...]:
    return (term, *index) if term is not None and term.shape[0] else (None,) * 4


def activation_forward(
    x: Tensor,
    bias: Tensor | None,
    term: Tensor | None,
    mention_row: Tensor | None,
    mention: Tensor | None,
    row_start: Tensor | None,
    activation: str,
    gated: bool,
    pick: bool,
    values: Tensor | None,
    scales: Tensor | None,
    hidden: Tensor,
    picked: Tensor,
) -> None:
    tile = (column_tile if values is None else row_tile)(hidden.shape[1])
    if rows := x.shape[0]:
        launch(
            activate, (cdiv(rows, tile["ROWS"]) * cdiv(tile["WIDTH"], tile["COLUMNS"]),),
            x, bias, *_mention_arguments(term, mention_row, mention, row_start), wanted(hidden), wanted(picked),
            values, scales, rows, activation, x.shape[1], **tile,
        )  # fmt: skip


def activation_backward(
    grad_hidden: Tensor,
    grad_picked: Tensor,
    x: Tensor,
    bias: Tensor | None,
    term: Tensor | None,
    mention_row: Tensor | None,
    mention: Tensor | None,
    row_start: Tensor | None,
    activation: str,
    recompute: bool,
    values: Tensor | None,
    scales: Tensor | None,
    hidden: Tensor,
    grad_x: Tensor,
    grad_bias: Tensor,
    grad_term: Tensor,
) -> None:
    if not (rows := x.shape[0]):
        grad_bias.zero_()
        return
    tile = (column_tile if values is None else row_tile)(grad_hidden.shape[1])
    grid = summing_grid(x, tile)
    partials = x.new_empty(grid[1], grad_bias.shape[0], dtype=torch.float32)
    launch(
        activation_gradients, grid,
        grad_hidden, wanted(grad_picked), x, bias, *_mention_arguments(term, mention_row, mention, row_start),
        wanted(hidden), grad_x, wanted(grad_term), wanted(partials), values, scales,
        rows, activation, x.shape[1], **tile,
    )  # fmt: skip
    if bias is not None:
        sum_partials(partials, grad_bias)
