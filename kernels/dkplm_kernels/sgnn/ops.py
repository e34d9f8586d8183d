"""The Triton backend as two PyTorch operators, which autograd and torch.compile see as opaque."""

from typing import Any

import torch
from torch import Tensor

from dkplm_kernels.backend import triton_operator


def _operator(allocate: Any) -> Any:
    """These have their own autograd formula, so eager calls go through the dispatcher too."""
    return triton_operator("dkplm_kernels.sgnn.triton_launch")(allocate).operator


@_operator
def sgnn_forward(
    offsets: Tensor,
    sequence: Tensor,
    entity: Tensor,
    relation: Tensor,
    scores: Tensor,
    entity_table: Tensor,
    relation_table: Tensor,
    previous: Tensor | None,
    previous_row: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output, then for the backward: each edge's segment and logit, and each segment's softmax peak and total."""
    states = entity_table if previous is None else previous
    return (
        states.new_empty(sequence.shape[0], entity_table.shape[1] + states.shape[1]),
        entity.new_empty(entity.shape, dtype=torch.int32),
        scores.new_empty(entity.shape),
        scores.new_empty(sequence.shape[0], 2),
    )


@_operator
def sgnn_backward(
    grad_out: Tensor,
    sequence: Tensor,
    entity: Tensor,
    relation: Tensor,
    scores: Tensor,
    entity_table: Tensor,
    relation_table: Tensor,
    previous: Tensor | None,
    previous_row: Tensor | None,
    edge_segment: Tensor,
    edge_logit: Tensor,
    softmax: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients of `scores` and of `previous`, in fp32. With no `previous`, the second is empty."""
    return scores.new_zeros(scores.shape), scores.new_zeros(0 if previous is None else previous.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[1:], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    # Otherwise autograd would fill a tensor of zeros for each of those outputs.
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad_out: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad_out is None:
        return (None,) * 9
    grad_scores, grad_previous = sgnn_backward(grad_out, *ctx.saved_tensors)
    # Autograd rounds the gradient of `previous` to its dtype, which is that of the output.
    return None, None, None, None, grad_scores, None, None, grad_previous if ctx.needs_input_grad[7] else None, None


sgnn_forward.register_autograd(_differentiate, setup_context=_save)
