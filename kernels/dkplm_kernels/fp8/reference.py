"""The arithmetic of fp8 in plain PyTorch: what the kernels are tested against, and the path that a CPU trains on."""

from typing import NamedTuple

import torch
from torch import Tensor

from dkplm_kernels.onednn import linear

FP8 = torch.float8_e4m3fn
LARGEST = 448.0
SMALLEST_SCALE = 1e-30
"""A row of zeros gets this scale, and so stays zero."""


class Scaled(NamedTuple):
    """The matrix `values * scales`."""

    values: Tensor
    """[rows, width], in fp8."""
    scales: Tensor
    """[rows, 1], in fp32."""


def cast(x: Tensor) -> Scaled:
    """Each row's largest magnitude becomes fp8's largest value."""
    scales = (x.abs().amax(1, keepdim=True).float() / LARGEST).clamp(min=SMALLEST_SCALE)
    return Scaled((x / scales).to(FP8), scales)


def product(x: Scaled, weight: Scaled, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """x @ weight.T + bias. As on tensor cores, the fp8 values multiply exactly, and are summed in fp32."""
    result = linear(x.values.float(), weight.values.float()).mul_(x.scales).mul_(weight.scales.T)
    return (result if bias is None else result.add_(bias)).to(dtype)
