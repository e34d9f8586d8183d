"""The default batch size, and the settings that a run keeps from its start unless they are given."""

from collections.abc import Sequence
from typing import Any

from dkplm.pretraining.options import PretrainOptions
from dkplm.shards.manifest import Manifest

BATCH_SIZE, TOKEN_DROPPING = "--batch-size", "--token-dropping"
"""Their keys in a run's identity."""

SMALLEST_BATCH = 32
GPU_TOKENS = 57_344
"""An H100 takes about twice as long over this many as a slow host takes to queue them, for RoBERTa-base."""
FEWEST_STEPS = 250
"""In an epoch. A small corpus trains quickly anyway, and needs its steps more than a busy GPU."""


def default_batch_size(samples: int, tokens: int, gpus: int) -> int:
    filling = gpus * GPU_TOKENS * samples // max(tokens, 1)
    return max(SMALLEST_BATCH, min(filling, samples // FEWEST_STEPS))


def settle(
    options: PretrainOptions, started: dict[str, Any] | None, shards: Sequence[Manifest], gpus: int
) -> tuple[int, float]:
    """The batch size and the share of token dropping. `started` is the identity of a run that resumes."""
    if started:
        batch_size, dropping = started[BATCH_SIZE], started.get(TOKEN_DROPPING) or 0.0
    else:
        splits = [manifest.splits["train"] for manifest in shards]
        batch_size = default_batch_size(sum(one.samples for one in splits), sum(one.tokens for one in splits), gpus)
        dropping = 0.0
    return options.batch_size or batch_size, dropping if options.token_dropping is None else options.token_dropping
