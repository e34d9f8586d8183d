"""The start-up check of `project_qkv`."""

from functools import partial

import torch
from torch import Tensor

from dkplm_kernels.comparison import Comparison
from dkplm_kernels.projection.api import project_qkv


def check_projection(device: torch.device | str, dtype: torch.dtype, width: int, rows: int) -> None:
    """Raises KernelMismatchError unless both backends give the same outputs and gradients."""
    check = Comparison(device, dtype, f"projection of width {width}")

    def function(kept: Tensor | None, backend: str, x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
        skip, query, key, value = project_qkv(x, weight, bias, rows=kept, backend=backend)
        # As in attention, a shift of all the keys has no effect.
        return [skip, query, key.diff(dim=0), value]

    inputs = {"weight": check.normal(3 * width, width, scale=width**-0.5), "x": check.normal(rows, width)}
    for kept in (None, torch.arange(1, rows, 3, device=device)):
        check.backends_agree(partial(function, kept), **inputs, bias=check.normal(3 * width))
