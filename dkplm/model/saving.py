"""Saves and opens a model's folder: its weights, tokenizer and graph, and a manifest with every file's checksum."""

import logging
import shutil
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from transformers import PreTrainedModel
from transformers.utils import CONFIG_NAME

from dkplm.core.atomic import flush, remove, scratch, writing
from dkplm.core.errors import DkplmError
from dkplm.core.hub import take_hub_options
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors, load_vectors
from dkplm.linker.stored import linking_to_save
from dkplm.model.backbones.loading import public_name
from dkplm.model.config import DkplmConfig
from dkplm.model.pushing import PUSH_OPTIONS, push
from dkplm.model.vectors import Tables, tables_of
from dkplm.saved.files import (
    COPY_AGAIN,
    GRAPH_FOLDER,
    MANIFEST,
    TOKENIZER_FILES,
    VECTORS_FILE,
    WEIGHTS_FILE,
    copy_graph,
    fetch_model,
    remove_paths,
    write_manifest,
)
from dkplm.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resources:
    """What a model needs beside its weights in order to read text. A model without knowledge has only a tokenizer."""

    tokenizer: Tokenizer
    graph: Graph | None = None
    vectors: Vectors | None = None


class ModelWithGraph(PreTrainedModel):
    """The encoder holds the resources, so a model with a head and the encoder under it save alike."""

    config: DkplmConfig
    has_auto_dtype = False
    """Whether it was loaded with `dtype="auto"`, as a pipeline loads it. The pipeline then chooses its precision."""
    loaded_from: Path | None = None
    push_learnt_names = False
    """Whether a push, also one of Trainer's, carries the names that `link --learn` learnt."""

    @property
    def resources(self) -> Resources | None:
        return getattr(self.base_model, "_resources", None)

    def attach(self, tokenizer: Tokenizer, graph: Graph | None, vectors: Vectors | None) -> None:
        """Gives the model what it reads text with, and what it saves beside its weights."""
        if graph and vectors:
            self.set_vectors(tables_of(vectors, graph, tokenizer))
        encoder: Any = self.base_model
        encoder._resources = Resources(tokenizer, graph, vectors)

    def set_vectors(self, tables: Tables) -> None:
        """Gives the model vectors alone, which is enough for batches that are already collated."""
        if tables.entity.shape[1] != self.config.entity_size:
            raise DkplmError(f"The vectors have width {tables.entity.shape[1]}, not {self.config.entity_size}.")
        encoder: Any = self.base_model
        encoder.vectors, encoder.placed_vectors, encoder._resources = tables, None, None

    def save_pretrained(self, save_directory: Any, is_main_process: bool = True, **kwargs: Any) -> None:  # type: ignore[override]
        """A failed write leaves the folder as it was. The weights are the last file to appear.

        With `learnt_names=False`, the graph's copy lacks what `link --learn` learnt. `keep_paths` is for a folder
        that stays where its other graphs are. With `push_to_hub`, the options of that method apply.
        """
        if not is_main_process:
            return
        folder = Path(save_directory)
        if (folder / GRAPH_FOLDER).exists() and not (folder / MANIFEST.file).exists():
            raise DkplmError(f"{folder / GRAPH_FOLDER}: exists, and is not a model's. Save to another folder.")
        with writing(folder), scratch(folder / "model") as stage:
            # transformers' own method would import DeepSpeed, only to see whether it wraps the model.
            weights = kwargs.get("state_dict") or self.state_dict()
            weights = {name: tensor.contiguous() for name, tensor in weights.items()}
            stage.mkdir()
            save_file(weights, stage / WEIGHTS_FILE, {"format": "pt"})
            config = self._write_resources(stage, kwargs.get("learnt_names", True))
            if config.objectives and not config.task:
                # `dkplm.load` would give a random head to an objective whose own was not loaded.
                held = {name for name, _ in self.named_children()}
                config.objectives = [name for name in config.objectives if f"{name}_head" in held]
            config.dtype, config.backbone = next(iter(weights.values())).dtype, public_name(config.backbone)
            # A model that holds only vectors finds its graph by the path.
            if not (kwargs.get("keep_paths") or (stage / VECTORS_FILE).exists()):
                remove_paths(config)
            config.save_pretrained(stage)
            write_manifest(stage)
            self._publish(stage, folder)
        if kwargs.get("push_to_hub"):
            pushing = {name: value for name, value in kwargs.items() if name in PUSH_OPTIONS}
            self.push_to_hub(kwargs.get("repo_id") or folder.resolve().name, state_dict=weights, **pushing)

    def _write_resources(self, stage: Path, learnt_names: bool) -> DkplmConfig:
        """Gives the config that describes them."""
        config, resources = deepcopy(self.config), self.resources
        config.architectures = [type(self).__name__.removeprefix("FSDP")]
        if resources:
            resources.tokenizer.save(stage)
        if resources and resources.graph and resources.vectors:
            linking = linking_to_save(resources.graph, (config.graph or {}).get("linking"))
            if linking["anchors"] and not learnt_names:
                linking["anchors"] = []
                logger.warning(
                    "The names that `link --learn` learnt are left out, as their corpus may be private, so links may "
                    "differ from training's. --learnt-names, or learnt_names=True, keeps them."
                )
            copy_graph(resources.graph, resources.vectors, linking["anchors"], stage / GRAPH_FOLDER)
            # A record with no path stands for this copy.
            config.graph = {"fingerprint": resources.graph.fingerprint, "linking": linking}
            if config.pretraining_graph and config.pretraining_graph["fingerprint"] == resources.graph.fingerprint:
                config.pretraining_graph = {"fingerprint": resources.graph.fingerprint}
        elif config.knowledge != "none":
            encoder: Any = self.base_model
            encoder.require_vectors().save(stage)
        return config

    def _publish(self, stage: Path, folder: Path) -> None:
        for path in stage.rglob("*"):
            if path.suffix == ".safetensors":
                # safetensors makes files that only their owner can read, whatever the umask allows.
                shutil.copymode(stage / CONFIG_NAME, path)
            flush(path)
        graph = self.resources and self.resources.graph
        # The manifest marks the graph's folder as a model's, and the config says that the graph is there.
        order = {MANIFEST.file: 0, CONFIG_NAME: 2, WEIGHTS_FILE: 3}
        for path in sorted(stage.iterdir(), key=lambda path: order.get(path.name, 1)):
            target = folder / path.name
            if graph and graph.path == target.resolve():
                continue
            if target.is_dir():
                remove(target)
            path.replace(target)
        flush(folder)

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """It takes transformers' options, and `learnt_names`."""
        return push(self, repo_id, **options)

    @classmethod
    def _options_for(cls, folder: Path, weights: Collection[str]) -> dict[str, Any]:
        """The defaults of `from_pretrained` for a model with these weights."""
        return {}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        name = str(pretrained_model_name_or_path)
        folder = fetch_model(name, needs_weights=True, **take_hub_options(kwargs))
        with safe_open(folder / WEIGHTS_FILE, "pt") as weights:
            loaded = super().from_pretrained(folder, *args, **cls._options_for(folder, weights.keys()) | kwargs)
        model: Any = loaded[0] if isinstance(loaded, tuple) else loaded
        model.has_auto_dtype, model.loaded_from = kwargs.get("dtype") == "auto", folder
        model.name_or_path = model.config.name_or_path = name
        if model.config.knowledge == "none":
            if (folder / TOKENIZER_FILES[0]).exists():
                model.attach(Tokenizer.load(folder), None, None)
        elif (folder / GRAPH_FOLDER).exists() and (folder / MANIFEST.file).exists():
            graph = Graph(folder / GRAPH_FOLDER)
            model.attach(Tokenizer.load(folder), graph, load_vectors(graph))
        elif (folder / VECTORS_FILE).exists():
            model.set_vectors(Tables.load(str(folder / VECTORS_FILE)))
        else:
            raise DkplmError(f"{folder / VECTORS_FILE}: is missing. {COPY_AGAIN}")
        return loaded
