"""`add_norm`, its autograd wrapper and its two operators.

LayerNorm saves its normalised rows. Recovering them from its output would save traffic, but all-MiniLM-L6-v2 and XLM-R
have gains near zero, which makes that inexact.
"""

from typing import Any

import torch
from torch import Tensor

from dkplm_kernels.backend import Function, triton_operator, uses_triton
from dkplm_kernels.fp8.api import NO_COPY, keeps_notes, leave_copy, room_for
from dkplm_kernels.norm import reference
from dkplm_kernels.random_masks import draw_seed

MAX_WIDTH = 4096
"""A program holds whole rows in registers. Wider rows go to the reference."""

_operator = triton_operator("dkplm_kernels.norm.triton_kernels", mutates=("values", "scales"))


def add_norm(
    x: Tensor,
    bias: Tensor | None,
    skip: Tensor,
    weight: Tensor,
    shift: Tensor,
    eps: float,
    dropout: float = 0.0,
    *,
    drop_output: bool = False,
    fp8: bool = False,
    backend: str = "auto",
) -> Tensor:
    """LayerNorm(skip + dropout(x + bias)), or with `drop_output`, dropout(LayerNorm(skip + x + bias)).

    `x` and `skip` are [rows, width]. `bias`, and LayerNorm's `weight` and `shift`, are [width].
    The Triton backend keeps no dropout mask: the backward pass makes it again from its seed. With `fp8` it also casts
    the output and the gradient of `x`, for the products that read them.
    """
    shape, vector = x.shape, weight.shape
    if (
        len(shape) != 2
        or skip.shape != shape
        or not shape[1:] == vector == shift.shape == (weight if bias is None else bias).shape
    ):
        shapes = [list(tensor.shape) for tensor in (x, skip, weight, shift, bias) if tensor is not None]
        raise ValueError(f"add_norm got the shapes {shapes}. Give two [rows, width] matrices and [width] vectors.")
    if not uses_triton(backend, skip) or shape[1] > MAX_WIDTH:
        return reference.add_norm(x, bias, skip, weight, shift, eps, dropout, drop_output)
    mask = float(dropout), draw_seed() if dropout else 0, drop_output
    training = torch.is_grad_enabled()
    out, twin = _AddNorm.run(x, bias, skip, weight, shift, eps, mask, training, fp8)
    if fp8 and training and keeps_notes(out):
        # A scaled product cannot add to the residual connection's gradient. So `project` takes a second output with
        # the same values for its `skip`, and this op's kernel adds the two gradients as it reads them.
        vars(out)["twin"] = twin
    return out


@_operator
def norm_forward(
    x: Tensor,
    bias: Tensor | None,
    skip: Tensor,
    weight: Tensor,
    shift: Tensor,
    eps: float,
    dropout: float,
    seed: int,
    drop_output: bool,
    training: bool,
    values: Tensor | None,
    scales: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and when training, the normalised rows and their inverse standard deviations."""
    saved, dtype = x.shape[0] if training else 0, torch.promote_types(x.dtype, skip.dtype)
    return (
        x.new_empty(x.shape, dtype=dtype),
        x.new_empty((saved, x.shape[1]), dtype=dtype),
        x.new_empty((saved,), dtype=torch.float32),
    )


@_operator
def norm_backward(
    grad_out: Tensor,
    normalised: Tensor,
    inverse_std: Tensor,
    weight: Tensor,
    dropout: float,
    seed: int,
    drop_output: bool,
    x_dtype: torch.dtype,
    values: Tensor | None,
    scales: Tensor | None,
    grad_twin: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient of `skip`, that of `x` unless it is the same, and those of `weight`, `shift` and `bias`."""
    differs = (dropout > 0 and not drop_output) or x_dtype != normalised.dtype
    return (
        normalised.new_empty(normalised.shape),
        normalised.new_empty(normalised.shape if differs else (0,), dtype=x_dtype),
        weight.new_empty((3, weight.shape[0])),
    )


class _AddNorm(Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor | None]:
        x, bias, skip, weight, shift, eps, mask, training, ctx.fp8 = inputs
        copy = room_for(x.shape[0], x.shape[1], x) if ctx.fp8 else NO_COPY
        out, normalised, inverse_std = norm_forward(x, bias, skip, weight, shift, eps, *mask, training, *copy)
        ctx.save_for_backward(normalised, inverse_std, weight)
        ctx.settings = *mask, x.dtype
        ctx.set_materialize_grads(False)
        return leave_copy(out, copy), out.detach() if ctx.fp8 else None

    @staticmethod
    def gradients(ctx: Any, grad_out: Tensor | None, grad_twin: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad_out is None:
            grad_out, grad_twin = grad_twin, None
        if grad_out is None:
            return (None,) * 9
        copy = room_for(grad_out.shape[0], grad_out.shape[1], grad_out) if ctx.fp8 else NO_COPY
        grad_skip, grad_x, vectors = norm_backward(grad_out, *ctx.saved_tensors, *ctx.settings, *copy, grad_twin)
        grad_weight, grad_shift, grad_bias = vectors.unbind()
        grad_x = leave_copy(grad_x if grad_x.ndim == 2 else grad_skip, copy)
        grad_bias = grad_bias if ctx.needs_input_grad[1] else None
        return grad_x, grad_bias, grad_skip, grad_weight, grad_shift, None, None, None, None
