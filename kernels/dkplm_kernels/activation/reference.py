"""`feed_forward` in plain PyTorch: what the kernels are tested against, and the path that a CPU trains on."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from dkplm_kernels.mentions import MentionIndex

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}
"""The activations that have a kernel."""


def hidden_layer(
    projected: Tensor,
    activation: Callable[[Tensor], Tensor],
    gated: bool,
    term: Tensor | None,
    mentions: MentionIndex | None,
) -> Tensor:
    """It may overwrite `projected`."""
    hidden, gate = projected.chunk(2, dim=1) if gated else (projected, None)
    if term is not None and mentions and hidden.is_cpu:
        # In place where autograd allows it, so that only the mentions' rows are touched.
        hidden = (hidden.index_add if gated else hidden.index_add_)(0, mentions.row, term.to(hidden.dtype))
    elif term is not None:
        hidden = hidden + (mentions.sum(term) if mentions else term).to(hidden.dtype)
    return activation(hidden) if gate is None else activation(hidden) * gate
