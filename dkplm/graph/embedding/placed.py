"""Vectors for an updated graph, with no training: an entity goes where its facts point, as head + relation = tail."""

import numpy as np

from dkplm.core.ragged import ranges
from dkplm.graph import signed
from dkplm.graph.embedding.changes import MANY_EDGES
from dkplm.graph.vectors import Vectors, save_vectors
from dkplm.graph.writer.update import Update


def place_vectors(update: Update, old: Vectors) -> None:
    """New entities and those that lost a fact are placed afresh, and those that gained one move by its share.

    All others keep their vectors exactly, and so do hubs, which one fact hardly moves.
    """
    graph, source, random = update.graph, update.entity_source, np.random.default_rng(0)
    entity, relation = old.entity.take(source, axis=0), old.relation[update.relation_source]
    degree, is_new, is_unknown = np.diff(graph.offsets) - 1, source < 0, update.relation_source < 0
    # Imported vectors need not have unit length.
    radius, reach = (
        np.median(np.linalg.norm(table[:: len(table) // 1000 + 1], axis=1)) for table in (old.entity, old.relation)
    )
    entity[is_new] = radius * _unit(random.standard_normal(entity[is_new].shape))
    relation[is_unknown] = reach * _unit(random.standard_normal(relation[is_unknown].shape))
    is_open = is_new.copy()
    is_open[update.losers] = degree[update.losers] <= MANY_EDGES

    heads, kinds, tails = update.added.T
    for kind in np.flatnonzero(is_unknown):
        if (shows := (kinds == kind) & ~is_new[heads] & ~is_new[tails] & (heads != tails)).any():
            relation[kind] = np.mean(entity[tails[shows]] - entity[heads[shows]], axis=0)
    steps = Vectors(entity=entity, relation=relation, space="", fingerprint="").signed_relations()

    def move(near: np.ndarray, kinds: np.ndarray, far: np.ndarray, *, by_share: bool) -> np.ndarray:
        rows, back, counts = np.unique(near, return_inverse=True, return_counts=True)
        sums = entity[rows] * ((degree[rows] - counts) * by_share)[:, None]
        np.add.at(sums, back, entity[far] + steps[kinds])
        entity[rows] = radius * _unit(sums)
        return rows

    near, far = np.append(heads, tails), np.append(tails, heads)
    gains = ~is_open[near] & ~is_new[far] & (degree[near] <= MANY_EDGES)
    move(near[gains], np.append(signed.outgoing(kinds), signed.incoming(kinds))[gains], far[gains], by_share=True)

    rows = np.flatnonzero(is_open)
    near, edges = np.repeat(rows, degree[rows]), ranges(graph.offsets[rows] + 1, degree[rows])
    while len(near):
        kinds, far = graph.relations[edges], graph.neighbours[edges]
        if (is_ready := ~is_open[far]).any():
            is_open[move(near[is_ready], kinds[is_ready], far[is_ready], by_share=False)] = False
        else:
            # Nothing joins the rest to what is placed, so heads stay where they are, and their tails follow.
            is_open[near[signed.is_outgoing(kinds)]] = False
        near, edges = near[is_open[near]], edges[is_open[near]]
    save_vectors(graph, entity, relation, space=old.space, origin={"method": "update", "from": old.fingerprint})


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
