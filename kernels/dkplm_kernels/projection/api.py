"""Linear layers, in the weights' dtype or in fp8.

The input of one that opens a residual branch has two gradients, one from the branch and one from the residual
connection, and autograd would add them in a pass of its own. So `project` and `project_qkv` also return the input, as
`skip`, and their backward pass accumulates the matrix product into the gradient of `skip`. That overwrites the
gradient, so give `skip` to `add_norm` and to nothing else.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dkplm_kernels import onednn
from dkplm_kernels.backend import for_matmul, triton_operator, uses_triton
from dkplm_kernels.fp8.api import cast, product, scaled_product


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, fp8: bool = False, backend: str = "auto"
) -> Tensor:
    """x @ weight.T + bias. [rows, inputs] -> [rows, outputs]."""
    return project(x, weight, bias, fp8=True, backend=backend)[1] if fp8 else onednn.linear(x, weight, bias)


def project(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, fp8: bool = False, backend: str = "auto"
) -> tuple[Tensor, ...]:
    """`skip`, and linear(x, weight, bias)."""
    if not ((fused := uses_triton(backend, x)) or fp8):
        return x, onednn.linear(x, weight, bias)
    return _project(x, weight, bias, None, 1, fp8, fused)


def project_qkv(
    x: Tensor, weight: Tensor, bias: Tensor, *, rows: Tensor | None = None, fp8: bool = False, backend: str = "auto"
) -> tuple[Tensor, ...]:
    """`skip`, and the thirds of linear(x, weight, bias), which attention must take as they are: query, key and value.

    With `rows`, which must be distinct, `skip` and the query have only those rows.

    The Triton backend never joins their gradients into one matrix. The key's bias shifts all of a query's scores
    equally, which the softmax cancels, so its gradient is set to zero and not computed.
    """
    if (fused := uses_triton(backend, x)) or fp8:
        return _project(x, weight, bias, rows, 3, fp8, fused)
    if rows is None:
        return x, *onednn.linear(x, weight, bias).chunk(3, dim=1)
    skip, split = x.index_select(0, rows), [len(weight) // 3]
    query, others = map(onednn.linear, (skip, x), weight.tensor_split(split), bias.tensor_split(split))
    return skip, query, *others.chunk(2, dim=1)


def _project(x: Tensor, weight: Tensor, bias: Tensor | None, rows: Tensor | None, *how: Any) -> tuple[Tensor, ...]:
    skip, *outputs = _Project.apply(*for_matmul(x, weight, bias), rows, *how)
    if skip.dtype != x.dtype:
        # Under autocast the residual connection stays in fp32, and autograd adds the two gradients.
        skip = x if rows is None else x.index_select(0, rows)
    return skip, *outputs


@triton_operator("dkplm_kernels.projection.triton_kernels")
def qkv_bias_gradient(grad_query: Tensor, grad_value: Tensor) -> Tensor:
    """The column sums of `grad_query`, zeros for the key, and those of `grad_value`, which may have more rows."""
    return grad_query.new_empty((3 * grad_query.shape[1],))


def _add_input_gradient(
    total: Tensor | None, grads: Sequence[Tensor], weight: Tensor, fp8: bool, fused: bool
) -> Tensor:
    """total + [grads side by side] @ weight. It overwrites `total`."""
    if fp8:
        # A scaled product cannot accumulate.
        change = scaled_product(cast(*grads, fused=fused), weight.T, None, fused)
        return change if total is None else change.add_(total)
    for grad, block in zip(grads, weight.chunk(len(grads)) if len(grads) > 1 else [weight], strict=True):
        total = grad.mm(block) if total is None else total.addmm_(grad, block)
    assert total is not None
    return total


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        x, weight, bias, rows, parts, *ctx.how = inputs
        ctx.set_materialize_grads(False)
        skip = x if rows is None else x.index_select(0, rows)
        ctx.save_for_backward(x, weight, rows, None if rows is None else skip)
        if rows is None:
            output = product(x, weight, bias, *ctx.how)
            return x.view_as(x), *(output.chunk(parts, dim=1) if parts > 1 else [output])
        size = weight.shape[0] // 3
        others = product(x, weight[size:], bias[size:], *ctx.how)
        return skip, product(skip, weight[:size], bias[:size], *ctx.how), *others.chunk(2, dim=1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_x: Tensor | None, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        (x, weight, rows, skip), needed, parts = ctx.saved_tensors, ctx.needs_input_grad, len(given)
        inputs, size = [x if rows is None else skip, *[x] * (parts - 1)], weight.shape[0] // parts
        grads = [
            one.new_zeros(len(one), size) if grad is None else grad for one, grad in zip(inputs, given, strict=True)
        ]
        grad_weight = grad_bias = None
        if needed[1] and parts == 1:
            grad_weight = grads[0].T.mm(x)
        elif needed[1]:
            grad_weight = weight.new_empty(weight.shape)
            for grad, one, block in zip(grads, inputs, grad_weight.chunk(parts), strict=True):
                torch.mm(grad.T, one, out=block)
        if needed[2] and parts == 3 and ctx.how[1]:
            grad_bias = qkv_bias_gradient(grads[0], grads[2])
        elif needed[2]:
            grad_bias = torch.cat([grad.sum(0) for grad in grads]) if parts > 1 else grads[0].sum(0)
        if not needed[0]:
            grad_x = None
        elif rows is None:
            grad_x = _add_input_gradient(grad_x, grads, weight, *ctx.how)
        else:
            grad_rows = _add_input_gradient(grad_x, grads[:1], weight[:size], *ctx.how)
            grad_x = _add_input_gradient(None, grads[1:], weight[size:], *ctx.how).index_add_(0, rows, grad_rows)
        return grad_x, grad_weight, grad_bias, None, None, None, None
