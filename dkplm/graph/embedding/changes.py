"""Which vectors a new release of a graph can keep from the old one."""

from typing import NamedTuple

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.graph.writer.edges import distinct_triples

FEW_EDGES = 10
"""An entity with no more edges than this has a vector that is little more than a copy of its neighbours'."""
MANY_EDGES = 100
"""Where an end has more edges than this, one fact moved it so little that its neighbours need no new start."""
HUB_EDGES = 1000
"""An entity with more edges than this neither holds a trace of one fact, nor passes one on to its neighbours."""
COPY_HOPS = 2
"""How far from a withdrawn fact the copies of its ends' vectors start again."""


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
    triples = new.triples()
    restarts = ~_has_same_edges(old, new, triples, entity, relation)
    ends = _ends_of_withdrawn_facts(old, new, triples, entity, restarts)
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


def _ends_of_withdrawn_facts(
    old: Graph, new: Graph, triples: np.ndarray, entity: np.ndarray, changed: np.ndarray
) -> np.ndarray:
    """Which entities lost a fact that could still be asked for, as both of its ends remain.

    A fact whose head has gained another tail under the same relation was corrected and not withdrawn, unless the new
    graph excludes more pairs than the old one did.
    """
    new_row = np.full(old.num_entities, -1)
    rows = np.flatnonzero(changed & (entity >= 0))
    new_row[entity[rows]] = rows
    relation_row = new.relation_ids.find(list(old.relation_ids))
    before = old.triples()
    before = before[(new_row[before[:, 0]] >= 0) & (new_row[before[:, 2]] >= 0)]
    before = np.stack([new_row[before[:, 0]], relation_row[before[:, 1]], new_row[before[:, 2]]], axis=1)
    both = np.concatenate([before, triples[changed[triples[:, 0]] & changed[triples[:, 2]]]])
    questions = np.unique(both[:, 0] * (new.num_relations + 1) + both[:, 1] + 1, return_inverse=True)[1]
    facts, count = questions * new.num_entities + both[:, 2], len(before)
    withdrawn = ~np.isin(facts[:count], facts[count:])
    if new.skipped.get("excluded", 0) <= old.skipped.get("excluded", 0):
        withdrawn &= ~np.isin(questions[:count], questions[count:][~np.isin(facts[count:], facts[:count])])
    ends = np.zeros(new.num_entities, bool)
    ends[before[withdrawn][:, ::2]] = True
    return ends


def _has_same_edges(
    old: Graph, new: Graph, triples: np.ndarray, entity: np.ndarray, relation: np.ndarray
) -> np.ndarray:
    """Whether each entity of `new` is in `old` with the same edges. `entity` and `relation` hold rows of `old`."""
    heads, relations, tails = triples.T
    renumbered = np.stack([entity[heads], relation[relations], entity[tails]], dtype=np.int32)
    both = np.concatenate([old.triples().T, renumbered[:, (renumbered >= 0).all(0)]], axis=1)
    union = distinct_triples(both, old.num_entities)
    # An entity's edges are the same if each old one occurs twice, none is added, and the new graph has no others.
    in_union = np.bincount(union[0], minlength=old.num_entities) + np.bincount(union[2], minlength=old.num_entities)
    in_both = np.bincount(both[0], minlength=old.num_entities) + np.bincount(both[2], minlength=old.num_entities)
    in_old, in_new = np.diff(old.offsets) - 1, np.diff(new.offsets) - 1
    same = ((in_union == in_old) & (in_both == 2 * in_old))[entity] & (in_old[entity] == in_new)
    return same & (entity >= 0)
