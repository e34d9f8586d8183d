"""The cast to fp8: the steps that other kernels end with, and a kernel for matrices that are not theirs."""

import triton
import triton.language as tl
from torch import Tensor

from dkplm_kernels.fp8 import reference
from dkplm_kernels.triton_tiles import INTERPRETED, cdiv, launch, load_tile, row_tile, store_tile

LARGEST, SMALLEST_SCALE = tl.constexpr(reference.LARGEST), tl.constexpr(reference.SMALLEST_SCALE)
ROUNDS_ITSELF = tl.constexpr(INTERPRETED)


@triton.jit
def row_peak(tile: tl.tensor) -> tl.tensor:
    return tl.max(tl.abs(tile), axis=1, keep_dims=True)


@triton.jit
def store_scale(scales: tl.tensor, row: tl.tensor, rows: tl.tensor, peak: tl.tensor) -> tl.tensor:
    """Gives what the row's values are to be multiplied by."""
    scale = tl.maximum(peak / LARGEST, SMALLEST_SCALE)
    tl.store(scales + row, scale, row < rows)
    return 1.0 / scale


@triton.jit
def store_values(
    values: tl.tensor, row: tl.tensor, column: tl.tensor, mask: tl.tensor, STRIDE: tl.constexpr, tile: tl.tensor
) -> None:
    if ROUNDS_ITSELF:
        # The interpreter loses the carry when it rounds to fp8. Adding a large number rounds off the same bits.
        power = (tl.maximum(tl.abs(tile), 2.0**-6).to(tl.int32, bitcast=True) >> 23) << 23
        large = power.to(tl.float32, bitcast=True) * (1.5 * 2.0**20)
        tile = (tile + large) - large
    store_tile(values, row, column, mask, STRIDE, tile)


@triton.jit
def store_cast(
    values: tl.tensor,
    scales: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    tile: tl.tensor,
) -> None:
    """For a tile of whole rows."""
    mask = (row < rows) & (column < WIDTH)
    tile = tl.where(mask, tile, 0.0)
    store_values(values, row, column, mask, WIDTH, tile * store_scale(scales, row, rows, row_peak(tile)))


@triton.jit(do_not_specialize=["rows"])
def cast_to_fp8(
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    rows: tl.tensor,
    STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    mask = (row < rows) & (column < WIDTH)
    one = load_tile(first, row, column, mask, WIDTH)
    peak = row_peak(one)
    if second is not None:
        two = load_tile(second, row, column, mask, WIDTH)
        peak = tl.maximum(peak, row_peak(two))
    if third is not None:
        three = load_tile(third, row, column, mask, WIDTH)
        peak = tl.maximum(peak, row_peak(three))
    factor = store_scale(scales, row, rows, peak)
    store_values(values, row, column, mask, STRIDE, one * factor)
    if second is not None:
        store_values(values + WIDTH, row, column, mask, STRIDE, two * factor)
    if third is not None:
        store_values(values + 2 * WIDTH, row, column, mask, STRIDE, three * factor)


def cast_rows(first: Tensor, second: Tensor | None, third: Tensor | None, values: Tensor, scales: Tensor) -> None:
    rows, width = first.shape
    if rows:
        tile = row_tile(width)
        launch(
            cast_to_fp8,
            (cdiv(rows, tile["ROWS"]),),
            first,
            second,
            third,
            values,
            scales,
            rows,
            values.shape[1],
            **tile,
        )
