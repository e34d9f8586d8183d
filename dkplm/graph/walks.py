"""Walks over a graph's facts and its literal values alike.

A node is an entity's row, or the number of entities plus a value's row. A step is a signed relation, where attributes
count as further relations.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np

from dkplm.core.ragged import distinct, members, ranges, starts_of
from dkplm.graph import signed
from dkplm.graph.arrays import Relation
from dkplm.graph.store import Graph

FIRST_EDGES = 256
"""A node's edges come in turn from each signed relation, so this many show all but a few hubs' relations."""
SAMPLED_NODES, CACHED_SHARES = 30_000, 2**23


class Edges(NamedTuple):
    near: np.ndarray
    """Places among the nodes that were asked for."""
    step: np.ndarray
    far: np.ndarray


class Level(NamedTuple):
    """The nodes that a path has reached."""

    nodes: np.ndarray
    """Sorted."""
    parents: np.ndarray
    """For each, a node of the level before that leads to it, by its place there."""
    chains: np.ndarray
    """How many chains of facts lead to each."""

    @classmethod
    def start(cls, node: int) -> "Level":
        return cls(np.array([node]), np.zeros(1, np.int64), np.ones(1))

    def keep(self, wanted: np.ndarray) -> "Level":
        return Level(*(column[wanted] for column in self))


class Walker:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.values = graph, graph.values
        self.relations = graph.num_relations + self.values.num_attributes
        self.steps = signed.count(self.relations)
        self._beside = lru_cache(CACHED_SHARES // self.steps)(self._share_beside)

    def is_value(self, node: int) -> bool:
        return node >= self.graph.num_entities

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        return reduce(np.add, (sizes for _, sizes in self._spans(nodes)))

    def _spans(self, nodes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The start and the size of each node's facts, of its values, and of the entities that hold it."""
        if not self.values.count:
            starts = self.graph.offsets[nodes] + 1
            return [(starts, self.graph.offsets[nodes + 1] - starts)]
        is_entity = nodes < self.graph.num_entities
        entities, values = nodes * is_entity, (nodes - self.graph.num_entities) * ~is_entity
        tables = (self.graph.offsets, entities, 1), (self.values.offsets, entities, 0)
        spans = [(at[rows] + own, (at[rows + 1] - at[rows] - own) * is_entity) for at, rows, own in tables]
        held = self.values.holder_offsets
        return [*spans, (held[values], (held.take(values + 1, mode="clip") - held[values]) * ~is_entity)]

    def _first(
        self, starts: np.ndarray, sizes: np.ndarray, most: int | None, attributes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Owners and places. Statements are sorted by their `attributes`, so the first alone could all have one."""
        few = sizes if most is None else sizes.clip(max=most)
        near, places = [np.arange(len(few)).repeat(few)], [ranges(starts, few)]
        if attributes is not None:
            for at in np.flatnonzero(few < sizes).tolist():
                own = attributes[starts[at] : starts[at] + sizes[at]]
                later = np.unique(own.searchsorted(np.arange(own[few[at] - 1], own[-1], dtype=own.dtype), "right"))
                near.append(np.full(len(later), at))
                places.append(starts[at] + later)
        return (np.concatenate(near), np.concatenate(places)) if near[1:] else (near[0], places[0])

    def edges(self, nodes: np.ndarray, most: int | None = None) -> Edges:
        """All but the self edges, or the first so many of each node's facts and values, and one of each attribute."""
        graph, values = self.graph, self.values
        spans = zip(self._spans(nodes), (None, values.attributes, values.holder_attributes), strict=False)
        taken = [self._first(*span, most, attributes) for span, attributes in spans]
        near, (facts, *literal) = np.concatenate([near for near, _ in taken]), [places for _, places in taken]
        steps, far = [graph.relations[facts]], [graph.neighbours[facts]]
        if literal:
            own, held = literal
            steps.append(signed.outgoing(values.attributes[own].astype(np.int64) + graph.num_relations))
            steps.append(signed.incoming(values.holder_attributes[held].astype(np.int64) + graph.num_relations))
            far += [values.rows[own].astype(np.int64) + graph.num_entities, values.holders[held]]
        return Edges(near, np.concatenate(steps, dtype=np.int64), np.concatenate(far, dtype=np.int64))

    def steps_of(self, node: int) -> np.ndarray:
        return np.unique(self.edges(np.array([node]), FIRST_EDGES).step)

    def advance(self, path: Sequence[int], levels: Sequence[Level], edges: Edges) -> Level:
        """The level at the end of `path`, from those before it and the edges of the last of them.

        A second step that turns back asks for others than the start, as in "with the same author as".
        """
        taken = edges.step == path[-1]
        if len(path) == 2 and path[1] == signed.reverse(path[0]):
            # A condition may have ruled out the start, and then there are no edges either.
            taken &= edges.far != levels[0].nodes
        near = edges.near[taken]
        if len(near) == 1:
            return Level(edges.far[taken], near, levels[-1].chains[near])
        nodes, first, place = np.unique(edges.far[taken], return_index=True, return_inverse=True)
        return Level(nodes, near[first], np.bincount(place, levels[-1].chains[near], len(nodes)))

    def walk(self, start: int, path: Sequence[int], only: Mapping[int, np.ndarray] | None = None) -> list[Level]:
        """The start's level and one for each step. `only` holds, by a level's number, the nodes that it may have."""
        levels: list[Level] = []
        for at in range(len(path) + 1):
            level = self.advance(path[:at], levels, self.edges(levels[-1].nodes)) if at else Level.start(start)
            levels.append(level.keep(np.isin(level.nodes, only[at])) if only and at in only else level)
        return levels

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some nodes' distinct steps: whose each is, which it is, and where each node's start."""
        graph, total = self.graph, self.graph.num_entities + self.values.count
        # Sampling by edges too brings in the hubs, of which there are few.
        hubs = graph.neighbours[:: len(graph.neighbours) // SAMPLED_NODES * 4 + 1]
        nodes = np.union1d(np.arange(0, total, total // SAMPLED_NODES + 1), hubs)
        edges = self.edges(nodes, most=FIRST_EDGES // 4)
        pairs = distinct(edges.near << 32 | edges.step)
        return pairs >> 32, pairs & 0xFFFFFFFF, starts_of(np.bincount(pairs >> 32))

    def _share_beside(self, step: int) -> np.ndarray:
        """[steps]: of the sampled nodes that have this step, the share that has each."""
        owners, steps, starts = self._sample
        nodes = owners[steps == step]
        counts = np.bincount(steps[members(starts, nodes)[1]], minlength=self.steps)
        return counts / max(len(nodes), 1)

    def usual(self, steps: np.ndarray) -> np.ndarray:
        """[steps]: how usual each step is for nodes that have these.

        This stands in for a schema. It tells a fact that is missing from one that such an entity could not have.
        """
        return reduce(np.maximum, map(self._beside, steps.tolist()), np.zeros(self.steps))

    def node_id(self, node: int) -> str:
        """A value's text serves as its id."""
        return self.node_label(node) if self.is_value(node) else self.graph.entity_id(node)

    def node_label(self, node: int) -> str:
        graph = self.graph
        return self.values.texts[int(node) - graph.num_entities] if self.is_value(node) else graph.entity_label(node)

    def relation(self, relation: int) -> Relation:
        attribute = relation - self.graph.num_relations
        return self.graph.relation(relation) if attribute < 0 else self.values.stored_attributes[attribute]

    def fact(self, near: int, step: int, far: int) -> dict[str, str]:
        relation = self.relation(signed.relation_of(step))
        head, tail = (near, far) if signed.is_outgoing(step) else (far, near)
        return {
            "head": self.node_id(head),
            "relation": relation.id,
            "tail": self.node_id(tail),
            "head_label": self.node_label(head),
            "relation_label": relation.names[0],
            "tail_label": self.node_label(tail),
        }
