"""`vocabulary_loss`, its autograd wrapper and its two operators."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from dkplm_kernels.backend import matmul_dtype, triton_operator, uses_triton
from dkplm_kernels.vocabulary import reference

ALIGNMENT = 64
"""Tensor cores need aligned rows of logits, and RoBERTa's vocabulary has 50,265 entries."""

_operator = triton_operator("dkplm_kernels.vocabulary.triton_kernels")


def vocabulary_loss(hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, *, backend: str = "auto") -> Tensor:
    """The sum, in fp32, of `cross_entropy(linear(hidden, weight, bias), labels)`.

    `hidden` is [rows, size], `weight` [vocabulary, size], `bias` [vocabulary] and `labels` [rows].
    Every label must be in the vocabulary: there is no ignored index.
    """
    if hidden.ndim != 2 or labels.shape != hidden.shape[:1] or bias.shape != weight.shape[:1]:
        shapes = [list(tensor.shape) for tensor in (hidden, weight, bias, labels)]
        raise ValueError(f"vocabulary_loss got the shapes {shapes}. Give one label a row, and one bias a word.")
    fused, extra = uses_triton(backend, hidden), -len(weight) % ALIGNMENT
    if extra and (fused or not hidden.is_cpu):
        weight, bias = _PadRows.apply(weight, extra), F.pad(bias, (0, extra), value=-torch.inf)
    if not fused:
        return reference.vocabulary_loss(hidden, weight, bias, labels)
    dtype = matmul_dtype(weight)
    return _CrossEntropy.apply(F.linear(hidden.to(dtype), weight.to(dtype)), bias, labels)


@_operator
def cross_entropy_forward(logits: Tensor, bias: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the logarithm of its softmax's denominator."""
    return logits.new_empty(labels.shape, dtype=torch.float32), logits.new_empty(labels.shape, dtype=torch.float32)


@_operator
def cross_entropy_backward(
    logits: Tensor, bias: Tensor, labels: Tensor, log_total: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `logits` and of `bias`."""
    return logits.new_empty(logits.shape), bias.new_empty(bias.shape)


class _PadRows(torch.autograd.Function):
    """Appends rows of zeros. The gradient is a view, where that of `F.pad` would be a copy."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, extra: int) -> Tensor:
        ctx.rows = len(weight)
        return F.pad(weight, (0, 0, 0, extra))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad[: ctx.rows], None


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
        losses, log_total = cross_entropy_forward(logits, bias, labels)
        ctx.save_for_backward(logits, bias, labels, log_total)
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *cross_entropy_backward(*ctx.saved_tensors, scale), None
