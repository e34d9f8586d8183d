"""Next-sentence prediction, on the pairs that the shards hold for BERT."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dkplm.batching.batch import Array
from dkplm.model.config import DkplmConfig
from dkplm.pretraining.data import Examples
from dkplm.pretraining.objectives.base import Encoding, Labels, Objective
from dkplm.shards.sample import NO_LABEL


@dataclass(kw_only=True)
class NspLabels(Labels):
    is_random: Array
    """For each labelled sequence, 1 if its second segment is from another document."""


class NspHead(nn.Module):
    """The first tokens' states [pairs, hidden] -> their summed loss."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.pooler = nn.Linear(config.hidden_size, config.hidden_size)
        self.classifier = nn.Linear(config.hidden_size, 2)

    def forward(self, hidden: Tensor, labels: NspLabels, encoding: Encoding) -> dict[str, Tensor]:
        logits = self.classifier(torch.tanh(self.pooler(hidden))).float()
        return {"nsp_loss": F.cross_entropy(logits, labels.is_random, reduction="sum")}


class Nsp(Objective):
    name, head = "nsp", NspHead

    @classmethod
    def unmet_need(cls, config: DkplmConfig) -> str | None:
        return None if config.nsp else "a BERT backbone"

    def labels(self, examples: Examples) -> NspLabels:
        stored = np.array([example.sample.nsp for example in examples.items], np.int64)
        pairs = np.flatnonzero(stored != NO_LABEL)
        return NspLabels(tokens=examples.token_starts[pairs], is_random=stored[pairs], counts={"nsp_loss": len(pairs)})
