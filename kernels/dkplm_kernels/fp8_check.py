"""The start-up check of fp8, which runs through every op of a layer."""

from typing import Any

import torch
from torch import Tensor

from dkplm_kernels.activation.api import feed_forward
from dkplm_kernels.comparison import Comparison
from dkplm_kernels.fp8 import api, reference
from dkplm_kernels.norm.api import add_norm
from dkplm_kernels.projection.api import project_qkv

CAST_ERROR = 0.03
"""fp8 has three bits of mantissa, so a cast moves a value by 2.7% in the root mean square."""


def check_fp8(
    device: torch.device | str, width: int, inner: int, activation: str, gated: bool, rows: int, backend: str = "triton"
) -> None:
    """Raises KernelMismatchError unless a product equals the reference's, and a layer in fp8 stays near exact."""
    check, fused = Comparison(device, torch.bfloat16, f"fp8 at widths {width} and {inner}"), backend == "triton"
    # Rows of very different sizes show a scale that is applied to the wrong row.
    x, weight = check.normal(rows, width) * check.normal(rows, 1).exp(), check.normal(inner, width)
    cast, bias = api.cast(x, fused=fused), check.normal(inner)
    check.require_near("cast", cast.values.float() * cast.scales, x, CAST_ERROR)
    expected = reference.product(cast, api.cast(weight, fused=fused), bias, torch.float32)
    check.require_near("product", api.scaled_product(cast, weight, bias, fused), expected, check.limit)

    def layer(under_test: str, x: Tensor, qkv: Tensor, up: Tensor, down: Tensor) -> list[Tensor]:
        fp8 = under_test != "reference"
        options: dict[str, Any] = {"fp8": fp8, "backend": backend if fp8 else "reference"}
        norm: tuple[Tensor, Tensor, float] = x.new_ones(width), x.new_zeros(width), 1e-5
        skip, query, key, value = project_qkv(x, qkv, x.new_zeros(3 * width), **options)
        attended = add_norm((query + key + value) / 2, None, skip, *norm, **options)
        skip, output, _ = feed_forward(attended, up, None, down, activation, **options)
        return [add_norm(output, None, skip, *norm, **options)]

    shapes = {"qkv": (3 * width, width), "up": (inner * (1 + gated), width), "down": (width, inner)}
    weights = {name: check.normal(*shape, scale=shape[1] ** -0.5) for name, shape in shapes.items()}
    # A gradient passes through about ten casts, and their errors are independent. ReLU's kink doubles the effect.
    check.limit = 10**0.5 * CAST_ERROR * (2 if activation == "relu" else 1)
    check.backends_agree(layer, x=check.normal(rows, width), **weights)
