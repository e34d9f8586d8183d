"""Ties a model to a graph. Weights depend on the graph's vector space alone."""

import os
from pathlib import Path

from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors, load_vectors
from dkplm.model.config import DkplmConfig
from dkplm.model.vectors import Tables
from dkplm.text.graph_sentences import relation_phrases
from dkplm.text.tokenizer import Tokenizer

NAME_TOKENS = 64
"""The most tokens of a relation's label and aliases that its key holds."""


def remembered_graph(config: DkplmConfig, owner: Path) -> Graph | None:
    """The graph of the run or model in `owner`: where it was, or where it is if the two were moved together."""
    if config.graph is None:
        return None
    was = Path(config.graph["path"])
    others = []
    for place in (was, owner / config.graph["relative_path"], owner.parent / was.name, owner / was.name):
        try:
            graph = Graph(place)
        except DkplmError:
            continue
        if graph.fingerprint == config.graph["fingerprint"]:
            return graph
        others.append(place)
    found = f"{others[0]} is now another graph" if others else f"its graph is no longer at {was}"
    raise DkplmError(f"{owner}: {found}. Name the graph to use with --graph.")


def remember_graph(config: DkplmConfig, graph: Graph, owner: Path) -> None:
    relative = os.path.relpath(graph.path, owner.resolve())
    config.graph = {"path": str(graph.path), "relative_path": relative, "fingerprint": graph.fingerprint}


def adopt_vectors(config: DkplmConfig, graph: Graph, owner: str) -> Vectors:
    """The graph's vectors, if they are in the space that the weights know. New weights take on that space."""
    vectors = load_vectors(graph)
    if config.vector_space not in (None, vectors.space):
        old = config.graph["path"] if config.graph else "OLDGRAPH"
        raise DkplmError(
            f"{graph.path}: its vectors are in another space ({vectors.space}) than {owner} was trained in "
            f"({config.vector_space}). Use that graph, or embed a new one with `dkplm graph embed --from {old}`."
        )
    config.vector_space, config.entity_size = vectors.space, vectors.entity.shape[1]
    return vectors


def tables_of(vectors: Vectors, graph: Graph, tokenizer: Tokenizer) -> Tables:
    texts = [" ".join(relation_phrases(graph, relation)) for relation in range(graph.num_relations)]
    names = [tokens.ids[:NAME_TOKENS] for tokens in tokenizer.encode([f" {text}" for text in texts])]
    return Tables.from_numpy(vectors.entity, vectors.signed_relations(), names)
