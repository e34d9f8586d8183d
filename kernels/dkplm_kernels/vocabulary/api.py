"""`vocabulary_loss`, its autograd wrapper and its operator."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from dkplm_kernels.backend import matmul_dtype, triton_operator, uses_triton
from dkplm_kernels.vocabulary import reference

CHUNK = 8192
"""Rows at a time for the Triton backend, which holds each logit once."""

ALIGNMENT = 64
"""Tensor cores need aligned matrices, and RoBERTa's vocabulary has 50,265 entries."""


def vocabulary_loss(hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, *, backend: str = "auto") -> Tensor:
    """The sum, in fp32, of `cross_entropy(linear(hidden, weight, bias), labels)`. No logits are kept.

    `hidden` is [rows, size], `weight` [vocabulary, size], `bias` [vocabulary] and `labels` [rows].
    Every label must be in the vocabulary: there is no ignored index.
    """
    if hidden.ndim != 2 or labels.shape != hidden.shape[:1] or bias.shape != weight.shape[:1]:
        shapes = [list(tensor.shape) for tensor in (hidden, weight, bias, labels)]
        raise ValueError(f"vocabulary_loss got the shapes {shapes}. Give one label a row, and one bias a word.")
    dtype, training = matmul_dtype(weight), torch.is_grad_enabled()
    return _VocabularyLoss.apply(
        hidden.to(dtype), weight.to(dtype), bias, labels, training, uses_triton(backend, weight)
    )


@triton_operator("dkplm_kernels.vocabulary.triton_kernels", mutates=("logits",))
def cross_entropy_(logits: Tensor, bias: Tensor, labels: Tensor, training: bool) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the gradient of `bias`. When training, the logits are overwritten with their gradient."""
    return (
        logits.new_empty(labels.shape, dtype=torch.float32),
        logits.new_empty(bias.shape if training else (0,), dtype=torch.float32),
    )


def _chunk_loss(hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, training: bool) -> tuple[Tensor, ...]:
    """As `reference.chunk_loss`. The last few words get products of their own, so that the large ones are aligned."""
    size, extra = len(weight), -len(weight) % ALIGNMENT
    aligned = size - size % ALIGNMENT
    blocks = [block for block in (slice(0, aligned), slice(aligned, size)) if block.start < block.stop]
    logits = hidden.new_empty(len(hidden), size + extra)
    for block in blocks:
        torch.mm(hidden, weight[block].T, out=logits[:, block])
    losses, grad_bias = cross_entropy_(logits, F.pad(bias, (0, extra), value=-torch.inf), labels, training)
    if not training:
        return (losses.sum(),)
    grad_hidden, grad_weight = hidden.new_zeros(hidden.shape), weight.new_empty(weight.shape)
    # The small block comes first, so that the large one's sum is rounded only once.
    for block in reversed(blocks):
        grad_hidden.addmm_(logits[:, block], weight[block])
        torch.mm(logits[:, block].T, hidden, out=grad_weight[block])
    return losses.sum(), grad_hidden, grad_weight, grad_bias[:size]


class _VocabularyLoss(torch.autograd.Function):
    """Computes the gradients in the forward pass, while each chunk's logits are in memory."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        hidden, weight, bias, labels, training, fused = inputs
        chunk_loss, rows = (_chunk_loss, CHUNK) if fused else (reference.chunk_loss, reference.CHUNK)
        totals: list[Tensor] = []
        grad_hidden = []
        for states, targets in zip(hidden.split(rows), labels.split(rows), strict=True):
            results = list(chunk_loss(states, weight, bias, targets, training))
            if training:
                grad_hidden.append(results.pop(1))
            totals = [total.add_(result) for total, result in zip(totals, results, strict=True)] if totals else results
        if training:
            ctx.save_for_backward(torch.cat(grad_hidden), *totals[1:])
        return totals[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * scale for gradient in ctx.saved_tensors), None, None, None
