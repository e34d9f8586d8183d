"""A graph in figures."""

from typing import Any

import numpy as np

from dkplm.graph.store import Graph
from dkplm.graph.vectors import has_vectors, load_vectors


def summarise(graph: Graph) -> dict[str, Any]:
    degrees = np.diff(graph.offsets) - 1
    vectors = load_vectors(graph) if has_vectors(graph) else None
    return {
        "entities": graph.num_entities,
        "relations": graph.num_relations,
        "triples": graph.num_triples,
        "labels": graph.num_labels,
        "aliases": graph.num_aliases,
        "titles": graph.num_titles,
        "degree": {"median": int(np.median(degrees)), "largest": int(degrees.max())},
        "skipped": graph.skipped,
        "fingerprint": graph.fingerprint,
        "vectors": vectors and {"dim": vectors.entity.shape[1], "space": vectors.space},
    }
