"""How many tokens a micro-batch may hold."""

from typing import Any

import torch

from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.model.text_encoder import KEEPING_SHARE

CPU_TOKENS = 4096
"""Larger products are no faster on a CPU."""
MOST_TOKENS = 65_536
"""Enough to keep any GPU busy. The scorer's masks grow with the square of it."""
USABLE_SHARE, RESERVED_BYTES = 0.8, 3e9
"""The rest is for the allocator's fragments, the logits, DeepSpeed's buckets and the libraries' own memory."""
LEAST_SHARE = 0.05
"""Activations get this much even out of that margin, as a pass for each sample would leave a small GPU idle."""


def state_bytes(parameters: int, zero: dict[str, Any], ranks: int, element: int) -> float:
    """The weights, their gradients and AdamW's state on one GPU. A weight has `element` bytes."""
    weights = element / (ranks if zero["stage"] == 3 else 1)
    # Stage 1 has a pass's gradients, their fp32 sum and in bf16 a flat copy. The others hold those of their own part.
    gradients = 8 / (1 if zero["stage"] == 1 else ranks)
    optimizer = 12 / ranks if (zero.get("offload_optimizer") or {}).get("device", "none") == "none" else 0
    return parameters * (weights + gradients + optimizer)


def token_bytes(config: DkplmConfig, element: int, checkpointing: bool) -> float:
    """What a token's activations take at the start of the backward pass, with no token dropping."""
    hidden, inner = config.hidden_size, config.intermediate_size * (1 + config.gated)
    layer = 9 * hidden + inner + KEEPING_SHARE * config.intermediate_size
    if config.kernel == "reference" or config.family == "modernbert" or element > 2:
        # PyTorch's own operators save masks and padded copies too.
        layer *= 2
    layers = config.num_hidden_layers
    # One layer's gradients are alive beside what all the layers saved.
    return element * (layer + inner * 3 + (hidden if checkpointing else layer) * layers)


def device_bytes(device: torch.device) -> float | None:
    """All the memory of a GPU. What happens to be free would make a resumed run cut its steps otherwise."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None


def token_budget(model: DkplmPreTrainedModel, settings: dict[str, Any], ranks: int, memory: float | None) -> int:
    """For DeepSpeed's `settings`, on a GPU with that many bytes of memory, or with None on a CPU."""
    if memory is None:
        return CPU_TOKENS
    encoder, element = model.encoder, 2 if settings["bf16"]["enabled"] else 4
    taken = RESERVED_BYTES + state_bytes(model.num_parameters(), settings["zero_optimization"], ranks, element)
    taken += 0 if encoder.vectors is None else element * encoder.vectors.entity.numel()
    room = max(USABLE_SHARE * memory - taken, LEAST_SHARE * memory)
    return int(min(room / token_bytes(model.config, element, encoder.gradient_checkpointing), MOST_TOKENS))
