"""`vocabulary_loss` in plain PyTorch. It takes a few rows at a time, as its fp32 probabilities are large."""

from typing import Any

import torch
from torch import Tensor

from dkplm_kernels.projection.reference import linear

CHUNK = 2048


class _VocabularyLoss(torch.autograd.Function):
    """Computes the gradients in the forward pass, while each chunk's probabilities are in memory."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, training: bool) -> Tensor:
        exact = torch.promote_types(hidden.dtype, torch.float32)
        loss = hidden.new_zeros((), dtype=exact)
        hidden_gradients, weight_gradient, bias_gradient = [], None, torch.zeros_like(bias, dtype=exact)
        for rows, targets in zip(hidden.split(CHUNK), labels[:, None].split(CHUNK), strict=True):
            log_probabilities = linear(rows, weight, bias).log_softmax(1, dtype=exact)
            picked = log_probabilities.gather(1, targets)
            loss -= picked.sum()
            if training:
                errors = log_probabilities.exp_().scatter_(1, targets, picked.expm1())
                bias_gradient += errors.sum(0)
                errors = errors.to(weight.dtype)
                hidden_gradients.append(linear(errors, weight.T))
                gradient = linear(errors.T, rows.T)
                weight_gradient = gradient if weight_gradient is None else weight_gradient.add_(gradient)
        if weight_gradient is not None:
            ctx.save_for_backward(torch.cat(hidden_gradients), weight_gradient, bias_gradient.to(bias))
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * scale for gradient in ctx.saved_tensors), None, None


def vocabulary_loss(hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
    with torch.autocast(hidden.device.type, enabled=False):
        return _VocabularyLoss.apply(hidden.to(weight.dtype), weight, bias, labels, torch.is_grad_enabled())
