"""The start-up check of `vocabulary_loss`."""

import torch

from dkplm_kernels.comparison import Comparison
from dkplm_kernels.vocabulary.api import vocabulary_loss

SIZE = 16
"""The kernels see only the logits, so the hidden states can be narrow."""


def check_vocabulary_loss(device: torch.device | str, dtype: torch.dtype, vocabulary: int, rows: int) -> None:
    """Raises KernelMismatchError unless both backends give the same loss and gradients."""
    check = Comparison(device, dtype, f"vocabulary of {vocabulary}")
    labels = check.index(vocabulary, rows)
    labels[0] = vocabulary - 1
    check.backends_agree(
        lambda backend, **tensors: [vocabulary_loss(**tensors, labels=labels, backend=backend)],
        hidden=check.normal(rows, SIZE),
        weight=check.normal(vocabulary, SIZE, scale=0.5),
        bias=check.normal(vocabulary),
    )
