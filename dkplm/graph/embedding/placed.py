"""Vectors for an updated graph, with no training: an entity goes where its facts point, as head + relation = tail."""

from itertools import pairwise

import numpy as np

from dkplm.core.ragged import ranges
from dkplm.graph import signed
from dkplm.graph.embedding.changes import MANY_EDGES
from dkplm.graph.vectors import Vectors, save_vectors, signed_relations
from dkplm.graph.writer.update import Update


def place_vectors(update: Update, old: Vectors) -> None:
    """New entities and those that lost a fact are placed afresh, and those that gained one move by its share.

    All others keep their vectors exactly, and so do hubs, which one fact hardly moves.
    """
    graph, source, random = update.graph, update.entity_source, np.random.default_rng(0)
    degree, is_new, is_unknown = np.diff(graph.offsets) - 1, source < 0, update.relation_source < 0
    is_open = is_new.copy()
    is_open[update.losers] = degree[update.losers] <= MANY_EDGES
    opened, (heads, kinds, tails) = np.flatnonzero(is_open), update.added.T
    edges = ranges(graph.offsets[opened] + 1, degree[opened])
    # Only these rows are held in memory.
    held = np.unique(np.concatenate([opened, heads, tails, graph.neighbours[edges]]))
    entity, relation, slot = old.entity[source[held]], old.relation[update.relation_source], held.searchsorted
    # Imported vectors need not have unit length.
    radius, reach = (np.median(_lengths(table[:: len(table) // 1000 + 1])) for table in (old.entity, old.relation))
    for table, is_random, length in ((entity, is_new[held], radius), (relation, is_unknown, reach)):
        drawn = random.standard_normal(table[is_random].shape)
        table[is_random] = length * drawn / _lengths(drawn)
    for kind in np.flatnonzero(is_unknown):
        if (shows := (kinds == kind) & ~is_new[heads] & ~is_new[tails] & (heads != tails)).any():
            relation[kind] = np.mean(entity[slot(tails[shows])] - entity[slot(heads[shows])], axis=0)
    steps = signed_relations(relation)

    def move(near: np.ndarray, kinds: np.ndarray, far: np.ndarray, *, by_share: bool) -> np.ndarray:
        rows, back, counts = np.unique(near, return_inverse=True, return_counts=True)
        sums = entity[slot(rows)] * ((degree[rows] - counts) * by_share)[:, None]
        np.add.at(sums, back, entity[slot(far)] + steps[kinds])
        entity[slot(rows)] = radius * sums / _lengths(sums)
        return rows

    near, far = np.append(heads, tails), np.append(tails, heads)
    gains = ~is_open[near] & ~is_new[far] & (degree[near] <= MANY_EDGES)
    move(near[gains], np.append(signed.outgoing(kinds), signed.incoming(kinds))[gains], far[gains], by_share=True)

    near = np.repeat(opened, degree[opened])
    while len(near):
        kinds, far = graph.relations[edges], graph.neighbours[edges]
        if (is_ready := ~is_open[far]).any():
            is_open[move(near[is_ready], kinds[is_ready], far[is_ready], by_share=False)] = False
        else:
            # Nothing joins the rest to what is placed, so heads stay where they are, and their tails follow.
            is_open[near[signed.is_outgoing(kinds)]] = False
        near, edges = near[is_open[near]], edges[is_open[near]]

    # The other rows go from the old file to the new one in runs.
    cuts = np.unique([0, *held, *held + 1, *np.flatnonzero(np.diff(source) != 1) + 1, len(source)]).tolist()
    rows = dict(zip(held.tolist(), entity[:, None], strict=True))
    runs = [rows.get(first, old.entity[source[first] :][: stop - first]) for first, stop in pairwise(cuts)]
    save_vectors(graph, runs, relation, space=old.space, origin={"method": "update", "from": old.fingerprint})


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
