"""Counts which relations each mentioned entity has, and which paths join it to the text's other entities."""

import numpy as np

from dkplm.batching.batch import Block, Summaries
from dkplm.core.ragged import ranges, starts_of
from dkplm.graph import signed


def _meeting(ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every ordered pair of places at which `ends` has the same value."""
    order = ends.argsort()
    first, stop = (ends.searchsorted(ends, side, order) for side in ("left", "right"))
    return np.repeat(np.arange(len(ends)), stop - first), order[ranges(first, stop - first)]


def summarise(top: Block, mention_root: np.ndarray) -> Summaries:
    """It reads the roots' own edges, so a fact that was cut from a subgraph is in no summary.

    A root that no mention shows is left out, or a path would give away an entity that an objective has hidden.
    """
    roots = len(top.sequence)
    root = np.repeat(np.arange(roots), np.diff(top.offsets))
    facts = (top.relation != signed.SELF) & (np.bincount(mention_root, minlength=roots) > 0)[root]
    root, relation = root[facts], top.relation[facts]
    own, other = _meeting(top.sequence[root].astype(np.int64) << 32 | top.entity[facts])
    joins = root[own] != root[other]
    own, other, bag = own[joins], other[joins], Summaries.BAGS * root
    entries = bag << 32 | relation, (bag[own] + 1) << 32 | relation[own], (bag[own] + 2) << 32 | relation[other]
    distinct, counts = np.unique(np.concatenate(entries), return_counts=True)
    bag, weight = distinct >> 32, np.log1p(counts)
    return Summaries(
        starts=starts_of(np.bincount(bag, minlength=Summaries.BAGS * roots))[:-1],
        relation=distinct & 0xFFFFFFFF,
        weight=(weight / np.bincount(bag, weight**2)[bag] ** 0.5).astype(np.float32),
    )
