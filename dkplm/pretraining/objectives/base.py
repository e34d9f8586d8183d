"""What every objective provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from torch import Tensor, nn
from transformers.activations import ACT2FN

from dkplm.model.backbones import family_named
from dkplm.model.config import DkplmConfig
from dkplm.model.pretraining import Labels
from dkplm.pretraining.data import PretrainingData
from dkplm.pretraining.example import Example, Examples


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

    def __init__(self, data: PretrainingData) -> None:
        self.data = data

    @classmethod
    def unmet_need(cls, config: DkplmConfig) -> str | None:
        """What a model with this config lacks for this objective, if anything."""
        return None

    def rewrite(self, example: Example, random: np.random.Generator) -> None:  # noqa: B027
        """Adds or removes tokens. It comes before every objective's `corrupt`."""

    def corrupt(self, example: Example, random: np.random.Generator) -> None:  # noqa: B027
        """Hides tokens or entities, and moves none."""

    @abstractmethod
    def labels(self, examples: Examples) -> Labels:
        """Its `counts` have the same keys for any examples."""

    @abstractmethod
    def summarise(self, scores: dict[str, float]) -> str | None:
        """A few words on a validation's scores. A mean over nothing is absent from them."""


class Transform(nn.Module):
    """LayerNorm(gelu(W x + b)). [rows, hidden] -> [rows, hidden]."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.activation = ACT2FN[family_named(config.family).head_activation(config)]
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.norm(self.activation(self.dense(hidden)))
