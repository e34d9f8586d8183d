"""The kernels of `vocabulary_loss`. One pass over the logits gives the loss, and one turns them into their gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dkplm_kernels.triton_tiles import (
    column_tile,
    launch,
    load_tile,
    load_vector,
    next_power_of_2,
    store_partial,
    store_tile,
    sum_partials,
    summing_grid,
)


@triton.jit
def load_logits(
    logits: tl.tensor, row: tl.tensor, column: tl.tensor, mask: tl.tensor, bias: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """With the bias added. A padding column has a bias of -inf, and its logits were never written."""
    offset = load_vector(bias, row, column, mask)
    z = load_tile(logits, row, column, mask, WIDTH) + offset
    return tl.where(mask & (offset != float("-inf")), z, float("-inf"))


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
        z = load_logits(logits, row, column, column < WIDTH, bias, WIDTH)
        higher = tl.maximum(peak, tl.max(z, axis=0))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(z - higher), axis=0)
        peak = higher
    label = tl.load(labels + row)
    known = (label >= 0) & (label < WIDTH)
    # A label outside the vocabulary gives a loss of NaN, and reads nothing.
    chosen = load_tile(logits, row, label, known, WIDTH) + tl.load(bias + label, known, other=0.0).to(tl.float32)
    tl.store(losses + row, tl.where(known, peak - chosen + tl.log(total), float("nan")))
    tl.store(log_total + row, peak + tl.log(total))


@triton.jit(do_not_specialize=["labels", "rows"])
def logit_gradients(
    logits: tl.tensor,
    bias: tl.tensor,
    labels: tl.tensor,
    log_total: tl.tensor,
    grad_logits: tl.tensor,
    partials: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The softmax, minus one at the label."""
    group, column = tl.program_id(1), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    totals = tl.zeros((ROWS, COLUMNS), tl.float32)
    start = group * ROWS
    while start < rows:
        row = start + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (column < WIDTH)
        z = load_logits(logits, row, column, mask, bias, WIDTH) - tl.load(log_total + row, row < rows, other=0.0)
        is_label = column == tl.load(labels + row, row < rows, other=-1)
        grad = tl.exp(z) - tl.where(is_label, 1.0, 0.0)
        store_tile(grad_logits, row, column, mask, WIDTH, grad)
        totals += grad
        start += tl.num_programs(1) * ROWS
    store_partial(partials, group, column, WIDTH, totals)


def cross_entropy_(
    logits: Tensor, bias: Tensor, labels: Tensor, training: bool, losses: Tensor, grad_bias: Tensor
) -> None:
    rows, width = logits.shape
    if not rows:
        grad_bias.zero_()
        return
    log_total, columns = torch.empty_like(losses), min(4096, next_power_of_2(width))
    launch(row_losses, (rows,), logits, bias, labels, losses, log_total, width, columns, num_warps=8)
    if training:
        tile = column_tile(width)
        grid = summing_grid(logits, tile)
        partials = losses.new_empty(grid[1], width)
        launch(logit_gradients, grid, logits, bias, labels, log_total, logits, partials, rows, **tile)
        sum_partials(partials, grad_bias)
