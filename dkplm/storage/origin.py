"""All that a model is made from but its weights: its config and tokenizer, its graph, and the vectors that it knows.

A saved model holds a copy of its graph. A run, and a model of format version 1, only records where the graph was.
"""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors.numpy import load_file

from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.fingerprint import fingerprint
from dkplm.data.files import read_json
from dkplm.graph import signed, store
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors, find_vectors, load_vectors
from dkplm.linker.stored import linking_inputs
from dkplm.saved.files import COPY_AGAIN, GRAPH_FOLDER, VECTORS_FILE, fetch_model, noted_place, opening
from dkplm.saved.settings import Settings
from dkplm.storage.run_folder import RunFolder
from dkplm.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

Config = TypeVar("Config", bound=Settings)

LINKING_CHANGES = {
    "anchors": "the graph's learnt anchors",
    "profile": "the linker's profile",
    "language": "the linker's language",
    "linker_version": "the version of dkplm's linker",
    "wordfreq": "the version of the wordfreq package",
}
"""The inputs of linking that a user may change without meaning to, and how a warning names them."""


def local_folder(name: str) -> Path:
    """Where the files of a run, or of a model that may be on the hub, are."""
    with opening(name):
        return Path(name) if RunFolder(Path(name)).is_unfinished() else fetch_model(name)


def read_config(folder: Path, kind: type[Config]) -> Config:
    """A model's or a run's config. A saved model gives no path for a graph, so that is filled in."""
    with opening(str(folder)):
        config = kind.read(folder)
    own = (config.graph or {}).get("fingerprint")
    for record in config.graph_records():
        noted = record["fingerprint"] != own and noted_place(record["fingerprint"])
        record.setdefault("path", noted or str(folder.resolve() / GRAPH_FOLDER))
        record.setdefault("relative_path", GRAPH_FOLDER)
    return config


def _find_graph(record: dict[str, Any], owner: Path) -> Graph:
    """A graph of the model or run in `owner`: where it was, or where it is if the two were moved together."""
    was = Path(record["path"])
    found = f"its graph is no longer at {was}"
    for place in (was, owner / record["relative_path"], owner.parent / was.name, owner / was.name):
        if (place / store.FORMAT.file).is_file():
            try:
                graph = Graph(place)
            except DkplmError as error:
                found = f"its graph cannot be opened ({error})"
                continue
            if graph.fingerprint == record["fingerprint"]:
                return graph
            found = f"{place} is now another graph"
    raise DkplmError(f"{owner}: {found}. Name the graph to use with --graph.")


def recorded_graph(record: dict[str, Any] | None, owner: Path) -> Graph | None:
    """The graph that a record in the form of `config.graph` names, if it can still be found."""
    with suppress(DkplmError):
        return _find_graph(record, owner) if record else None
    return None


def graph_record(graph: Graph, owner: Path) -> dict[str, Any]:
    relative = os.path.relpath(graph.path, owner.resolve())
    return {"path": str(graph.path), "relative_path": relative, "fingerprint": graph.fingerprint}


def remember_graph(config: Settings, graph: Graph, owner: Path) -> None:
    """Records, for the run in `owner`, where its graph is and how that graph links."""
    config.graph = graph_record(graph, owner) | {"linking": linking_inputs(graph)}


def _is_in_space(graph: Graph, space: str) -> bool:
    with suppress(DkplmError):
        return load_vectors(graph).space == space
    return False


def _version_1_vectors(owner: Path, graph: Graph) -> Vectors | None:
    """The vectors that a model of format version 1 holds, if they are for this graph's entities."""
    if not (owner / VECTORS_FILE).is_file():
        return None
    config = read_json(owner / "config.json")
    if config["graph"]["fingerprint"] != graph.fingerprint:
        return None
    with opening(str(owner)):
        tables = load_file(owner / VECTORS_FILE)
    entity, relation = tables["entity"], tables["relation"][signed.incoming(np.arange(graph.num_relations))]
    values, run = fingerprint(entity, relation), RunFolder(owner)
    if run.exists() and run.read()["identity"]["set of vectors"] != values:
        raise DkplmError(f"{owner / VECTORS_FILE}: is damaged, as it no longer matches its fingerprint. {COPY_AGAIN}")
    return Vectors(entity=entity, relation=relation, space=config["vector_space"], fingerprint=values)


def adopt_vectors(config: Settings, graph: Graph, owner: str) -> Vectors:
    """The graph's vectors in the space that the weights of `owner` know. New weights take on the graph's space.

    A run gets the very vectors that it began with, if the graph has or once had them.
    """
    run = RunFolder(Path(owner))
    vectors = (
        (find_vectors(graph, fingerprint=run.read()["identity"].get("set of vectors")) if run.exists() else None)
        or find_vectors(graph, space=config.vector_space)
        or _version_1_vectors(run.path, graph)
        or load_vectors(graph)
    )
    if config.vector_space not in (None, vectors.space):
        holder = "OLD, where OLD is a graph or a model that has the earlier vectors" if run.is_unfinished() else owner
        raise DkplmError(
            f"{graph.path}: its vectors are in another space ({vectors.space}) than {owner} was trained in "
            f"({config.vector_space}). Put it in that space with: dkplm graph embed {graph.path} --replace --from "
            f"{holder}"
        )
    config.vector_space, config.entity_size = vectors.space, vectors.entity.shape[1]
    return vectors


def graph_and_vectors(name: StrPath) -> tuple[Graph, Vectors]:
    """The graph and the vectors that a model or a run was trained with. Its weights are not loaded."""
    folder = local_folder(str(name))
    config = read_config(folder, Settings)
    if config.knowledge == "none" or config.graph is None:
        raise DkplmError(f"{name}: was trained without a graph, so it has no vectors. Name a model that has.")
    graph = _find_graph(config.graph, folder)
    return graph, adopt_vectors(config, graph, str(name))


@dataclass(kw_only=True)
class Origin:
    name: str
    folder: Path
    """Where its files are. For a hub id, that is in the hub's cache."""
    config: Settings
    tokenizer: Tokenizer

    def choose_graph(self, named: StrPath | None) -> Graph | None:
        """The graph that the user named, or else the source's own.

        The source's own also stands in for the same graph with other vectors, as `graph embed --replace` leaves it.
        """
        if named is None:
            return _find_graph(self.config.graph, self.folder) if self.config.graph else None
        graph, space = Graph(named), self.config.vector_space
        if space and not _is_in_space(graph, space):
            trained = self._own_twin(graph)
            if trained and _is_in_space(trained, space):
                logger.info("%s lacks the vectors that %s knows, so %s is used.", named, self.name, trained.path)
                return trained
        return graph

    def graph_for_prediction(self, named: StrPath | None) -> Graph | None:
        """As `choose_graph`, but never one that lacks the anchors that the model linked with in training."""
        if self.config.knowledge == "none" or (graph := self.choose_graph(named)) is None:
            return None
        if named is None and not (self.config.graph or {}).get("linking"):
            return graph
        then, now = self._linking_in_training(), linking_inputs(graph)
        differs = named and then and (set(then["anchors"]) - set(now["anchors"]) or then["profile"] != now["profile"])
        if differs and (own := self._own_twin(graph)):
            logger.info("%s would link otherwise than %s did in training, so %s is used.", named, self.name, own.path)
            graph, now = own, linking_inputs(own)
        if self.config.task and set(then.get("anchors", ())) - set(now["anchors"]):
            raise DkplmError(
                f"{graph.path}: lacks the learnt anchors that {self.name} linked with in training. Carry them over "
                f"with `dkplm graph embed {graph.path} --replace --from {self.name}`, or leave out --graph."
            )
        if changed := [words for key, words in LINKING_CHANGES.items() if key in then and then[key] != now[key]]:
            logger.warning(
                "Links may differ from those that %s was trained with. Changed: %s.", self.name, ", ".join(changed)
            )
        return graph

    def _own_twin(self, graph: Graph) -> Graph | None:
        """The graph that the source was trained with, if it lies elsewhere and has this one's edges and names."""
        own = recorded_graph(self.config.graph, self.folder)
        if own is None or own.path == graph.path or own.fingerprint != graph.fingerprint:
            return None
        return own if linking_inputs(own)["names"] == linking_inputs(graph)["names"] else None

    def _linking_in_training(self) -> dict[str, Any]:
        """Format version 1 did not record this, so the best evidence is the graph that it remembers."""
        if recorded := (self.config.graph or {}).get("linking"):
            return recorded
        return linking_inputs(trained) if (trained := recorded_graph(self.config.graph, self.folder)) else {}
