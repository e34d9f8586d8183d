"""The gradient of the bias of query, key and value, from flash attention's separate gradients."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dkplm_kernels.triton_tiles import (
    column_tile,
    launch,
    load_tile,
    store_partial,
    sum_partials,
    summing_grid,
)


@triton.jit(do_not_specialize=["queries", "rows"])
def sum_query_and_value(
    grad_query: tl.tensor,
    grad_value: tl.tensor,
    partials: tl.tensor,
    queries: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    group, column = tl.program_id(1), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    query_totals = tl.zeros((ROWS, COLUMNS), tl.float32)
    value_totals = tl.zeros((ROWS, COLUMNS), tl.float32)
    start = group * ROWS
    while start < rows:
        row = start + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (column < WIDTH)
        query_totals += load_tile(grad_query, row, column, mask & (row < queries), WIDTH)
        value_totals += load_tile(grad_value, row, column, mask, WIDTH)
        start += tl.num_programs(1) * ROWS
    store_partial(partials, 3 * group, column, WIDTH, query_totals)
    store_partial(partials, 3 * group + 1, column, WIDTH, tl.zeros((1, COLUMNS), tl.float32))
    store_partial(partials, 3 * group + 2, column, WIDTH, value_totals)


def qkv_bias_gradient(grad_query: Tensor, grad_value: Tensor, out: Tensor) -> None:
    if not (rows := grad_value.shape[0]):
        out.zero_()
        return
    # Narrow tiles fill the GPU with fewer groups of rows, and so with fewer partial sums.
    tile = column_tile(grad_query.shape[1], most_columns=64)
    grid = summing_grid(grad_value, tile)
    partials = out.new_empty(grid[1], out.shape[0], dtype=torch.float32)
    launch(sum_query_and_value, grid, grad_query, grad_value, partials, grad_query.shape[0], rows, **tile)
    sum_partials(partials, out)
