"""`F.linear`, with fp32 products on an x86 CPU sent to oneDNN. MKL, PyTorch's choice, is half as fast on AMD's CPUs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dkplm_kernels.backend import matmul_dtype
from dkplm_kernels.constants import constant, keeps_constants

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
PACKED_DTYPES = (torch.float32, *[torch.bfloat16] * torch.cpu._is_avx512_bf16_supported())
ROW_STEP, MOST_PACKED = 8, 512
"""With more rows, packing the weight again costs little beside the product."""
MIN_PRODUCTS = 2**22
"""oneDNN prepares a kernel for each new shape, which a smaller product does not repay."""


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. The operator for large products is the one that `torch.compile` uses."""
    if len(x) * weight.numel() < MIN_PRODUCTS:
        return F.linear(x, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _packed(weight: Tensor) -> Tensor:
    """The weight in the order that oneDNN reads. Otherwise each product makes this copy."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 64)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _product(grad, weight.T) if needed[0] else None,
            _product(grad.T, x.T) if needed[1] else None,
            grad.sum(0) if needed[2] else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """[rows, inputs] -> [rows, outputs].

    The autograd graph does not depend on the number of rows, as ZeRO needs the gradients in one order on every rank.
    """
    is_plain = not HAS_ONEDNN or not x.is_cpu or x.ndim != 2 or torch.jit.is_tracing()
    packs = not is_plain and keeps_constants()
    if packs and 0 < (rows := x.shape[0]) <= MOST_PACKED and x.dtype == weight.dtype in PACKED_DTYPES:
        # oneDNN compiles a kernel for each number of rows, and keeps few.
        extra = -rows % ROW_STEP if rows > ROW_STEP // 2 else 0
        x, packed = torch.constant_pad_nd(x, (0, 0, 0, extra)) if extra else x, constant(_packed, weight)
        product = torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], "")
        return product[:rows] if extra else product
    if not is_plain and matmul_dtype(x) == weight.dtype == torch.float32:
        return _OneDnnLinear.apply(x, weight, bias) if torch.is_grad_enabled() else _product(x, weight, bias)
    return F.linear(x, weight, bias)
