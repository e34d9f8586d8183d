"""Decides whether a graph that the user names can stand in for the one that a model was trained with."""

import logging
from typing import Any

from dkplm.core.errors import DkplmError, StrPath
from dkplm.graph.store import Graph
from dkplm.linker.stored import linking_inputs
from dkplm.storage.graph_link import recorded_graph, remembered_graph, vectors_in_space
from dkplm.storage.source import ModelSource

logger = logging.getLogger(__name__)

LINKING_CHANGES = {
    "anchors": "the graph's learnt anchors",
    "profile": "the linker's profile",
    "language": "the linker's language",
    "linker_version": "the version of dkplm's linker",
    "wordfreq": "the version of the wordfreq package",
}
"""The inputs of linking that a user may change without meaning to, and how a warning names them."""


def _own_twin(source: ModelSource, graph: Graph) -> Graph | None:
    """The graph that the source was trained with, if it lies elsewhere and has this one's edges and names."""
    own = recorded_graph(source.config.graph, source.folder)
    if own is None or own.path == graph.path or own.fingerprint != graph.fingerprint:
        return None
    return own if linking_inputs(own)["names"] == linking_inputs(graph)["names"] else None


def choose_graph(source: ModelSource, named: StrPath | None) -> Graph | None:
    """The graph that the user named, or else the source's own.

    The source's own also stands in for the same graph with other vectors, as `graph embed --replace` leaves it.
    """
    if named is None:
        return remembered_graph(source.config, source.folder)
    graph, space = Graph(named), source.config.vector_space
    if space and not vectors_in_space(graph, space):
        trained = _own_twin(source, graph)
        if trained and vectors_in_space(trained, space):
            logger.info("%s lacks the vectors that %s knows, so %s is used.", named, source.name, trained.path)
            return trained
    return graph


def _linking_in_training(source: ModelSource) -> dict[str, Any]:
    """Format version 1 did not record this, so the best evidence is the graph that it remembers."""
    if recorded := (source.config.graph or {}).get("linking"):
        return recorded
    return linking_inputs(trained) if (trained := recorded_graph(source.config.graph, source.folder)) else {}


def graph_for_prediction(source: ModelSource, named: StrPath | None) -> Graph | None:
    """As `choose_graph`, but never one that lacks the anchors that the model linked with in training."""
    if source.config.knowledge == "none" or (graph := choose_graph(source, named)) is None:
        return None
    if named is None and not (source.config.graph or {}).get("linking"):
        return graph
    then, now = _linking_in_training(source), linking_inputs(graph)
    differs = named and then and (set(then["anchors"]) - set(now["anchors"]) or then["profile"] != now["profile"])
    if differs and (own := _own_twin(source, graph)):
        logger.info("%s would link otherwise than %s did in training, so %s is used.", named, source.name, own.path)
        graph, now = own, linking_inputs(own)
    if source.config.task and set(then.get("anchors", ())) - set(now["anchors"]):
        raise DkplmError(
            f"{graph.path}: lacks the learnt anchors that {source.name} linked with in training. Carry them over with "
            f"`dkplm graph embed {graph.path} --replace --from {source.name}`, or leave out --graph."
        )
    if changed := [words for key, words in LINKING_CHANGES.items() if key in then and then[key] != now[key]]:
        logger.warning(
            "Links may differ from those that %s was trained with. Changed: %s.", source.name, ", ".join(changed)
        )
    return graph
