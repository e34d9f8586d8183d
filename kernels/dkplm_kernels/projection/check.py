"""The start-up check of `project_qkv`."""

import torch
from torch import Tensor

from dkplm_kernels.comparison import Comparison
from dkplm_kernels.projection.api import project_qkv


def check_projection(device: torch.device | str, dtype: torch.dtype, width: int, rows: int) -> None:
    """Raises KernelMismatchError unless both backends give the same outputs and gradients."""
    check = Comparison(device, dtype, f"projection of width {width}")

    def function(backend: str, x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
        skip, query, key, value = project_qkv(x, weight, bias, backend=backend)
        # As in attention, a shift of all the keys has no effect.
        return [skip, query, key.diff(dim=0), value]

    weight = check.normal(3 * width, width, scale=width**-0.5)
    check.backends_agree(function, x=check.normal(rows, width), weight=weight, bias=check.normal(3 * width))
