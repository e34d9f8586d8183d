"""`feed_forward`, its autograd wrapper and its two operators."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dkplm_kernels.activation.reference import ACTIVATIONS, hidden_layer
from dkplm_kernels.backend import matmul_dtype, triton_operator, uses_triton
from dkplm_kernels.projection.api import project
from dkplm_kernels.projection.reference import linear

_operator = triton_operator("dkplm_kernels.activation.triton_kernels")


@dataclass
class MentionIndex:
    """Which row each mention sits on. Mentions may come in any order, and several may share a row."""

    row: Tensor
    """[mentions], int64, each below `rows`."""
    rows: int

    @cached_property
    def by_row(self) -> tuple[Tensor, Tensor, Tensor]:
        """The mentions' rows in rising order, the mentions in that order, and where each row starts among them."""
        row, mention = self.row.sort(stable=True)
        return row, mention, torch.searchsorted(row, torch.arange(self.rows + 1, device=row.device))


class FeedForward(NamedTuple):
    skip: Tensor
    """The input, for `add_norm` alone. See `project`."""
    output: Tensor
    picked: Tensor | None
    """The hidden layer at each mention's row, if that was asked for."""


def feed_forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    output_weight: Tensor,
    activation: str | Callable[[Tensor], Tensor],
    *,
    term: Tensor | None = None,
    mentions: MentionIndex | None = None,
    pick: bool = False,
    recompute: bool = True,
    backend: str = "auto",
) -> FeedForward:
    """hidden @ output_weight.T, where hidden = activation(x @ weight.T + bias + term on the mentions' rows).

    Args:
        x: [rows, size].
        weight: [inner, size]. With [2 * inner, size] the layer is gated: the second half multiplies `hidden`.
        bias: one value for each row of `weight`.
        output_weight: [outputs, inner].
        activation: a name in ACTIVATIONS. Any other function runs in PyTorch.
        term: [mentions, inner]. Without `mentions` it is [rows, inner], and it may be overwritten.
        mentions: the row of each item of `term`. Its values are not checked.
        pick: whether to return `hidden` at the mentions' rows too.
        recompute: whether the Triton backend frees `hidden` and writes it again beside the gradient, or keeps it.
        backend: "auto", "triton" or "reference".
    """
    inner = output_weight.shape[1]
    _check_arguments(x, weight, inner, activation, term, mentions, pick)
    gated = len(weight) == 2 * inner
    if not (uses_triton(backend, x) and isinstance(activation, str)):
        function = ACTIVATIONS[activation] if isinstance(activation, str) else activation
        hidden = hidden_layer(x, weight, bias, function, gated, term, mentions.row if mentions else None)
        picked = hidden.index_select(0, mentions.row) if mentions and pick else None
        return FeedForward(x, linear(hidden, output_weight), picked)
    if term is not None and mentions is None and not gated:
        # The product accumulates into a term that covers every row, so no kernel has to read it.
        dtype = matmul_dtype(weight)
        skip, projected, term = x, term.to(dtype).addmm_(x.to(dtype), weight.to(dtype).T), None
    else:
        # The kernel's bias covers the activated half alone, so a gated layer's is added by the matrix product.
        skip, projected = project(x, weight, bias if gated else None, backend=backend)
    if term is not None and mentions is None:
        mentions = MentionIndex(torch.arange(len(x), device=x.device), len(x))
    index = mentions.by_row if mentions else (None, None, None)
    tensors = projected, None if gated else bias, term, output_weight.to(projected.dtype), *index
    output, picked = _ActivateAndProject.apply(*tensors, activation, gated, pick, recompute)
    return FeedForward(skip, output, picked if pick else None)


def _check_arguments(
    x: Tensor, weight: Tensor, inner: int, activation: Any, term: Tensor | None, mentions: Any, pick: bool
) -> None:
    if x.ndim != 2 or len(weight) not in (inner, 2 * inner):
        raise ValueError(f"x is {list(x.shape)} and weight is {list(weight.shape)}, for a hidden layer of {inner}.")
    if isinstance(activation, str) and activation not in ACTIVATIONS:
        raise ValueError(f"there is no activation {activation!r}. Give a function, or one of {', '.join(ACTIVATIONS)}.")
    if (mentions and term is None) or (pick and not mentions):
        raise ValueError("pick needs mentions, and mentions needs term. Give those too.")
    count, rows = (len(mentions.row), mentions.rows) if mentions else (len(x), len(x))
    if term is not None and (term.shape != (count, inner) or rows != len(x)):
        raise ValueError(
            f"term is {list(term.shape)}, for {count} mentions among {rows} rows. "
            f"It must be [mentions, {inner}], among the {len(x)} rows of x."
        )


@_operator
def activation_forward(
    x: Tensor,
    bias: Tensor | None,
    term: Tensor | None,
    mention_row: Tensor | None,
    mention: Tensor | None,
    row_start: Tensor | None,
    activation: str,
    gated: bool,
    pick: bool,
) -> tuple[Tensor, Tensor]:
    """The hidden layer, and with `pick`, its row for each mention."""
    inner = x.shape[1] // 2 if gated else x.shape[1]
    return x.new_empty((x.shape[0], inner)), x.new_empty((term.shape[0] if pick and term is not None else 0, inner))


@_operator
def activation_backward(
    grad_hidden: Tensor,
    grad_picked: Tensor,
    x: Tensor,
    bias: Tensor | None,
    term: Tensor | None,
    mention_row: Tensor | None,
    mention: Tensor | None,
    row_start: Tensor | None,
    activation: str,
    recompute: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The hidden layer again if that is wanted, and the gradients of `x`, `bias` and `term`."""
    grad_bias, grad_term = (x.new_empty((0,)) if like is None else like.new_empty(like.shape) for like in (bias, term))
    return x.new_empty(grad_hidden.shape if recompute else (0,)), x.new_empty(x.shape), grad_bias, grad_term


class _ActivateAndProject(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        x, bias, term, output_weight, *index, ctx.activation, gated, pick, recompute = inputs
        hidden, picked = activation_forward(x, bias, term, *index, ctx.activation, gated, pick)
        ctx.save_for_backward(output_weight, None if recompute else hidden, x, bias, term, *index)
        return hidden @ output_weight.T, picked

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor, grad_picked: Tensor) -> tuple[Tensor | None, ...]:
        (output_weight, kept, *saved), needed = ctx.saved_tensors, ctx.needs_input_grad
        hidden, *gradients = activation_backward(
            grad_output @ output_weight, grad_picked, *saved, ctx.activation, kept is None
        )
        gradients.append(grad_output.T @ (hidden if kept is None else kept) if needed[3] else None)
        return *(gradient if need else None for gradient, need in zip(gradients, needed, strict=False)), *[None] * 7
