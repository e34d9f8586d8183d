"""The Triton backend as two PyTorch operators, which autograd and torch.compile see as opaque.

Triton is imported only when one of them runs.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor


def _launcher(device: torch.device) -> ModuleType:
    from dkplm_kernels import triton_launch

    if device.type != "cuda" and not triton_launch.INTERPRETED:
        raise ValueError(
            f"the Triton backend cannot run on {device}. "
            "Use a GPU or the reference backend, or set TRITON_INTERPRET=1 before Python starts."
        )
    return triton_launch


def _contiguous(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


@torch.library.custom_op("dkplm::sgnn_forward", mutates_args=())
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
    inputs = offsets, sequence, entity, relation, scores, entity_table, relation_table, previous, previous_row
    outputs = _forward_outputs(*inputs)
    with torch.cuda.device_of(scores):
        _launcher(scores.device).forward(*_contiguous(*inputs), *outputs)
    return outputs


def _forward_outputs(*inputs: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _, sequence, entity, _, scores, entity_table, _, previous, _ = inputs
    states = entity_table if previous is None else previous
    return (
        states.new_empty(sequence.shape[0], entity_table.shape[1] + states.shape[1]),
        entity.new_empty(entity.shape, dtype=torch.int32),
        scores.new_empty(entity.shape),
        scores.new_empty(sequence.shape[0], 2),
    )


@torch.library.custom_op("dkplm::sgnn_backward", mutates_args=())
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
    inputs = grad_out, sequence, entity, relation, entity_table, relation_table, previous, previous_row
    gradients = _zero_gradients(scores, previous)
    with torch.cuda.device_of(scores):
        _launcher(scores.device).backward(*_contiguous(*inputs, edge_segment, edge_logit, softmax), *gradients)
    return gradients


def _zero_gradients(scores: Tensor, previous: Tensor | None) -> tuple[Tensor, Tensor]:
    return scores.new_zeros(scores.shape), scores.new_zeros(0 if previous is None else previous.shape)


def _fake_backward(*inputs: Any) -> tuple[Tensor, Tensor]:
    _, _, _, _, scores, _, _, previous, *_ = inputs
    return _zero_gradients(scores, previous)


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


sgnn_forward.register_fake(_forward_outputs)
sgnn_backward.register_fake(_fake_backward)
sgnn_forward.register_autograd(_differentiate, setup_context=_save)
