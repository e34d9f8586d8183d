"""What every objective provides."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from dkplm.batching.batch import Batch, Labels
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel, DkplmOutput
from dkplm.model.sgnn import RelationScores
from dkplm.model.vectors import Tables
from dkplm.pretraining.data import Example, Examples, PretrainingData


@dataclass
class Encoding:
    """What a head may read of the encoder, besides its tokens' states."""

    encoder: DkplmModel
    batch: Batch
    output: DkplmOutput

    @classmethod
    def of(cls, encoder: DkplmModel, batch: Batch, tokens: Tensor) -> Self:
        """Its `hidden` holds the last states of these tokens."""
        batch = batch.to(encoder.device)
        return cls(encoder, batch, encoder(batch, rows=tokens))

    @property
    def hidden(self) -> Tensor:
        assert self.output.last_hidden_state is not None
        return self.output.last_hidden_state

    @property
    def tables(self) -> Tables:
        return self.encoder.tables_like(self.hidden)

    @property
    def root_scores(self) -> RelationScores:
        """The top S-GNN layer's, whose segments are the batch's roots."""
        assert self.output.relation_scores
        return self.output.relation_scores[-1]

    @cached_property
    def keys(self) -> Tensor:
        """Of the signed relations."""
        made = self.output.relation_keys
        return (self.encoder.relation_keys(self.hidden) if made is None else made)[: len(self.tables.relation)]


def choice_sums(name: str, logits: Tensor, wrong: Tensor) -> dict[str, Tensor]:
    """The loss and the right answers of [N, C] choices, in which any that is not `wrong` will do."""
    chances = logits.log_softmax(1)
    return {
        f"{name}_loss": -chances.masked_fill(wrong, -torch.inf).logsumexp(1).sum(),
        f"{name}_accuracy": (~wrong.gather(1, chances.argmax(1, keepdim=True))).sum(),
    }


class Objective(ABC):
    """The methods run in the loader's workers, and only the head runs on the device."""

    name: ClassVar[str]
    head: ClassVar[type[nn.Module]]
    """Made from the config. Called with `(hidden, labels, encoding)`, it gives sums by name.

    `NAME_loss` is trained on. It must use all its parameters in every call, on zero rows if need be.
    """
    markers: ClassVar[int] = 0
    """How many marker tokens it inserts."""
    rewrite_share: ClassVar[float] = 0.0
    """The share of the training examples that are offered to `rewrite`. Each is offered to one objective at most."""
    knowledge: ClassVar[tuple[str, ...]] = ()
    """The values of --knowledge that it works with, if not all."""
    summary: ClassVar[str] = ""
    """A few words on a validation's scores, as a format string."""

    def __init__(self, data: PretrainingData) -> None:
        self.data = data

    @classmethod
    def unmet_need(cls, config: DkplmConfig) -> str | None:
        """What a model with this config lacks for this objective, if anything."""
        is_met = not cls.knowledge or config.knowledge in cls.knowledge
        return None if is_met else f"--knowledge {' or '.join(cls.knowledge)}, not {config.knowledge}"

    def rewrite(self, example: Example, random: np.random.Generator) -> None:  # noqa: B027
        """Adds or removes tokens. It comes before every objective's `corrupt`."""

    def corrupt(self, example: Example, random: np.random.Generator) -> None:  # noqa: B027
        """Hides tokens or entities, and moves none."""

    @abstractmethod
    def labels(self, examples: Examples) -> Labels:
        """Its `counts` have the same keys for any examples."""

    def summarise(self, scores: dict[str, float]) -> str | None:
        # A mean over nothing is absent from the scores.
        with suppress(KeyError):
            return self.summary.format_map(scores)
        return None
