"""One chunk of `vocabulary_loss` in plain PyTorch: what the kernels are tested against, and the CPU's path."""

import torch
from torch import Tensor

from dkplm_kernels.onednn import linear

CHUNK = 2048
"""Rows at a time. Each logit is also held in fp32."""


def chunk_loss(hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, training: bool) -> tuple[Tensor, ...]:
    """The summed loss, and when training, its gradients for `hidden`, `weight` and `bias`."""
    exact = torch.promote_types(hidden.dtype, torch.float32)
    log_probabilities = linear(hidden, weight, bias.to(weight.dtype)).log_softmax(1, dtype=exact)
    picked = log_probabilities.gather(1, labels[:, None])
    if not training:
        return (-picked.sum(),)
    errors = log_probabilities.exp_().scatter_(1, labels[:, None], picked.expm1())
    grad_bias, errors = errors.sum(0), errors.to(weight.dtype)
    return -picked.sum(), linear(errors, weight.T), linear(errors.T, hidden.T), grad_bias
