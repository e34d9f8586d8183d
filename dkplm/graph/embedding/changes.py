"""Which vectors a new release of a graph can keep from the old one."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph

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
    restarts = (entity < 0) | _ends(np.concatenate([added, gone]), new.num_entities)
    # A fact was withdrawn if it could still be asked for. If its head has gained another tail under that relation, it
    # was only corrected, unless the new graph excludes more pairs than the old one did.
    withdrawn = gone[(gone[:, ::2] >= 0).all(1)]
    if new.skipped.get("excluded", 0) <= old.skipped.get("excluded", 0):
        withdrawn = _without(withdrawn, added, keys=_COLUMNS[:2])
    ends = _ends(withdrawn, new.num_entities)
    degree = np.diff(new.offsets) - 1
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


def _ends(triples: np.ndarray, entities: int) -> np.ndarray:
    return np.isin(np.arange(entities), triples[:, ::2])
