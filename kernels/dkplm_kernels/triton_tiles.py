"""Tiles of contiguous matrices, and sums over their rows, for the kernels of the encoder layers.

A kernel that sums over rows, as for a bias gradient, gives each program a row of `partials`, and `sum_partials` adds
those in a fixed order. There are no atomics, so results repeat bit for bit on one model of GPU.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def load_tile(matrix: tl.tensor, row: tl.tensor, column: tl.tensor, mask: tl.tensor, STRIDE: tl.constexpr) -> tl.tensor:
    """`row` is [rows, 1] and `column` is [1, columns]. The tile is in fp32, with zeros where the mask is off."""
    return tl.load(matrix + row.to(tl.int64) * STRIDE + column, mask, other=0.0).to(tl.float32)


@triton.jit
def store_tile(
    matrix: tl.tensor, row: tl.tensor, column: tl.tensor, mask: tl.tensor, STRIDE: tl.constexpr, tile: tl.tensor
) -> None:
    tl.store(matrix + row.to(tl.int64) * STRIDE + column, tile.to(matrix.dtype.element_ty), mask)


@triton.jit
def load_vector(vector: tl.tensor, row: tl.tensor, column: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The vector on every row of a tile. Read in the tile's shape, it needs no exchange through shared memory."""
    return load_tile(vector, row, column, mask, 0)


@triton.jit
def store_partial(
    partials: tl.tensor, row: tl.tensor, column: tl.tensor, WIDTH: tl.constexpr, totals: tl.tensor
) -> None:
    """Sums the tile `totals` over its rows, into one row of `partials`."""
    store_tile(partials, row, column, column < WIDTH, WIDTH, tl.sum(totals, axis=0, keep_dims=True))


@triton.jit(do_not_specialize=["rows"])
def add_partials(
    partials: tl.tensor, out: tl.tensor, rows: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    totals = tl.zeros((ROWS, COLUMNS), tl.float32)
    start = 0
    while start < rows:
        row = start + tl.arange(0, ROWS)[:, None]
        totals += load_tile(partials, row, column, (row < rows) & (column < WIDTH), WIDTH)
        start += ROWS
    tl.store(out + column, tl.sum(totals, axis=0, keep_dims=True).to(out.dtype.element_ty), column < WIDTH)


INTERPRETED = not isinstance(add_partials, triton.JITFunction)


def cdiv(total: int, part: int) -> int:
    """Triton's own integer helpers take microseconds on the host."""
    return -(-total // part)


def next_power_of_2(number: int) -> int:
    return 1 << (number - 1).bit_length()


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """From 3.10, Triton fuses a multiplication with an addition only if asked. GELU would be bound by arithmetic."""
    kernel[grid](*arguments, enable_fp_fusion=True, **options)


def sum_partials(partials: Tensor, out: Tensor) -> None:
    """out = partials.sum(0), in the dtype of `out`."""
    columns = 1024 if INTERPRETED else 32  # The interpreter's time goes by programs, not by elements.
    width = out.numel()
    launch(add_partials, (cdiv(width, columns),), partials, out, partials.shape[0], width, 64, columns)


@cache
def _multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def multiprocessors(tensor: Tensor) -> int:
    return _multiprocessors(tensor.device) if tensor.is_cuda else 1


@cache
def column_tile(width: int, most_columns: int = 256) -> dict[str, int]:
    """A tile for a kernel in which columns are independent: 16 elements for each thread of 4 warps."""
    columns = min(most_columns, max(16, next_power_of_2(width)))
    return {"WIDTH": width, "ROWS": 2048 // columns, "COLUMNS": columns, "num_warps": 4}


@cache
def row_tile(width: int) -> dict[str, int]:
    """A tile of whole rows. A thread of 8 warps takes 8 elements, which is one 16-byte load in bf16, or more."""
    columns = max(16, next_power_of_2(width))
    return {"WIDTH": width, "ROWS": max(1, 2048 // columns), "COLUMNS": columns, "num_warps": 8}


def summing_grid(matrix: Tensor, tile: dict[str, int]) -> tuple[int, int]:
    """Blocks of columns by groups of rows: enough programs to fill the GPU, and few enough to keep `partials` small."""
    blocks = cdiv(tile["WIDTH"], tile["COLUMNS"])
    return blocks, min(cdiv(matrix.shape[0], tile["ROWS"]), max(2, 4 * multiprocessors(matrix) // blocks))


def wanted(output: Tensor) -> Tensor | None:
    return output if output.numel() else None
