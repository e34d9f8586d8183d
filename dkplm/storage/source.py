"""What a model is made from: the weights and the graph of a run, an exported model or a plain backbone."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.initialization import no_init_weights

from dkplm.core.errors import DkplmError
from dkplm.core.hub import locate
from dkplm.graph.store import Graph
from dkplm.model.backbones.loading import load_backbone, loading
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.saved.files import WEIGHTS_FILE, fetch_model
from dkplm.storage.model_folder import METRICS_FILE
from dkplm.storage.origin import Origin, adopt_vectors, read_config
from dkplm.storage.run_folder import RunFolder
from dkplm.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

Model = TypeVar("Model", bound=DkplmPreTrainedModel)

COMPONENTS = {
    "the MLM head": "mlm_head.",
    "the NSP head": "nsp_head.",
    "the heads of the knowledge objectives": "_head.",
    "the summary": ".sgnn.summary.",
    "the S-GNN": ".sgnn.",
    "the entity stream": ".entity_",
    "the markers": ".marker.",
    "the task head": "classifier.",
}


@dataclass(kw_only=True)
class ModelSource(Origin):
    config: DkplmConfig
    weights: dict[str, Tensor] | None
    """None for a run that is resuming, as the loop restores them."""

    @classmethod
    def load(cls, name: str, **options: Any) -> Self:
        """`options` are those of `HubOptions`."""
        place, hub = locate(name, **options)
        name = name if hub else place
        run = RunFolder(Path(name))
        if run.is_unfinished():
            run.read()
            if run.checkpoints.steps() and (run.path / METRICS_FILE).exists():
                raise DkplmError(
                    f"{name}: was stopped before it wrote its best epoch, which its scores are for. "
                    "Run the same `dkplm finetune` command again to finish it."
                )
            if (step := run.checkpoints.newest_good()) is None:
                raise DkplmError(f"{name}: this run has saved no checkpoint yet. Let it train further.")
            logger.info("Reading the weights of %s.", run.checkpoints.path(step))
            return cls.of_folder(run.path, weights=run.checkpoints.state(step).weights())
        with loading(name):
            settings, _ = PreTrainedConfig.get_config_dict(place, **hub)
            if settings.get("model_type") != DkplmConfig.model_type:
                (config, weights), tokenizer = load_backbone(name, **hub), Tokenizer.load(name, **hub)
                return cls(name=name, folder=Path(name), config=config, tokenizer=tokenizer, weights=weights)
            folder = fetch_model(name, needs_weights=True, **hub)
            weights = load_file(folder / WEIGHTS_FILE)
        if "embeddings.word.weight" in weights:
            # Saved from a DkplmModel, whose own weights have no prefix.
            weights = {key if "_head." in key else f"dkplm.{key}": tensor for key, tensor in weights.items()}
        return cls.of_folder(folder, name, weights)

    @classmethod
    def load_trained(cls, name: str, **hub: Any) -> Self:
        source = cls.load(name, **hub)
        if source.config.knowledge != "none" and source.config.vector_space is None:
            raise DkplmError(f"{name}: is a plain backbone. Name the output of `dkplm pretrain` or `finetune`.")
        return source

    @classmethod
    def of_folder(cls, folder: Path, name: str | None = None, weights: dict[str, Tensor] | None = None) -> Self:
        config, tokenizer = read_config(folder, DkplmConfig), Tokenizer.load(folder)
        return cls(name=name or str(folder), folder=folder, config=config, tokenizer=tokenizer, weights=weights)

    def build(self, kind: type[Model], config: DkplmConfig, graph: Graph | None = None) -> Model:
        """A new model, with the tokenizer, the graph and its vectors attached."""
        vectors = adopt_vectors(config, graph, self.name) if graph else None
        model = self._with_weights(kind, config)
        model.attach(self.tokenizer, graph, vectors)
        return model

    def _with_weights(self, kind: type[Model], config: DkplmConfig) -> Model:
        """It has the source's weights wherever name and shape match. The others start at random."""
        if self.weights is None:
            return kind(config)
        # Random initialisation takes most of the time, so it is left out unless a weight turns out to be new.
        with torch.random.fork_rng(devices=[]), no_init_weights():
            model = kind(config)
        shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
        fitting = {name: tensor for name, tensor in self.weights.items() if shapes.get(name) == tensor.shape}
        if len(fitting) == len(shapes):
            model.load_state_dict({name: tensor.float() for name, tensor in fitting.items()}, assign=True)
            return model
        model = kind(config)
        model.load_state_dict(fitting, strict=False)
        new = {
            name: next((component for component, mark in COMPONENTS.items() if mark in name), None)
            for name in shapes.keys() - fitting
        }
        if lost := sorted(name for name, component in new.items() if component is None):
            raise DkplmError(f"{self.name}: has no {lost[0]} of the shape that its config gives. Copy it again.")
        config.trained_pooler &= "nsp_head.pooler.weight" not in new
        components = ", ".join(component for component in COMPONENTS if component in new.values())
        logger.info("%s lacks weights for these, so they are newly initialised: %s.", self.name, components)
        return model
