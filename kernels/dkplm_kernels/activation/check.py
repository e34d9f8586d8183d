"""The start-up check of `feed_forward`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from dkplm_kernels.activation.api import feed_forward
from dkplm_kernels.comparison import Comparison
from dkplm_kernels.mentions import MentionIndex

SIZE = 16
"""The kernels see only the hidden layer, so the other width can be small."""


def check_feed_forward(
    device: torch.device | str, dtype: torch.dtype, inner: int, activation: str, gated: bool, rows: int
) -> None:
    """Raises KernelMismatchError unless the backends agree, with mentions that share a row and with no mention."""
    check = Comparison(device, dtype, f"{activation} of width {inner}")

    def function(row: Tensor, recompute: bool, backend: str, **tensors: Any) -> list[Tensor]:
        mentions = MentionIndex(row, rows)
        result = feed_forward(
            **tensors, activation=activation, mentions=mentions, pick=True, recompute=recompute, backend=backend
        )
        return [tensor for tensor in result if tensor is not None]

    def eighths(*shape: int) -> Tensor:
        return (check.index(9, torch.Size(shape).numel()).view(shape) - 4).to(dtype) / 8

    # These values keep the activation's input exact in bf16, so that rounding moves none across ReLU's kink.
    width = 2 * inner if gated else inner
    inputs = {"x": eighths(rows, SIZE), "weight": eighths(width, SIZE), "bias": eighths(width)}
    inputs["output_weight"] = check.normal(SIZE, inner, scale=inner**-0.5)
    scattered = torch.cat([check.index(rows, 1 + rows // 16), torch.tensor([rows - 1, 0, 0], device=device)])
    for row, recompute in ((scattered, True), (scattered[:0], False)):
        check.backends_agree(partial(function, row, recompute), **inputs, term=eighths(len(row), inner))
