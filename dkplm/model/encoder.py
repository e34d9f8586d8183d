"""Figure 2: the text encoder, the S-GNN and the aggregators in one model."""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import initialization as init
from transformers.utils import ModelOutput

from dkplm.core.errors import DkplmError
from dkplm.model.aggregator import Aggregator
from dkplm.model.batch import Batch
from dkplm.model.config import DkplmConfig
from dkplm.model.preset import PresetLinear
from dkplm.model.saving import ModelWithGraph
from dkplm.model.scorers import relation_keys
from dkplm.model.sgnn import RelationScores, Sgnn
from dkplm.model.text_encoder import InputEmbeddings, TextLayer
from dkplm.model.vectors import Tables


class DkplmPreTrainedModel(ModelWithGraph):
    """The base of every model class. It initialises new weights."""

    config: DkplmConfig
    base_model_prefix = "dkplm"
    main_input_name = "batch"
    supports_gradient_checkpointing = True

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, PresetLinear):
            init.copy_(module.weight, module.first_weight())
        else:
            super()._init_weights(module)

    @property
    def encoder(self) -> "DkplmModel":
        """The model under the head."""
        return cast("DkplmModel", self.base_model)


@dataclass
class DkplmOutput(ModelOutput):
    last_hidden_state: Tensor | None = None
    """[T, hidden], the sequences end to end."""
    entity_hidden_state: Tensor | None = None
    """[M, entity], as the last aggregator fused them."""
    relation_scores: tuple[RelationScores, ...] | None = None
    """For each S-GNN layer, lowest first."""
    relation_keys: Tensor | None = None
    """[signed relations, key], where the scorer has read them."""


class DkplmModel(DkplmPreTrainedModel):
    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
        depth = config.num_hidden_layers
        self.text_layers = depth if config.knowledge == "none" else config.text_layers
        self.embeddings = InputEmbeddings(config)
        self.sgnn = None if config.knowledge == "none" else Sgnn(config)
        self.layers = nn.ModuleList(
            TextLayer(config) if i < self.text_layers else Aggregator(config, last=i == depth - 1) for i in range(depth)
        )
        self.gradient_checkpointing = False
        self.vectors: Tables | None = None
        self.placed_vectors: Tables | None = None
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.embeddings.word

    def require_vectors(self) -> Tables:
        if self.vectors is None:
            raise DkplmError("The model has no entity vectors. Give it its graph's with `set_vectors`.")
        return self.vectors

    def tables_like(self, hidden: Tensor) -> Tables:
        """The vectors on the device and in the precision of `hidden`. They are moved once.

        On a CPU they stay as they are, so that processes share the pages of the graph's file.
        """
        if hidden.device.type == "cpu":
            return self.require_vectors()
        placed = self.placed_vectors
        if placed is None or (placed.entity.device, placed.entity.dtype) != (hidden.device, hidden.dtype):
            placed = self.placed_vectors = self.require_vectors().like(hidden)
        return placed

    def relation_keys(self, hidden: Tensor) -> Tensor:
        return relation_keys(self.embeddings.word.weight, self.tables_like(hidden))

    def _run(self, layer: nn.Module, *inputs: Any) -> Any:
        if self.gradient_checkpointing and self.training:
            # The reentrant form is the one that lets ZeRO-3 gather a layer's weights again.
            return checkpoint(layer, *inputs, use_reentrant=True)
        return layer(*inputs)

    def forward(self, batch: Batch) -> DkplmOutput:
        batch = batch.to(self.device)
        layers = list(self.layers)
        tokens = self.embeddings(batch)
        for layer in layers[: self.text_layers]:
            tokens = self._run(layer, tokens, batch)
        if self.sgnn is None:
            return DkplmOutput(last_hidden_state=tokens)
        keys = self.relation_keys(tokens) if self.config.has_named_scorer else None
        entities, scores = self.sgnn(tokens, batch, self.tables_like(tokens), keys)
        for layer in layers[self.text_layers :]:
            tokens, entities = self._run(layer, tokens, entities, batch)
        return DkplmOutput(
            last_hidden_state=tokens, entity_hidden_state=entities, relation_scores=scores, relation_keys=keys
        )
