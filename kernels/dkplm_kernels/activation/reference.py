"""`feed_forward` in plain PyTorch: what the kernels are tested against, and the path that a CPU trains on."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from dkplm_kernels.projection.reference import linear

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}
"""The activations that have a kernel."""


def hidden_layer(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: Callable[[Tensor], Tensor],
    gated: bool,
    term: Tensor | None,
    row: Tensor | None,
) -> Tensor:
    hidden, gate = linear(x, weight, bias), None
    if gated:
        hidden, gate = hidden.chunk(2, dim=1)
    if term is not None and row is not None:
        # In place where autograd allows it, so that only the mentions' rows are touched.
        hidden = (hidden.index_add if gated else hidden.index_add_)(0, row, term.to(hidden.dtype))
    elif term is not None:
        hidden = hidden + term.to(hidden.dtype)
    return activation(hidden) if gate is None else activation(hidden) * gate
