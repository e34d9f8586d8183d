"""What stayed the same between two releases of a graph."""

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.graph.writer.edges import distinct_triples


def compare(old: Graph, new: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The row in `old` of each entity and each relation of `new`: -1 if it is new, or the entity's edges differ."""
    entity, relation = old.find(list(new.entity_ids)), old.relation_ids.find(list(new.relation_ids))
    if (relation < 0).all():
        raise DkplmError(f"{new.path}: shares no relation with {old.path}, so nothing can be kept. Leave out --from.")
    heads, relations, tails = new.triples().T
    renumbered = np.stack([entity[heads], relation[relations], entity[tails]], dtype=np.int32)
    both = np.concatenate([old.triples().T, renumbered[:, (renumbered >= 0).all(0)]], axis=1)
    union = distinct_triples(both, old.num_entities)
    # An entity's edges are the same if each old one occurs twice, none is added, and the new graph has no others.
    in_union = np.bincount(union[0], minlength=old.num_entities) + np.bincount(union[2], minlength=old.num_entities)
    in_both = np.bincount(both[0], minlength=old.num_entities) + np.bincount(both[2], minlength=old.num_entities)
    in_old, in_new = np.diff(old.offsets) - 1, np.diff(new.offsets) - 1
    same = ((in_union == in_old) & (in_both == 2 * in_old))[entity] & (in_old[entity] == in_new)
    return np.where(same, entity, -1), relation
