"""Marked spans and pairs, shown to the model alike in pre-training, fine-tuning and extraction."""

from collections.abc import Sequence

import numpy as np

from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.graph.subgraph import Subgraph

NO_RELATION = signed.SELF
"""No two entities are joined by the self edge, so its class stands for "no relation"."""


def place_markers(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For [spans, 2] token ranges: the token before which each marker goes, in order, and the marker's number.

    Span i opens with marker 2i and closes with 2i + 1. Markers nest, and at one place closing ones come first.
    """
    markers = []
    for number, (first, last) in enumerate(spans.tolist()):
        markers.append((first, 1, -last, number, 2 * number))
        markers.append((last, 0 if last > first else 2, -first, -number, 2 * number + 1))
    ordered = np.array(sorted(markers))
    return ordered[:, 0], ordered[:, -1]


def cut_pair(
    graph: Graph, subgraph: Subgraph, pair: Sequence[int] | np.ndarray, hops: int, *, hide_vector: bool
) -> tuple[Subgraph, list[int]]:
    """Removes the facts that join a marked pair of entities, in either direction and at any hop.

    TransE fitted their vectors to those very facts, so the pre-trained pair head also needs `hide_vector`. The entity
    with fewer edges then loses its self edge, and its other neighbours stand in for it. If it has none, its root is
    given in the list, and its mentions must be shown no entity.
    """
    one, other = pair
    near, far = subgraph.entity[subgraph.offsets[:-1]][subgraph.nodes], subgraph.entity
    joins = ((near == one) & (far == other)) | ((near == other) & (far == one))
    kept = ~joins | (subgraph.relation == signed.SELF)
    if hide_vector:
        smaller = min(pair, key=lambda entity: graph.offsets[entity + 1] - graph.offsets[entity])
        root = subgraph.roots.tolist().index(smaller)
        first, last = subgraph.offsets[root : root + 2]
        if kept[first:last].sum() == 1:
            return subgraph.keep(kept), [root]
        # With no hops, the self edge only names the root.
        kept[first] = not hops
    return subgraph.keep(kept), []
