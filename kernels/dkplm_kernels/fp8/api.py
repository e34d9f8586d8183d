"""A layer's products with its weight, in the tensors' own dtype or in fp8.

The output and the input's gradient are computed in fp8. The weight's gradient is not: it sums over rows, which have
different scales. Scales come from the tensors at hand, so there is no state, and a token's result does not depend on
its batch.

A kernel of ours that writes whole rows also casts them, and leaves that copy on its output for the product to take.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from dkplm_kernels.backend import triton_operator
from dkplm_kernels.fp8 import reference
from dkplm_kernels.fp8.reference import FP8, Scaled

ALIGNMENT = 16
"""A GPU's fp8 products need both sides of the weight to be multiples of this."""

WIDEST_FOLDED = 4096
"""A kernel that casts holds whole rows in registers. Wider rows are cast in a pass of their own."""

NO_COPY = None, None
"""In place of `room_for`, for a kernel that is not to cast."""


def room_for(rows: int, width: int, like: Tensor) -> Scaled:
    """For a kernel to fill."""
    return Scaled(like.new_empty((rows, width), dtype=FP8), like.new_empty((rows, 1), dtype=torch.float32))


def keeps_notes(x: Tensor) -> bool:
    """Whether something may be left in `vars(x)`. A compiler cannot trace that, and inference mode hides changes."""
    return not (torch.compiler.is_compiling() or x.is_inference())


def leave_copy(x: Tensor, copy: Scaled | tuple[None, None]) -> Tensor:
    """Gives `x`. The next `cast` of it takes the copy, unless `x` has been changed."""
    if copy[0] is not None and keeps_notes(x):
        vars(x)["fp8_copy"] = copy, x._version
    return x


@triton_operator("dkplm_kernels.fp8.triton_kernels", mutates=("values", "scales"))
def cast_rows(first: Tensor, second: Tensor | None, third: Tensor | None, values: Tensor, scales: Tensor) -> None:
    """Casts up to three matrices of one shape, as if they stood side by side."""


def cast(*parts: Tensor, fused: bool) -> Scaled:
    """The matrices side by side in fp8. `fused` chooses Triton."""
    first = parts[0]
    copy, version = vars(first).pop("fp8_copy", (None, None)) if keeps_notes(first) else (None, None)
    if copy is not None and len(parts) == 1 and version == first._version:
        return copy
    if not fused:
        return reference.cast(torch.cat(parts, dim=1) if len(parts) > 1 else first)
    copy = room_for(first.shape[0], len(parts) * first.shape[1], first)
    cast_rows(*parts, *[None] * (3 - len(parts)), *copy)
    return copy


def has_tensor_cores(tensor: Tensor) -> bool:
    return tensor.is_cuda


def scaled_product(x: Scaled, weight: Tensor, bias: Tensor | None, fused: bool) -> Tensor:
    """x @ weight.T + bias, in the weight's dtype."""
    cast_weight = cast(weight.contiguous(), fused=fused)
    if not (has_tensor_cores(weight) and x.values.shape[0]):
        return reference.product(x, cast_weight, bias, weight.dtype)
    if bias is not None and bias.storage_offset() % 8:
        # ZeRO-3 aligns no parameter, and the product reads its bias in 16-byte loads.
        bias = bias.clone()
    return torch._scaled_mm(
        x.values, cast_weight.values.T, x.scales, cast_weight.scales.T, bias=bias, out_dtype=weight.dtype
    )


def product(x: Tensor, weight: Tensor, bias: Tensor | None, fp8: bool, fused: bool) -> Tensor:
    """x @ weight.T + bias, outside autograd."""
    return scaled_product(cast(x, fused=fused), weight, bias, fused) if fp8 else F.linear(x, weight, bias)
