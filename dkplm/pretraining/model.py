"""The encoder under the heads of its pre-training objectives (Eq. 12)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from transformers.utils import ModelOutput

from dkplm.batching.batch import Batch
from dkplm.core.errors import DkplmError
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel, DkplmPreTrainedModel
from dkplm.pretraining.objectives import OBJECTIVES
from dkplm.pretraining.objectives.base import Encoding, Labels


@dataclass
class PretrainingOutput(ModelOutput):
    loss: Tensor | None = None
    """The sum of the losses, each a mean over this batch."""
    sums: dict[str, Tensor] | None = None
    """Losses and right answers, not yet divided, so that a caller can take means over several batches."""


class DkplmForPreTraining(DkplmPreTrainedModel):
    """The head of the objective `name` is the module `name_head`."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
        self.dkplm = DkplmModel(config)
        for name in config.objectives or ():
            if name not in OBJECTIVES:
                raise DkplmError(f"The model was pre-trained with an unknown objective, {name!r}. Upgrade dkplm.")
            self.add_module(f"{name}_head", OBJECTIVES[name].head(config))
        self.post_init()

    def forward(self, batch: Batch, labels: dict[str, Labels]) -> PretrainingOutput:
        """`labels` are by the objective's name."""
        labels = {name: one.to(self.device) for name, one in labels.items()}
        encoding = Encoding.of(self.dkplm, batch, torch.cat([one.tokens for one in labels.values()]))
        states = encoding.hidden.split([len(one.tokens) for one in labels.values()])
        sums: dict[str, Tensor] = {}
        means = []
        for (name, one), hidden in zip(labels.items(), states, strict=True):
            sums |= self.get_submodule(f"{name}_head")(hidden, one, encoding)
            means.append(sums[f"{name}_loss"] / max(one.counts[f"{name}_loss"], 1))
        return PretrainingOutput(loss=torch.stack(means).sum(), sums=sums)
