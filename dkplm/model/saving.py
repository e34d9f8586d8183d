"""Makes `save_pretrained` and `from_pretrained` carry a model's tokenizer and graph along with its weights."""

import copy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from safetensors.torch import save_file
from transformers import PreTrainedModel
from transformers.utils import CONFIG_NAME

from dkplm.core.atomic import flush, scratch, writing
from dkplm.core.errors import DkplmError
from dkplm.core.leftovers import remove
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors, load_vectors
from dkplm.linker.stored import linking_inputs
from dkplm.model.config import DkplmConfig
from dkplm.model.folder import (
    COPY_AGAIN,
    GRAPH_FOLDER,
    MANIFEST,
    TOKENIZER_FILES,
    WEIGHTS_FILE,
    Resources,
    copy_graph,
    fetch_model,
    write_manifest,
)
from dkplm.model.vectors import VECTORS_FILE, Tables, tables_of
from dkplm.text.tokenizer import Tokenizer


class ModelWithGraph(PreTrainedModel):
    """The encoder holds the resources, so a model with a head and the encoder under it save alike."""

    config: DkplmConfig
    has_auto_dtype = False
    """Whether it was loaded with `dtype="auto"`, as a pipeline loads it. The pipeline then chooses its precision."""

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
        """A failed write leaves the folder as it was. The weights are the last file to appear."""
        if kwargs.get("push_to_hub"):
            raise DkplmError("save_pretrained(push_to_hub=True) would leave out the graph. Call `push_to_hub`.")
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
            self._write_resources(stage, dtype=next(iter(weights.values())).dtype)
            write_manifest(stage)
            self._publish(stage, folder)

    def _write_resources(self, stage: Path, dtype: Any) -> None:
        config, resources = copy.deepcopy(self.config), self.resources
        config.dtype, config.architectures = dtype, [type(self).__name__.removeprefix("FSDP")]
        if resources:
            resources.tokenizer.save(stage)
        if resources and resources.graph and resources.vectors:
            linking = (config.graph or {}).get("linking") or linking_inputs(resources.graph)
            copy_graph(resources.graph, resources.vectors, linking["anchors"], stage / GRAPH_FOLDER)
            # A record with no path stands for this copy, so the config tells nothing of the author's disk.
            config.graph = {"fingerprint": resources.graph.fingerprint, "linking": linking}
            if config.pretraining_graph and config.pretraining_graph["fingerprint"] == resources.graph.fingerprint:
                config.pretraining_graph = {"fingerprint": resources.graph.fingerprint}
        elif config.knowledge != "none":
            encoder: Any = self.base_model
            encoder.require_vectors().save(stage)
        config.save_pretrained(stage)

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

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, token: Any = None, **kwargs: Any) -> Any:
        """transformers' own method leaves out nested folders. `kwargs` are those of `HfApi.upload_folder`."""
        hub = HfApi(token=token)
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            repo_id = hub.create_repo(repo_id, private=private, exist_ok=True).repo_id
            return hub.upload_folder(repo_id=repo_id, folder_path=folder, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        folder = fetch_model(str(pretrained_model_name_or_path), **kwargs)
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model: Any = loaded[0] if isinstance(loaded, tuple) else loaded
        model.has_auto_dtype = kwargs.get("dtype") == "auto"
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
