"""The kernels of `vocabulary_loss`. Each direction reads the logits once, and no probability is ever stored."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dkplm_kernels.triton_tiles import (
    column_tile,
    load_tile,
    load_vector,
    store_partial,
    store_tile,
    sum_partials,
    summing_grid,
)


@triton.jit(do_not_specialize=["labels"])
def row_losses(
    logits: tl.tensor,
    bias: tl.tensor,
    labels: tl.tensor,
    losses: tl.tensor,
    log_total: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program walks one row, with a running maximum and sum."""
    row = tl.program_id(0)
    peak = tl.full((), -1e30, tl.float32)
    total = tl.zeros((), tl.float32)
    for start in range(0, WIDTH, COLUMNS):
        column = start + tl.arange(0, COLUMNS)
        z = load_tile(logits, row, column, column < WIDTH, WIDTH) + load_vector(bias, column, WIDTH)
        z = tl.where(column < WIDTH, z, float("-inf"))
        higher = tl.maximum(peak, tl.max(z, axis=0))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(z - higher), axis=0)
        peak = higher
    label = tl.load(labels + row)
    known = (label >= 0) & (label < WIDTH)
    # A label outside the vocabulary gives a loss of NaN, and reads nothing.
    chosen = load_tile(logits, row, label, known, WIDTH) + tl.load(bias + label, known, other=0.0).to(tl.float32)
    tl.store(losses + row, tl.where(known, peak - chosen + tl.log(total), float("nan")))
    tl.store(log_total + row, peak + tl.log(total))


@triton.jit(do_not_specialize=["labels", "scale", "rows"])
def logit_gradients(
    logits: tl.tensor,
    bias: tl.tensor,
    labels: tl.tensor,
    log_total: tl.tensor,
    scale: tl.tensor,
    grad_logits: tl.tensor,
    partials: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """scale * (softmax - one-hot label)."""
    group, column = tl.program_id(1), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    offset, factor = load_vector(bias, column, WIDTH), tl.load(scale)
    totals = tl.zeros((ROWS, COLUMNS), tl.float32)
    start = group * ROWS
    while start < rows:
        row = start + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (column < WIDTH)
        z = load_tile(logits, row, column, mask, WIDTH) + offset - tl.load(log_total + row, row < rows, other=0.0)
        is_label = column == tl.load(labels + row, row < rows, other=-1)
        grad = factor * (tl.exp(tl.where(mask, z, float("-inf"))) - tl.where(is_label, 1.0, 0.0))
        store_tile(grad_logits, row, column, mask, WIDTH, grad)
        totals += grad
        start += tl.num_programs(1) * ROWS
    store_partial(partials, group, column, WIDTH, totals)


def cross_entropy_forward(logits: Tensor, bias: Tensor, labels: Tensor, losses: Tensor, log_total: Tensor) -> None:
    rows, width = logits.shape
    if rows:
        columns = min(4096, triton.next_power_of_2(width))
        row_losses[(rows,)](logits, bias, labels, losses, log_total, width, columns, num_warps=8)


def cross_entropy_backward(
    logits: Tensor,
    bias: Tensor,
    labels: Tensor,
    log_total: Tensor,
    scale: Tensor,
    grad_logits: Tensor,
    grad_bias: Tensor,
) -> None:
    if not (rows := len(logits)):
        grad_bias.zero_()
        return
    tile = column_tile(len(bias))
    grid = summing_grid(logits, tile)
    partials = logits.new_empty(grid[1], len(bias), dtype=torch.float32)
    logit_gradients[grid](logits, bias, labels, log_total, scale, grad_logits, partials, rows, **tile)
    sum_partials(partials, grad_bias)
