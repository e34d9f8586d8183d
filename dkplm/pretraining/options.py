"""What a user can set for pre-training. Importing this does not import torch."""

from dataclasses import dataclass

from dkplm.core.errors import DkplmError
from dkplm.training.options import TrainingOptions

SMALLEST_BATCH = 32
GPU_TOKENS = 57_344
"""An H100 takes about twice as long over this many as a slow host takes to queue them, for RoBERTa-base."""
FEWEST_STEPS = 250
"""In an epoch. A small corpus trains quickly anyway, and needs its steps more than a busy GPU."""


def default_batch_size(samples: int, tokens: int, gpus: int) -> int:
    filling = gpus * GPU_TOKENS * samples // max(tokens, 1)
    return max(SMALLEST_BATCH, min(filling, samples // FEWEST_STEPS))


@dataclass(kw_only=True)
class PretrainOptions(TrainingOptions):
    """Pre-train DKPLM on shards. Running the same command again resumes it."""

    shards: tuple[str, ...]
    """Folders or fsspec URLs that `dkplm shards build` wrote."""
    backbone: str | None = None
    """An encoder's folder or hub id, which may end in @REVISION. By default, the one that the shards are for."""
    init: str | None = None
    """A run or model whose weights start this one, in place of --backbone. A hub id may end in @REVISION."""
    objectives: tuple[str, ...] | None = None
    """Any of mlm, dea, nsp, selection, pair, ask and blank, or paper for the first three. By default, all that suit."""
    token_dropping: float | None = None
    """The share of the steps, such as 0.75, in which tokens that no loss reads skip the upper layers. By default, 0."""
    validate_every: int = 1000
    """Steps between validations. There is also one before the first step and one after the last."""
    valid_samples: int = 2048
    """The most held-out samples that a validation reads. 0 turns validation off."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(("validate_every",), 1)
        self.require(("valid_samples",), 0)
        self.require(("token_dropping",), 0, 1)
        if not self.shards:
            raise DkplmError("--shards names no folder. Make one with `dkplm shards build`.")
        if self.backbone and self.init:
            raise DkplmError("--backbone and --init both give the first weights. Give one.")
