"""Figure 2: the text encoder, the S-GNN and the aggregators in one model."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import initialization as init
from transformers.utils import ModelOutput

from dkplm.batching.batch import Batch, Rows
from dkplm.core.errors import DkplmError
from dkplm.data.files import read_json
from dkplm.model.backbones import family_named
from dkplm.model.config import DkplmConfig
from dkplm.model.preset import PresetLinear
from dkplm.model.saving import ModelWithGraph
from dkplm.model.scorers import relation_keys
from dkplm.model.sgnn import RelationScores, Sgnn
from dkplm.model.sublayers import select
from dkplm.model.text_encoder import TextLayer
from dkplm.model.vectors import Tables
from dkplm.saved.files import CONFIG_FILE
from dkplm_kernels import constant, put_rows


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
        if hasattr(module, "init_own_weights"):
            module.init_own_weights()  # type: ignore[operator]

    @property
    def encoder(self) -> "DkplmModel":
        """The model under the head."""
        return cast("DkplmModel", self.base_model)


@dataclass
class DkplmOutput(ModelOutput):
    last_hidden_state: Tensor | None = None
    """[T, hidden], the sequences end to end, or only the `rows` that were asked for."""
    entity_hidden_state: Tensor | None = None
    """[M, entity], as the last aggregator fused them."""
    relation_scores: tuple[RelationScores, ...] | None = None
    """For each S-GNN layer, lowest first."""
    relation_keys: Tensor | None = None
    """[steps, key], where the scorer or the summary has read them."""


class DkplmModel(DkplmPreTrainedModel):
    def __init__(self, config: DkplmConfig, add_pooling_layer: bool = False) -> None:
        super().__init__(config)
        depth, family = config.num_hidden_layers, family_named(config.family)
        self.text_layers = depth if config.knowledge == "none" else config.text_layers
        self.embeddings = family.embeddings(config)
        self.sgnn = None if config.knowledge == "none" else Sgnn(config)
        self.layers = nn.ModuleList(
            (family.layer if index < self.text_layers else family.aggregator)(config, index) for index in range(depth)
        )
        self.final_norm = family.final_norm(config)
        self.nsp_head = None
        if add_pooling_layer:
            # BERT's pooler, under the name that pre-training gives it.
            self.nsp_head = nn.ModuleDict({"pooler": nn.Linear(config.hidden_size, config.hidden_size)})
            config.trained_pooler = True
        self.gradient_checkpointing, self.changes_of_mode = False, 0
        self.vectors: Tables | None = None
        self.placed_vectors: Tables | None = None
        self.post_init()

    @classmethod
    def _options_for(cls, folder: Path, weights: Collection[str]) -> dict[str, Any]:
        trained = read_json(folder / CONFIG_FILE).get("trained_pooler", True)
        return {"add_pooling_layer": trained and "nsp_head.pooler.weight" in weights}

    def get_input_embeddings(self) -> nn.Module:
        return self.embeddings.word

    def train(self, mode: bool = True) -> Self:
        """Refuses adapters such as PEFT's, which wrap a module. The fused layers would read past them in silence."""
        if any(hasattr(module, "base_layer") for module in self.layers.modules()):
            raise DkplmError(
                "The layers read their weights directly, so an adapter on one of their modules would never run. "
                "Merge the adapter into the weights, or fine-tune the model itself."
            )
        self.changes_of_mode += 1
        return super().train(mode)

    def train_in_fp8(self) -> None:
        for layer in self.layers:
            cast("TextLayer", layer).trains_in_fp8 = True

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
        return constant(relation_keys, self.embeddings.word.weight, self.tables_like(hidden))

    def _run(self, layer: nn.Module, *inputs: Any) -> Any:
        if self.gradient_checkpointing and self.training:
            # The reentrant form is the one that lets ZeRO-3 gather a layer's weights again.
            return checkpoint(layer, *inputs, use_reentrant=True)
        return layer(*inputs)

    def forward(self, batch: Batch, rows: Tensor | None = None, *, scores_only: bool = False) -> DkplmOutput:
        """`rows` names the tokens whose last states are wanted, in any order. The last layer skips the others."""
        batch = batch.to(self.device)
        wanted = None if rows is None else Rows(index=rows.to(self.device, non_blocking=True))
        tokens, entities, scores, keys = self.embeddings(batch), None, None, None
        if self.config.has_named_scorer or self.config.has_summaries:
            keys = self.relation_keys(tokens)
        if self.sgnn is not None and self.sgnn.summary is not None:
            tokens = self.sgnn.summary(tokens, batch, keys)
        last, first_dropping = len(self.layers) - 1, self.config.first_dropping_layer
        for index, layer in enumerate(self.layers):
            if batch.states is not None:
                batch.states.append(tokens)
            if index == self.text_layers and self.sgnn is not None:
                # Where layers normalise their inputs, a few tokens' outputs are thousands of times as large as others.
                text = tokens if self.final_norm is None else F.layer_norm(tokens, tokens.shape[1:])
                entities, scores, text = self.sgnn(text, batch, self.tables_like(text), keys)
                if batch.scores is not None:
                    batch.scores += scores
                if scores_only:
                    return DkplmOutput(relation_scores=scores)
                tokens = text if self.final_norm is None else tokens
            kept = batch.kept if index >= first_dropping else None
            computed = kept or (wanted if index == last and batch.states is None else None)
            if entities is None:
                output = self._run(layer, tokens, batch, computed)
            else:
                output, entities = self._run(layer, tokens, entities, batch, computed)
            # A dropped token keeps its last state.
            tokens = output if kept is None else put_rows(tokens, kept.index, output)
        if batch.states is not None:
            batch.states.append(tokens if self.final_norm is None else self.final_norm(tokens))
        if batch.kept is not None or batch.states is not None:
            tokens = select(tokens, wanted)
        return DkplmOutput(
            last_hidden_state=tokens if self.final_norm is None else self.final_norm(tokens),
            entity_hidden_state=entities,
            relation_scores=scores,
            relation_keys=keys,
        )
