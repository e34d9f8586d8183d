"""The start-up check of `add_norm`."""

import math
from typing import Any

import torch
from torch import Tensor

from dkplm_kernels.comparison import Comparison
from dkplm_kernels.norm.api import MAX_WIDTH, add_norm
from dkplm_kernels.random_masks import dropout_rule


def check_add_norm(device: torch.device | str, dtype: torch.dtype, width: int, dropout: float, rows: int) -> None:
    """Raises KernelMismatchError unless the backends agree, and dropout has its rate and one mask in both passes."""
    if width > MAX_WIDTH:
        return
    check = Comparison(device, dtype, f"LayerNorm of width {width}, dropout {dropout}")
    inputs = {name: check.normal(rows, width) for name in ("x", "skip")}
    inputs |= {name: check.normal(width) for name in ("bias", "weight", "shift")}

    def fused(drop_output: bool, **tensors: Any) -> Tensor:
        """Every call has the same seed."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return add_norm(**tensors, eps=1e-5, dropout=dropout, drop_output=drop_output, backend="triton")

    # With a weight of 0 and a shift of 1, the output is the mask.
    constant = {"weight": torch.zeros_like(inputs["weight"]), "shift": torch.ones_like(inputs["shift"])}
    kept = (fused(True, **inputs | constant) != 0).double()
    spread = math.sqrt(dropout * (1 - dropout) / kept.numel())
    check.require("share of dropped values", abs(1 - float(kept.mean()) - dropout), 6 * spread + 1e-4)
    mask = kept * dropout_rule(dropout)[1]

    def dropped_input(backend: str, x: Tensor, bias: Tensor, **others: Any) -> list[Tensor]:
        if backend == "triton":
            return [fused(False, x=x, bias=bias, **others)]
        return [add_norm(mask * (x + bias), None, **others, eps=1e-5, backend=backend)]

    def dropped_output(backend: str, **tensors: Any) -> list[Tensor]:
        if backend == "triton":
            return [fused(True, **tensors)]
        return [mask * add_norm(**tensors, eps=1e-5, drop_output=True, backend=backend)]

    check.backends_agree(dropped_input, **inputs)
    if dropout:
        check.backends_agree(dropped_output, **inputs)
