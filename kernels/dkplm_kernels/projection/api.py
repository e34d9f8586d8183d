"""The linear layer that opens a residual branch.

Its input has two gradients, one from the branch and one from the residual connection, and autograd would add them in a
pass of its own. So these functions also return the input, as `skip`, and their backward pass accumulates the matrix
product into the gradient of `skip`. That overwrites the gradient, so give `skip` to `add_norm` and to nothing else.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from dkplm_kernels.backend import matmul_dtype, triton_operator, uses_triton
from dkplm_kernels.projection.reference import linear


def project(x: Tensor, weight: Tensor, bias: Tensor | None, *, backend: str = "auto") -> tuple[Tensor, ...]:
    """`skip`, and linear(x, weight, bias)."""
    if not uses_triton(backend, x):
        return x, linear(x, weight, bias)
    return _project(x, weight, bias, 1)


def project_qkv(x: Tensor, weight: Tensor, bias: Tensor, *, rows: Tensor | None = None, backend: str = "auto") -> tuple[Tensor, ...]:
    """`skip`, and the thirds of linear(x, weight, bias), which attention must take as they are: query, key and value.

    The Triton backend never joins their gradients into one matrix. The key's bias shifts all of a query's scores
    equally, which the softmax cancels, so its gradient is set to zero and not computed.
    """
    if rows is not None:
        sizes, skip = [len(weight) // 3, 2 * len(weight) // 3], x.index_select(0, rows)
        query, others = map(linear, (skip, x), weight.split(sizes), bias.split(sizes))
        return skip, query, *others.chunk(2, dim=1)
    if not uses_triton(backend, x):
        return x, *linear(x, weight, bias).chunk(3, dim=1)
    return _project(x, weight, bias, 3)


def _project(x: Tensor, weight: Tensor, bias: Tensor | None, parts: int) -> tuple[Tensor, ...]:
    dtype = matmul_dtype(weight)
    skip, *outputs = _Project.apply(x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype), parts)
    # Under autocast the residual connection stays in fp32, and autograd adds the two gradients.
    return skip if x.dtype == dtype else x, *outputs


@triton_operator("dkplm_kernels.projection.triton_kernels")
def qkv_bias_gradient(grad_query: Tensor, grad_value: Tensor) -> Tensor:
    """The column sums of `grad_query`, zeros for the key, and the column sums of `grad_value`."""
    return grad_query.new_empty((3 * grad_query.shape[1],))


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, parts: int) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, weight)
        ctx.set_materialize_grads(False)
        return x.view_as(x), *F.linear(x, weight, bias).chunk(parts, dim=1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_x: Tensor | None, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        (x, weight), needed, parts = ctx.saved_tensors, ctx.needs_input_grad, len(given)
        grads = [x.new_zeros(len(x), len(weight) // parts) if grad is None else grad for grad in given]
        grad_weight = grad_bias = None
        if needed[1]:
            grad_weight = weight.new_empty(weight.shape)
            for grad, block in zip(grads, grad_weight.chunk(parts), strict=True):
                torch.mm(grad.T, x, out=block)
        if needed[2]:
            grad_bias = qkv_bias_gradient(grads[0], grads[2]) if parts == 3 else grads[0].sum(0)
        if needed[0]:
            for grad, block in zip(grads, weight.chunk(parts), strict=True):
                grad_x = grad @ block if grad_x is None else grad_x.addmm_(grad, block)
        return grad_x, grad_weight, grad_bias, None
