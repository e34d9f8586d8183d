"""Infers an entity's type from its place in the graph, given some entities of each type."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from dkplm.core.logits import softmax
from dkplm.graph import signed
from dkplm.graph.store import Graph

MOST_EDGES, MOST_ANCESTORS = 32, 64
CONFIDENCE = 0.8
SMOOTHING = 0.1
"""What is added to the share of a type's examples that have a feature, in examples of the smallest type."""

Feature = tuple[int, int]
"""A signed relation, and an entity that it leads to or -1 for any."""


class EntityTypes:
    """Naive Bayes over an entity's relations, and over its ancestors along each of them, such as `is_a`."""

    def __init__(self, graph: Graph, examples: Mapping[str, Sequence[int]]) -> None:
        """`examples` has at least one row of the graph for each type."""
        self.graph, self.names = graph, list(examples)
        self._known = [set(rows) for rows in examples.values()]
        self._counts = [Counter(feature for row in rows for feature in self._features(row)) for rows in self._known]
        self._sizes = np.array([len(rows) for rows in self._known])
        self.types_of = lru_cache(2**16)(self._types_of)

    def _edges(self, row: int) -> list[Feature]:
        first = self.graph.offsets[row] + 1
        edges = slice(first, min(first + MOST_EDGES, self.graph.offsets[row + 1]))
        return list(zip(self.graph.relations[edges].tolist(), self.graph.neighbours[edges].tolist(), strict=True))

    def _features(self, row: int) -> set[Feature]:
        edges = self._edges(row)
        ancestors = [edge for edge in edges if signed.is_outgoing(edge[0])]
        for relation, ancestor in ancestors:
            if len(ancestors) < MOST_ANCESTORS:
                ancestors += [edge for edge in self._edges(ancestor) if edge[0] == relation and edge not in ancestors]
        relations = {relation for relation, _ in edges}
        # Within a hierarchy, an entity counts as its own ancestor, so that it shares a feature with its children.
        own = {(one, row) for one in relations if signed.is_outgoing(one) and signed.reverse(one) in relations}
        return {*ancestors, *own, *((relation, -1) for relation in relations)}

    def _types_of(self, row: int) -> list[str]:
        """An example keeps its types. Another entity has one type, or none if the graph does not settle it."""
        if known := [name for name, rows in zip(self.names, self._known, strict=True) if row in rows]:
            return known
        counts = np.array([[count[feature] for count in self._counts] for feature in self._features(row)])
        if not counts.any():
            return []
        chances = softmax(np.log(counts / self._sizes + SMOOTHING / self._sizes.min()).sum(0))
        return [self.names[chances.argmax()]] if chances.max() >= CONFIDENCE else []
