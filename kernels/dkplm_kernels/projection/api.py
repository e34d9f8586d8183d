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

from dkplm_kernels import onednn
from dkplm_kernels.backend import Function, for_matmul, triton_operator, uses_triton
from dkplm_kernels.fp8.api import cast, keeps_notes, product, scaled_product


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
    return _project(x, weight, bias, None, None, fp8, fused)


def project_qkv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    heads: int | None = None,
    rows: Tensor | None = None,
    fp8: bool = False,
    backend: str = "auto",
) -> tuple[Tensor, ...]:
    """`skip`, and the thirds of linear(x, weight, bias), which attention must take as they are: query, key and value.

    With `heads`, each is [rows, heads, width]. With `rows`, which must be distinct, `skip` and the query have only
    those rows.

    The Triton backend never joins their gradients into one matrix. The key's bias shifts all of a query's scores
    equally, which the softmax cancels, so its gradient is set to zero and not computed.
    """
    size = weight.shape[0] // 3
    shape = (heads, size // heads) if heads else (size,)
    if (fused := uses_triton(backend, x)) or fp8:
        return _project(x, weight, bias, rows, shape, fp8, fused)
    if rows is None:
        return x, *_parts(onednn.linear(x, weight, bias), 3, shape)
    skip = x.index_select(0, rows)
    query, others = map(onednn.linear, (skip, x), weight.split([size, 2 * size]), bias.split([size, 2 * size]))
    return skip, query.unflatten(1, shape), *_parts(others, 2, shape)


def _parts(joined: Tensor, count: int, shape: tuple[int, ...]) -> tuple[Tensor, ...]:
    return joined.view(joined.shape[0], count, *shape).unbind(1)


def _project(
    x: Tensor, weight: Tensor, bias: Tensor | None, rows: Tensor | None, shape: Any, fp8: bool, fused: bool
) -> tuple[Tensor, ...]:
    skip, *outputs = _Project.run(*for_matmul(x, weight, bias), rows, shape, fp8, fused)
    if skip.dtype != x.dtype:
        # Under autocast the residual connection stays in fp32, and autograd adds the two gradients.
        skip = x if rows is None else x.index_select(0, rows)
    return vars(x).pop("twin", skip) if fp8 and rows is None and keeps_notes(x) else skip, *outputs


@triton_operator("dkplm_kernels.projection.triton_kernels")
def qkv_bias_gradient(grad_query: Tensor, grad_value: Tensor) -> Tensor:
    """The column sums of `grad_query`, zeros for the key, and those of `grad_value`, which may have more rows."""
    return grad_query.new_empty((3 * grad_query.shape[1],))


def put_rows(x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """`x.index_copy(0, rows, values)`, in the memory of `x`, which must not be used again.

    The backward pass puts the old rows back, for whatever saved `x` earlier. So it can run only once. It also
    overwrites the gradient that it is given.
    """
    return _PutRows.run(x, rows, values.to(x.dtype))


class _PutRows(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        # `data` has a version counter of its own, so autograd takes `x` for unchanged.
        memory = x.data
        ctx.save_for_backward(rows, memory.index_select(0, rows))
        ctx.memory = memory.index_copy_(0, rows, values)
        return memory.data

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, old_values = ctx.saved_tensors
        vars(ctx).pop("memory").index_copy_(0, rows, old_values)
        grad_values = grad.index_select(0, rows)
        return grad.index_fill_(0, rows, 0), None, grad_values


def _add_product(
    total: Tensor | None, grads: Sequence[Tensor], blocks: Sequence[Tensor], weight: Tensor, fp8: bool, fused: bool
) -> Tensor:
    """total + [grads side by side] @ weight, whose rows for each gradient are `blocks`. It overwrites `total`."""
    if fp8:
        # A scaled product cannot accumulate.
        change = scaled_product(cast(*grads, fused=fused), weight.T, None, fused)
        return change if total is None else change.add_(total)
    for grad, block in zip(grads, blocks, strict=True):
        total = grad.mm(block) if total is None else total.addmm_(grad, block)
    assert total is not None
    return total


class _Project(Function):
    """One output, or with a `shape`, a query, a key and a value whose rows have that shape."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        x, weight, bias, rows, shape, *ctx.how = inputs
        ctx.set_materialize_grads(False)
        skip = x if rows is None else x.index_select(0, rows)
        ctx.save_for_backward(x, weight, rows, None if rows is None else skip)
        if rows is None:
            output = product(x, weight, bias, *ctx.how)
            return x.view_as(x), *(_parts(output, 3, shape) if shape else [output])
        size = weight.shape[0] // 3
        query = product(skip, weight[:size], bias[:size], *ctx.how).view(rows.shape[0], *shape)
        return skip, query, *_parts(product(x, weight[size:], bias[size:], *ctx.how), 2, shape)

    @staticmethod
    def gradients(ctx: Any, grad_x: Tensor | None, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        (x, weight, rows, skip), needed, parts = ctx.saved_tensors, ctx.needs_input_grad, len(given)
        inputs, size = [x if rows is None else skip, x, x][:parts], weight.shape[0] // parts
        grads = [
            one.new_zeros(len(one), size) if grad is None else grad.flatten(1)
            for one, grad in zip(inputs, given, strict=True)
        ]
        grad_weight = grad_bias = None
        if needed[1] and parts == 1:
            grad_weight = grads[0].t().mm(x)
        elif needed[1]:
            grad_weight = weight.new_empty(weight.shape)
            for grad, one, block in zip(grads, inputs, grad_weight.chunk(3), strict=True):
                torch.mm(grad.t(), one, out=block)
        if needed[2] and parts == 1:
            grad_bias = grads[0].sum(0)
        elif needed[2]:
            fused = ctx.how[1]
            grad_bias = qkv_bias_gradient(grads[0], grads[2]) if fused else torch.cat([grad.sum(0) for grad in grads])
        blocks = weight.chunk(3) if parts > 1 else [weight]
        if not needed[0]:
            grad_x = None
        elif rows is None:
            grad_x = _add_product(grad_x, grads, blocks, weight, *ctx.how)
        else:
            grad_rows = _add_product(grad_x, grads[:1], blocks[:1], blocks[0], *ctx.how)
            grad_x = _add_product(None, grads[1:], blocks[1:], weight[size:], *ctx.how).index_add_(0, rows, grad_rows)
        return grad_x, grad_weight, grad_bias, None, None, None, None
