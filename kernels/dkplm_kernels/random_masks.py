"""Dropout from 16 random bits an element, for both backends.

Every mask comes from PyTorch's generators, so `torch.manual_seed` and activation checkpointing reproduce it.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LEVELS = 2**16


def dropout_rule(probability: float) -> tuple[int, float]:
    """An element is dropped if its 16 bits are below the threshold. The scale keeps the mean of what remains."""
    if not 0 <= probability <= 1:
        raise ValueError(f"the dropout probability is {probability}. It must be between 0 and 1.")
    threshold = round(probability * LEVELS)
    return threshold, LEVELS / (LEVELS - threshold) if threshold < LEVELS else 0.0


def draw_seed() -> int:
    """A seed for one mask. It is drawn on the CPU, so the host does not wait for the GPU."""
    # Triton compiles a separate kernel for an integer that fits in 32 bits.
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(2**32, 2**62))


def keep_mask(like: Tensor, probability: float) -> tuple[Tensor, float]:
    """For a CPU tensor, ones and zeros in its shape and dtype, and the scale for the elements that are kept.

    `F.dropout` draws one double an element. Here one draw of a faster generator serves four elements.
    """
    threshold, scale = dropout_rule(probability)
    words = np.random.SFC64(draw_seed()).random_raw(math.ceil(like.numel() / 4))
    bits = torch.from_numpy(words.view(np.int16)[: like.numel()]).view(like.shape)
    # Comparing in place stays in int16, which is vectorised. Conversions from bool are not.
    return bits.ge_(min(threshold, LEVELS - 1) - LEVELS // 2).to(like.dtype), scale


def add_dropped(skip: Tensor | None, x: Tensor, probability: float) -> Tensor:
    """skip + dropout(x), or dropout(x) alone if there is no `skip`."""
    if probability and x.is_cpu:
        mask, scale = keep_mask(x, probability)
        return (x * mask).mul_(scale) if skip is None else skip.add(x * mask, alpha=scale)
    x = F.dropout(x, probability, True) if probability else x
    return x if skip is None else skip + x
