"""`feed_forward`, its autograd wrapper and its two operators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dkplm_kernels.activation.reference import ACTIVATIONS, hidden_layer
from dkplm_kernels.backend import Function, for_matmul, triton_operator, uses_triton
from dkplm_kernels.fp8.api import NO_COPY, WIDEST_FOLDED, leave_copy, product, room_for, scaled_product
from dkplm_kernels.mentions import MentionIndex
from dkplm_kernels.projection.api import linear, project

_operator = triton_operator("dkplm_kernels.activation.triton_kernels", mutates=("values", "scales"))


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
    fp8: bool = False,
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
        fp8: whether to multiply by both weights in fp8.
        backend: "auto", "triton" or "reference".
    """
    inner = output_weight.shape[1]
    _check_arguments(x, weight, inner, activation, term, mentions, pick)
    gated = weight.shape[0] == 2 * inner
    if not (uses_triton(backend, x) and isinstance(activation, str)):
        function = ACTIVATIONS[activation] if isinstance(activation, str) else activation
        hidden = hidden_layer(linear(x, weight, bias, fp8=fp8, backend=backend), function, gated, term, mentions)
        picked = hidden.index_select(0, mentions.row) if mentions and pick else None
        return FeedForward(x, linear(hidden, output_weight, fp8=fp8, backend=backend), picked)
    if term is not None and mentions is None and not gated and not fp8:
        # The product accumulates into a term that covers every row, so no kernel has to read it.
        skip, projected, term = x, Tensor.addmm_(*for_matmul(term, x, weight.T)), None
    else:
        # The kernel's bias covers the activated half alone, so a gated layer's is added by the matrix product.
        skip, projected = project(x, weight, bias if gated else None, fp8=fp8, backend=backend)
    if term is not None and mentions is None:
        mentions = MentionIndex(torch.arange(len(x), device=x.device), len(x))
    index = mentions.by_row if mentions else (None, None, None)
    tensors = projected, None if gated else bias, term, *for_matmul(output_weight), *index
    output, picked = _ActivateAndProject.run(*tensors, activation, gated, pick, recompute, fp8)
    return FeedForward(skip, output, picked if pick else None)


def _check_arguments(
    x: Tensor, weight: Tensor, inner: int, activation: Any, term: Tensor | None, mentions: Any, pick: bool
) -> None:
    if x.ndim != 2 or weight.shape[0] not in (inner, 2 * inner):
        raise ValueError(f"x is {list(x.shape)} and weight is {list(weight.shape)}, for a hidden layer of {inner}.")
    if isinstance(activation, str) and activation not in ACTIVATIONS:
        raise ValueError(f"there is no activation {activation!r}. Give a function, or one of {', '.join(ACTIVATIONS)}.")
    if (mentions and term is None) or (pick and not mentions):
        raise ValueError("pick needs mentions, and mentions needs term. Give those too.")
    if term is None:
        return
    count, rows = (mentions.row.shape[0], mentions.rows) if mentions else (len(x), len(x))
    if term.shape != (count, inner) or rows != x.shape[0]:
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
    values: Tensor | None,
    scales: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The hidden layer, unless it goes to `values` in fp8, and with `pick`, its row for each mention."""
    inner = x.shape[1] // 2 if gated else x.shape[1]
    rows, picked = x.shape[0] if values is None else 0, term.shape[0] if pick and term is not None else 0
    return x.new_empty((rows, inner)), x.new_empty((picked, inner))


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
    values: Tensor | None,
    scales: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The hidden layer again if that is wanted, and the gradients of `x`, `bias` and `term`."""
    grad_bias, grad_term = (x.new_empty((0,)) if like is None else like.new_empty(like.shape) for like in (bias, term))
    return x.new_empty(grad_hidden.shape if recompute else (0,)), x.new_empty(x.shape), grad_bias, grad_term


class _ActivateAndProject(Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        x, bias, term, output_weight, *index, ctx.activation, gated, pick, recompute, ctx.fp8 = inputs
        folds = ctx.fp8 and output_weight.shape[1] <= WIDEST_FOLDED
        # A gated layer's gradient has two halves, which share no tile.
        ctx.casts_gradient = folds and not gated
        copy = room_for(x.shape[0], output_weight.shape[1], x) if folds else None
        hidden, picked = activation_forward(x, bias, term, *index, ctx.activation, gated, pick, *copy or NO_COPY)
        ctx.save_for_backward(output_weight, None if recompute or folds else hidden, x, bias, term, *index)
        if copy is None:
            return product(hidden, output_weight, None, ctx.fp8, fused=True), picked
        return scaled_product(copy, output_weight, None, fused=True), picked

    @staticmethod
    def gradients(ctx: Any, grad_output: Tensor, grad_picked: Tensor) -> tuple[Tensor | None, ...]:
        (output_weight, kept, *saved), needed = ctx.saved_tensors, ctx.needs_input_grad
        grad_hidden = (
            product(grad_output, output_weight.t(), None, True, fused=True)
            if ctx.fp8
            else grad_output.mm(output_weight)
        )
        copy = room_for(grad_hidden.shape[0], grad_hidden.shape[1], grad_hidden) if ctx.casts_gradient else NO_COPY
        hidden, grad_x, grad_bias, grad_term = activation_backward(
            grad_hidden, grad_picked, *saved, ctx.activation, kept is None, *copy
        )
        return (
            leave_copy(grad_x, copy) if needed[0] else None,
            grad_bias if needed[1] else None,
            grad_term if needed[2] else None,
            grad_output.t().mm(hidden if kept is None else kept) if needed[3] else None,
            *[None] * 8,
        )
