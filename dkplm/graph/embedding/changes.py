"""Vectors for a changed graph, within the old one's space: which a new fit may keep, or where they go with no fit."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dkplm.core.errors import DkplmError
from dkplm.core.ragged import ranges
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors, save_vectors, signed_relations
from dkplm.graph.writer.update import Update

FEW_EDGES = 10
"""An entity with no more edges than this has a vector that is little more than a copy of its neighbours'."""
MANY_EDGES = 100
"""Where an end has more edges than this, one fact moved it so little that its neighbours need no new start."""
HUB_EDGES = 1000
"""An entity with more edges than this neither holds a trace of one fact, nor passes one on to its neighbours."""
COPY_HOPS = 2
"""How far from a withdrawn fact the copies of its ends' vectors start again."""
BLOCKS = 16
"""Triples are compared a share of the heads at a time, so that the hash table is a fraction of the graph."""
_COLUMNS = ["head", "relation", "tail"]


class Refit(NamedTuple):
    """Each array has an item for each entity, or each relation, of the new graph."""

    entity_source: np.ndarray
    """The old row whose vector the entity starts from, or -1 for a random start."""
    is_fitted: np.ndarray
    """Whether the entity's vector may move."""
    relation_source: np.ndarray
    """The old row whose vector the relation keeps, or -1 if it is new."""


def plan_refit(old: Graph, new: Graph) -> Refit:
    """Entities that are new, or whose edges changed, start again. Around a withdrawn fact, their neighbours move too.

    Those neighbours were fitted to vectors that the fact had shaped. Held still, they would pull its two ends back to
    where it is true, and a model could read the fact from the vectors.
    """
    entity, relation = old.find(list(new.entity_ids)), old.relation_ids.find(list(new.relation_ids))
    if (relation < 0).all():
        raise DkplmError(f"{new.path}: shares no relation with {old.path}, so nothing can be kept. Leave out --from.")
    triples, before = new.triples(), old.triples()
    entity_row, relation_row = _inverse(entity, old.num_entities), _inverse(relation, old.num_relations)
    for column, row_of in enumerate([entity_row, relation_row, entity_row]):
        before[:, column] = row_of[before[:, column]]
    added, gone = _without(triples, before), _without(before, triples)
    every = np.arange(new.num_entities)
    restarts = (entity < 0) | np.isin(every, np.concatenate([added, gone])[:, ::2])
    # A fact was withdrawn if it could still be asked for. If its head has gained another tail under that relation, it
    # was only corrected, unless the new graph excludes more pairs than the old one did.
    withdrawn = gone[(gone[:, ::2] >= 0).all(1)]
    if new.skipped.get("excluded", 0) <= old.skipped.get("excluded", 0):
        withdrawn = _without(withdrawn, added, keys=_COLUMNS[:2])
    ends, degree = np.isin(every, withdrawn[:, ::2]), np.diff(new.offsets) - 1
    copies = ends & (degree <= MANY_EDGES)
    for _ in range(COPY_HOPS):
        copies |= _neighbours_of(copies, triples) & (degree <= FEW_EDGES)
    restarts |= copies
    is_fitted = restarts | (_neighbours_of(ends & (degree <= HUB_EDGES), triples) & (degree <= HUB_EDGES))
    return Refit(entity_source=np.where(restarts, -1, entity), is_fitted=is_fitted, relation_source=relation)


def _neighbours_of(chosen: np.ndarray, triples: np.ndarray) -> np.ndarray:
    heads, _, tails = triples.T
    reached = np.zeros_like(chosen)
    reached[heads[chosen[tails]]] = reached[tails[chosen[heads]]] = True
    return reached


def _inverse(old_rows: np.ndarray, size: int) -> np.ndarray:
    """The new row of each old one, or -1."""
    new_rows = np.full(size, -1, np.int32)
    new_rows[old_rows[old_rows >= 0]] = np.flatnonzero(old_rows >= 0)
    return new_rows


def _without(triples: np.ndarray, others: np.ndarray, keys: list[str] = _COLUMNS) -> np.ndarray:
    """The triples that equal none of the others in these columns, in any order."""
    found, blocks = [], [(rows[:, 0] % BLOCKS).astype(np.uint8) for rows in (triples, others)]
    for block in range(BLOCKS):
        ours, theirs = triples[blocks[0] == block], others[blocks[1] == block]
        joined = pa.table(list(ours.T), _COLUMNS).join(pa.table(list(theirs.T), _COLUMNS), keys, join_type="left anti")
        found.append(np.stack(joined.columns, axis=1))
    return np.concatenate(found)


def place_vectors(update: Update, old: Vectors) -> None:
    """Stores an updated graph's vectors. An entity goes where its facts point, as head + relation = tail.

    New entities and those that lost a fact are placed afresh, and those that gained one move by its share. All others
    keep their vectors exactly, and so do hubs, which one fact hardly moves.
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
