"""Turns numbered triples into edge lists, ordered so that a cap on neighbours keeps a varied prefix."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from dkplm.core.ragged import distinct, starts_of
from dkplm.graph import signed

Result = TypeVar("Result")

BLOCKS, THREADS = 16, 2
"""Sorting goes by ranges of entities, so that its scratch arrays are a fraction of the graph."""


def _each_block(work: Callable[[int, int], Result], sizes: np.ndarray) -> list[Result]:
    """Works on ranges of entities with about equal total size."""
    offsets = starts_of(sizes)
    cuts = sorted({*offsets.searchsorted(np.linspace(0, offsets[-1], BLOCKS, endpoint=False)).tolist(), len(sizes)})
    # numpy sorts without the interpreter's lock, so a second thread nearly halves the time.
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, cuts, cuts[1:]))


def _sort_distinct(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> tuple[np.ndarray, ...]:
    """The distinct rows of three int32 columns, sorted, and each row's place among those sharing the first two."""
    pairs, group = np.unique(first.astype(np.int64) << 32 | second, return_inverse=True)
    keys = distinct(group.astype(np.int64) << 32 | third)
    group = keys >> 32
    place = np.arange(len(keys)) - starts_of(np.bincount(group))[group]
    pairs = pairs[group]
    return (pairs >> 32).astype(np.int32), pairs.astype(np.int32), keys.astype(np.int32), place


def distinct_triples(triples: np.ndarray, num_entities: int) -> np.ndarray:
    """The distinct columns of a [3, N] array of heads, relations and tails."""

    def of_heads(low: int, high: int) -> np.ndarray:
        return np.stack(_sort_distinct(*triples[:, (triples[0] >= low) & (triples[0] < high)])[:3])

    return np.concatenate(_each_block(of_heads, np.bincount(triples[0], minlength=num_entities)), axis=1)


def edge_lists(triples: np.ndarray, num_entities: int, num_relations: int) -> tuple[np.ndarray, ...]:
    """`Graph`'s offsets, neighbours and relations, from [3, N] distinct triples.

    Each turn takes one edge from every signed relation that has any left: outgoing before incoming, and the graph's
    commonest relations first, since an entity can have more signed relations than the cap allows edges.
    """
    heads, relation, tails = triples
    by_use = np.argsort(-np.bincount(relation, minlength=num_relations), kind="stable")
    rank = np.argsort(by_use).astype(np.int32)
    signed_of_slot = np.concatenate([[signed.SELF], signed.outgoing(by_use), signed.incoming(by_use)])
    sizes = 1 + np.bincount(heads, minlength=num_entities) + np.bincount(tails, minlength=num_entities)
    offsets = starts_of(sizes)
    neighbours, relations = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.int32)

    def fill(low: int, high: int) -> None:
        own = np.arange(low, high, dtype=np.int32)
        out, into = np.flatnonzero((heads >= low) & (heads < high)), np.flatnonzero((tails >= low) & (tails < high))
        owner, slot, neighbour, turn = _sort_distinct(
            np.concatenate([own, heads[out], tails[into]]),
            np.concatenate([np.zeros_like(own), 1 + rank[relation[out]], 1 + num_relations + rank[relation[into]]]),
            np.concatenate([own, tails[out], heads[into]]),
        )
        order = np.argsort(owner.astype(np.int64) << 32 | turn, kind="stable")
        neighbours[offsets[low] : offsets[high]] = neighbour[order]
        relations[offsets[low] : offsets[high]] = signed_of_slot[slot[order]]

    _each_block(fill, sizes)
    return offsets, neighbours, relations
