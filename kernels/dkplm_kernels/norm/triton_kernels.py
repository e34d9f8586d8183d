"""The kernels of `add_norm`. A program holds whole rows, so each matrix is read or written once."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dkplm_kernels import triton_tiles
from dkplm_kernels.fp8.triton_kernels import store_cast
from dkplm_kernels.random_masks import dropout_rule
from dkplm_kernels.triton_tiles import (
    cdiv,
    launch,
    load_tile,
    load_vector,
    row_tile,
    store_partial,
    store_tile,
    sum_partials,
    wanted,
)


@triton.jit
def drop(tile: tl.tensor, row: tl.tensor, seed: tl.tensor, threshold: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """Dropout whose mask depends on the seed, the row and the column alone.

    One Philox call gives 128 bits, which serve 8 adjacent columns. A call an element would outlast the memory reads.
    """
    zero = tl.zeros((tile.shape[0], tile.shape[1] // 8), tl.int32)
    a, b, c, d = tl.philox(seed, zero + tl.arange(0, tile.shape[1] // 8)[None, :], zero + row, zero, zero)
    words = tl.interleave(tl.interleave(a, c), tl.interleave(b, d))
    bits = tl.interleave(words & 0xFFFF, words >> 16).to(tl.int32)
    return tl.where(bits >= threshold, tile * scale, 0.0)


@triton.jit(do_not_specialize=["rows", "seed", "threshold"])
def normalise_rows(
    x: tl.tensor,
    bias: tl.tensor,
    skip: tl.tensor,
    weight: tl.tensor,
    shift: tl.tensor,
    out: tl.tensor,
    normalised: tl.tensor,
    inverse_std: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    rows: tl.tensor,
    eps: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    DROP_INPUT: tl.constexpr,
    DROP_OUTPUT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    mask = (row < rows) & (column < WIDTH)
    tile = load_tile(x, row, column, mask, WIDTH)
    if bias is not None:
        tile += load_vector(bias, row, column, mask)
    if DROP_INPUT:
        tile = drop(tile, row, seed, threshold, scale)
    tile += load_tile(skip, row, column, mask, WIDTH)
    tile = tl.where(mask, tile - tl.sum(tile, axis=1, keep_dims=True) / WIDTH, 0.0)
    factor = 1.0 / tl.sqrt(tl.sum(tile * tile, axis=1, keep_dims=True) / WIDTH + eps)
    tile *= factor
    if normalised is not None:
        store_tile(normalised, row, column, mask, WIDTH, tile)
        tl.store(inverse_std + row, factor, row < rows)
    tile = tile * load_vector(weight, row, column, mask) + load_vector(shift, row, column, mask)
    if DROP_OUTPUT:
        tile = drop(tile, row, seed, threshold, scale)
    store_tile(out, row, column, mask, WIDTH, tile)
    if values is not None:
        store_cast(values, scales, row, column, rows, WIDTH, tile)


@triton.jit(do_not_specialize=["rows", "seed", "threshold"])
def norm_gradients(
    grad_out: tl.tensor,
    normalised: tl.tensor,
    inverse_std: tl.tensor,
    weight: tl.tensor,
    grad_skip: tl.tensor,
    grad_x: tl.tensor,
    partials: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    grad_twin: tl.tensor,
    rows: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    DROP_INPUT: tl.constexpr,
    DROP_OUTPUT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """With g = weight * grad_out and n the normalised row, the input's gradient is

    (g - mean(g) - n mean(g n)) / std.
    """
    program, column = tl.program_id(0), tl.arange(0, COLUMNS)[None, :]
    weight_totals = tl.zeros((ROWS, COLUMNS), tl.float32)
    shift_totals = tl.zeros((ROWS, COLUMNS), tl.float32)
    bias_totals = tl.zeros((ROWS, COLUMNS), tl.float32)
    start = program * ROWS
    while start < rows:
        row = start + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (column < WIDTH)
        grad = load_tile(grad_out, row, column, mask, WIDTH)
        if grad_twin is not None:
            grad += load_tile(grad_twin, row, column, mask, WIDTH)
        unit = load_tile(normalised, row, column, mask, WIDTH)
        factor = tl.load(inverse_std + row, row < rows, other=0.0)
        if DROP_OUTPUT:
            grad = drop(grad, row, seed, threshold, scale)
        weight_totals += grad * unit
        shift_totals += grad
        grad *= load_vector(weight, row, column, mask)
        means = tl.sum(grad, axis=1, keep_dims=True) + unit * tl.sum(grad * unit, axis=1, keep_dims=True)
        grad = (grad - means * (1.0 / WIDTH)) * factor
        store_tile(grad_skip, row, column, mask, WIDTH, grad)
        if DROP_INPUT:
            grad = drop(grad, row, seed, threshold, scale)
        if grad_x is not None:
            store_tile(grad_x, row, column, mask, WIDTH, grad)
        if values is not None:
            store_cast(values, scales, row, column, rows, WIDTH, grad)
        bias_totals += grad
        start += tl.num_programs(0) * ROWS
    store_partial(partials, 3 * program, column, WIDTH, weight_totals)
    store_partial(partials, 3 * program + 1, column, WIDTH, shift_totals)
    store_partial(partials, 3 * program + 2, column, WIDTH, bias_totals)


def _constants(width: int, dropout: float, drop_output: bool) -> dict[str, int]:
    return row_tile(width) | {"DROP_INPUT": dropout > 0 and not drop_output, "DROP_OUTPUT": dropout > 0 and drop_output}


def norm_forward(
    x: Tensor,
    bias: Tensor | None,
    skip: Tensor,
    weight: Tensor,
    shift: Tensor,
    eps: float,
    dropout: float,
    seed: int,
    drop_output: bool,
    training: bool,
    values: Tensor | None,
    scales: Tensor | None,
    out: Tensor,
    normalised: Tensor,
    inverse_std: Tensor,
) -> None:
    constants = _constants(x.shape[1], dropout, drop_output)
    if rows := x.shape[0]:
        launch(
            normalise_rows, (cdiv(rows, constants["ROWS"]),),
            x, bias, skip, weight, shift, out, wanted(normalised), wanted(inverse_std), values, scales,
            rows, eps, seed, *dropout_rule(dropout), **constants,
        )  # fmt: skip


def norm_backward(
    grad_out: Tensor,
    normalised: Tensor,
    inverse_std: Tensor,
    weight: Tensor,
    dropout: float,
    seed: int,
    drop_output: bool,
    x_dtype: torch.dtype,
    values: Tensor | None,
    scales: Tensor | None,
    grad_twin: Tensor | None,
    grad_skip: Tensor,
    grad_x: Tensor,
    grad_vectors: Tensor,
) -> None:
    if not (rows := grad_out.shape[0]):
        grad_vectors.zero_()
        return
    constants = _constants(weight.shape[0], dropout, drop_output)
    programs = min(cdiv(rows, constants["ROWS"]), 2 * triton_tiles.multiprocessors(grad_out))
    partials = inverse_std.new_empty(programs, *grad_vectors.shape)
    launch(
        norm_gradients, (programs,),
        grad_out, normalised, inverse_std, weight, grad_skip, wanted(grad_x), partials, values, scales, grad_twin,
        rows, seed, *dropout_rule(dropout), **constants,
    )  # fmt: skip
    sum_partials(partials, grad_vectors)
