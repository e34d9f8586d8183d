"""The encoder under the heads of its pre-training objectives (Eq. 12)."""

from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import Self

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from dkplm.core.errors import DkplmError
from dkplm.model.batch import Batch, Tensors
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel, DkplmOutput, DkplmPreTrainedModel
from dkplm.model.sgnn import RelationScores
from dkplm.model.vectors import Tables

OBJECTIVES = "dkplm.pretraining.objectives:OBJECTIVES"
"""The objectives are plug-ins, found by name when a model is made. Each brings its own head."""


@dataclass(kw_only=True)
class Labels(Tensors):
    """One objective's targets for one batch."""

    tokens: Tensor
    """The tokens, among the batch's, whose last states the head reads."""
    counts: dict[str, float]
    """The denominator of each sum that the head gives."""
    baselines: dict[str, float] = field(default_factory=dict)
    """Further sums, which need no model. Each with a denominator in `counts` is reported as a mean."""


@dataclass
class Encoding:
    """What a head may read of the encoder, besides its tokens' states."""

    encoder: DkplmModel
    output: DkplmOutput

    @classmethod
    def of(cls, encoder: DkplmModel, batch: Batch, tokens: Tensor) -> Self:
        """Its `hidden` holds the last states of these tokens."""
        return cls(encoder, encoder(batch, rows=tokens))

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
        made = self.output.relation_keys
        return self.encoder.relation_keys(self.hidden) if made is None else made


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
        known = resolve_name(OBJECTIVES)
        for name in config.objectives or ():
            if name not in known:
                raise DkplmError(f"The model was pre-trained with an unknown objective, {name!r}. Upgrade dkplm.")
            self.add_module(f"{name}_head", known[name].head(config))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if hasattr(module, "init_own_weights"):
            module.init_own_weights()  # type: ignore[operator]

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
