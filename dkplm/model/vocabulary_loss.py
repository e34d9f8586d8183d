"""Cross-entropy over the vocabulary, a few rows at a time, so that a batch's logits never exist all at once."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

CHUNK = 2048
ALIGNMENT = {"cuda": 64}
"""Tensor cores need aligned rows, and RoBERTa's vocabulary has 50,265 entries."""


class _VocabularyLoss(torch.autograd.Function):
    """Works the gradients out in the forward pass, while each chunk's probabilities are at hand."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, training: bool) -> Tensor:
        size = len(weight)
        if extra := -size % ALIGNMENT.get(hidden.device.type, 1):
            weight, bias = F.pad(weight, (0, 0, 0, extra)), F.pad(bias, (0, extra), value=-torch.inf)
        exact = torch.promote_types(hidden.dtype, torch.float32)
        loss = hidden.new_zeros((), dtype=exact)
        hidden_gradients, weight_gradient, bias_gradient = [], None, torch.zeros_like(bias, dtype=exact)
        for rows, targets in zip(hidden.split(CHUNK), labels[:, None].split(CHUNK), strict=True):
            log_probabilities = F.linear(rows, weight, bias).log_softmax(1, dtype=exact)
            picked = log_probabilities.gather(1, targets)
            loss -= picked.sum()
            if training:
                errors = log_probabilities.exp_().scatter_(1, targets, picked.expm1())
                bias_gradient += errors.sum(0)
                errors = errors.to(weight.dtype)
                hidden_gradients.append(errors @ weight)
                weight_gradient = errors.T @ rows if weight_gradient is None else weight_gradient.addmm_(errors.T, rows)
        if weight_gradient is not None:
            ctx.save_for_backward(torch.cat(hidden_gradients), weight_gradient[:size], bias_gradient[:size].to(bias))
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * scale for gradient in ctx.saved_tensors), None, None


def vocabulary_loss(hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
    """The sum, in fp32, of `cross_entropy(linear(hidden, weight, bias), labels)`."""
    with torch.autocast(hidden.device.type, enabled=False):
        return _VocabularyLoss.apply(hidden.to(weight.dtype), weight, bias, labels, torch.is_grad_enabled())
