"""`add_norm` in plain PyTorch: what the kernels are tested against, and the path that a CPU trains on."""

import torch.nn.functional as F
from torch import Tensor

from dkplm_kernels.random_masks import add_dropped


def add_norm(
    x: Tensor,
    bias: Tensor | None,
    skip: Tensor,
    weight: Tensor,
    shift: Tensor,
    eps: float,
    dropout: float,
    drop_output: bool,
) -> Tensor:
    summed = add_dropped(skip, x if bias is None else x + bias, 0.0 if drop_output else dropout)
    return add_dropped(None, F.layer_norm(summed, weight.shape, weight, shift, eps), dropout if drop_output else 0.0)
