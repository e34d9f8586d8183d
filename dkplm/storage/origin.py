"""All that a model is made from but its weights, and which graph goes with it."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dkplm.core.errors import DkplmError, StrPath
from dkplm.graph.store import Graph
from dkplm.linker.stored import linking_inputs
from dkplm.saved.settings import Settings
from dkplm.storage.graph_link import recorded_graph, remembered_graph, vectors_in_space
from dkplm.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

LINKING_CHANGES = {
    "anchors": "the graph's learnt anchors",
    "profile": "the linker's profile",
    "language": "the linker's language",
    "linker_version": "the version of dkplm's linker",
    "wordfreq": "the version of the wordfreq package",
}
"""The inputs of linking that a user may change without meaning to, and how a warning names them."""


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
            return remembered_graph(self.config, self.folder)
        graph, space = Graph(named), self.config.vector_space
        if space and not vectors_in_space(graph, space):
            trained = self._own_twin(graph)
            if trained and vectors_in_space(trained, space):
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
