"""The part of a graph that K layers of the S-GNN read for a sample's entities (Eq. 2-3)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.core.ragged import ranges, starts_of
from dkplm.graph.store import Graph

MAX_HOPS = 16
MAX_EDGES = 5_000_000
"""Edges in one sample. Eight mentions bring about a thousand at the default cap and two hops."""


@dataclass(eq=False)
class Subgraph:
    """A sample's K-hop computation tree, with each entity's edge list once.

    Nodes are the entities that need an edge list, which are those within K - 1 hops. They are in breadth-first order
    from the roots, so each S-GNN layer's CSR block is a prefix of these arrays.
    """

    levels: np.ndarray
    """[K]: how many nodes lie within 0, 1, ... hops."""
    offsets: np.ndarray
    """[levels[-1] + 1]: where each node's edges start. Its first is its self edge."""
    entity: np.ndarray
    """[edges]: the neighbour's row in the graph."""
    relation: np.ndarray
    """[edges]: the signed relation's row."""
    row: np.ndarray
    """For each edge of the first levels[-2] nodes, its neighbour's place among the nodes. Empty when K is 1."""

    @property
    def roots(self) -> np.ndarray:
        return self.entity[self.offsets[: self.levels[0]]]

    @property
    def nodes(self) -> np.ndarray:
        """[edges]: the node that each edge belongs to."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def keep(self, edges: np.ndarray) -> "Subgraph":
        """The same nodes, with only the edges at which the mask is true."""
        return Subgraph(
            levels=self.levels,
            offsets=starts_of(edges)[self.offsets],
            entity=self.entity[edges],
            relation=self.relation[edges],
            row=self.row[edges[: len(self.row)]],
        )


def check_limits(hops: int, max_neighbours: int) -> None:
    if not 1 <= hops <= MAX_HOPS:
        raise DkplmError(f"--hops is {hops}. Choose from 1 to {MAX_HOPS}.")
    if max_neighbours < 0:
        raise DkplmError(f"--max-neighbours is {max_neighbours}. Give a positive number, or 0 for no cap.")


def subgraphs(
    graph: Graph, roots: Sequence[Sequence[int] | np.ndarray], hops: int, max_neighbours: int
) -> list[Subgraph]:
    """One subgraph for each sample's distinct entity rows.

    `max_neighbours` counts the self edge, and 0 means no cap. All samples are walked together, so pass many at once.
    """
    check_limits(hops, max_neighbours)
    if not (samples := len(roots)):
        return []
    # Nodes of all samples, one level after another. Within a level they are in order of sample.
    node_sample = np.repeat(np.arange(samples), [len(rows) for rows in roots])
    node_entity = np.fromiter(chain.from_iterable(roots), np.int64)
    if len(node_entity) and not 0 <= node_entity.min() <= node_entity.max() < graph.num_entities:
        raise IndexError(f"roots must be rows from 0 to {graph.num_entities - 1}")
    levels = np.zeros((samples, hops), np.int64)
    edge_samples, edge_nodes = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    sizes = np.empty(0, np.int64)
    for hop in range(hops):
        sample, entity = node_sample[len(sizes) :], node_entity[len(sizes) :]
        starts = graph.offsets[entity]
        size = np.minimum(graph.offsets[entity + 1] - starts, min(max_neighbours or MAX_EDGES + 1, MAX_EDGES + 1))
        sizes = np.concatenate([sizes, size])
        levels[:, hop] = np.bincount(node_sample, minlength=samples)
        if np.bincount(node_sample, sizes, samples).max() > MAX_EDGES:
            raise DkplmError(
                f"a sample has more than {MAX_EDGES:,} edges within {hop + 1} hops of its entities. "
                "Lower --hops, or set a lower cap with --max-neighbours."
            )
        if hop < hops - 1:
            edge_samples.append(np.repeat(sample, size))
            reached = edge_samples[-1] << 32 | graph.neighbours[ranges(starts, size)]
            nodes, node = _in_order_of_appearance(np.concatenate([node_sample << 32 | node_entity, reached]))
            edge_nodes.append(node[len(node_sample) :])
            node_sample, node_entity = nodes >> 32, nodes & 0xFFFFFFFF

    order = np.argsort(node_sample, kind="stable")
    first_node, offsets = starts_of(levels[:, -1]), starts_of(sizes[order])
    edges = ranges(graph.offsets[node_entity[order]], sizes[order])
    entity, relation = graph.neighbours.take(edges), graph.relations.take(edges)
    place = np.empty(len(order), np.int32)
    place[order] = np.arange(len(order)) - first_node[node_sample[order]]
    edge_sample = np.concatenate(edge_samples)
    row = place[np.concatenate(edge_nodes)[np.argsort(edge_sample, kind="stable")]]
    node_at, edge_at = first_node.tolist(), offsets[first_node].tolist()
    row_at = starts_of(np.bincount(edge_sample, minlength=samples)).tolist()
    # Each sample's offsets start at 0, and have one more for the end of its last node.
    counts = levels[:, -1] + 1
    offsets = offsets[ranges(first_node[:-1], counts)] - np.repeat(edge_at[:-1], counts)
    return [
        Subgraph(
            levels=levels[i],
            offsets=offsets[node_at[i] + i : node_at[i + 1] + i + 1],
            entity=entity[edge_at[i] : edge_at[i + 1]],
            relation=relation[edge_at[i] : edge_at[i + 1]],
            row=row[row_at[i] : row_at[i + 1]],
        )
        for i in range(samples)
    ]


def _in_order_of_appearance(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys as they first appear, and each key's place among them."""
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    is_first = np.zeros(len(keys), bool)
    is_first[first] = True
    return keys[is_first], (np.cumsum(is_first) - 1)[first][group]
