"""Finds the facts that join the entities of one text, whatever the cap on neighbours."""

import numpy as np

from dkplm.graph import signed
from dkplm.graph.store import Graph


class FactFinder:
    """It keeps a scratch array, so each thread needs its own."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._place = np.zeros(graph.num_entities, np.int32)
        """One more than an entity's place among those asked about, or 0."""

    def among(self, entities: np.ndarray) -> np.ndarray:
        """[facts, 3]: the near entity's place, the signed relation, and the far entity's place.

        The entities must be distinct. Each fact is given twice, once from each end.
        """
        graph, found = self.graph, [np.zeros((0, 3), np.int64)]
        if len(entities) < 2:
            return found[0]
        starts, ends = (graph.offsets[entities] + 1).tolist(), graph.offsets[entities + 1].tolist()
        order = sorted(range(len(entities)), key=lambda near: ends[near] - starts[near])
        self._place[entities] = np.arange(1, len(entities) + 1)
        # Each pair is found from the end with fewer edges, so the largest hub is never scanned.
        for near in order[:-1]:
            self._place[entities[near]] = 0
            far = self._place.take(graph.neighbours[starts[near] : ends[near]])
            if len(edges := far.nonzero()[0]):
                relations = graph.relations[starts[near] + edges]
                found.append(np.stack([np.full(len(edges), near), relations, far[edges] - 1], axis=1))
        self._place[entities[order[-1]]] = 0
        return from_both_ends(np.concatenate(found))


def from_both_ends(facts: np.ndarray) -> np.ndarray:
    """These [near, signed relation, far] rows, and then each as seen from its far end."""
    reversed_facts = facts[:, ::-1].copy()
    reversed_facts[:, 1] = signed.reverse(facts[:, 1])
    return np.concatenate([facts, reversed_facts])
