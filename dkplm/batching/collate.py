"""Lays sequences, their mentions and their subgraphs end to end as one Batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dkplm.batching.batch import Batch, Block, Rows, SequenceLayout
from dkplm.batching.summaries import summarise
from dkplm.core.ragged import starts_of
from dkplm.graph.subgraph import Subgraph

NOTHING = np.zeros(0, np.int64)


@dataclass(slots=True)
class Item:
    """One sequence as the model is to see it."""

    tokens: np.ndarray
    second: int
    """Where token type 1 begins, or 0."""
    mention_token: np.ndarray
    mention_root: np.ndarray
    """Each mention's place among the subgraph's roots."""
    subgraph: Subgraph


def empty_subgraph(hops: int) -> Subgraph:
    levels = np.zeros(max(hops, 1), np.int64)
    return Subgraph(levels=levels, offsets=np.zeros(1, np.int64), entity=NOTHING, relation=NOTHING, row=NOTHING)


def join(arrays: Sequence[np.ndarray], shifts: np.ndarray | None = None, dtype: type = np.int64) -> np.ndarray:
    """The arrays end to end, each raised by its shift."""
    joined: np.ndarray = np.concatenate(arrays, dtype=dtype, casting="unsafe")
    if shifts is not None and (len(arrays) > 1 or shifts[0]):
        joined += np.repeat(shifts[: len(arrays)].astype(dtype), [len(array) for array in arrays])
    return joined


def padded(tables: Sequence[np.ndarray], least_width: int = 0) -> np.ndarray:
    """The tables one below the other, filled out with -1 to one width."""
    width = max([least_width, *(table.shape[1] for table in tables)])
    result, row = np.full((sum(map(len, tables)), width), -1), 0
    for table in tables:
        result[row : row + len(table), : table.shape[1]] = table
        row += len(table)
    return result


def _blocks(subgraphs: Sequence[Subgraph], hops: int) -> tuple[Block, ...]:
    """The lowest layer updates every node within hops - 1 of a root, and the top layer the roots alone."""
    blocks, below = [], None
    for level in reversed(range(hops)):
        nodes = np.array([subgraph.levels[level] for subgraph in subgraphs])
        ends = [subgraph.offsets[1 : count + 1] for subgraph, count in zip(subgraphs, nodes, strict=True)]
        edges = np.array([end[-1] if len(end) else 0 for end in ends])
        cut = list(zip(subgraphs, edges.tolist(), strict=True))
        blocks.append(
            Block(
                offsets=np.concatenate([np.zeros(1, np.int32), join(ends, starts_of(edges), np.int32)]),
                sequence=np.repeat(np.arange(len(nodes), dtype=np.int32), nodes),
                entity=join([subgraph.entity[:count] for subgraph, count in cut], dtype=np.int32),
                relation=join([subgraph.relation[:count] for subgraph, count in cut], dtype=np.int32),
                previous_row=None if below is None else join([sub.row[:count] for sub, count in cut], below, np.int32),
            )
        )
        below = starts_of(nodes)
    return tuple(blocks)


def keeping(batch: Batch, read: Sequence[np.ndarray]) -> Rows:
    """For token dropping: the tokens that a head reads, those that carry a mention, and each sequence's first."""
    offsets = batch.token_layout.offsets
    index = np.unique(np.concatenate([offsets[:-1], batch.mention_token, *read], dtype=np.int64))
    return Rows(
        index=index,
        layout=SequenceLayout.of(np.diff(index.searchsorted(offsets)), keys=np.diff(offsets)),
        mention_row=index.searchsorted(batch.mention_token),
    )


def collate(items: Sequence[Item], hops: int, *, summaries: bool = False) -> Batch:
    """`hops` may be fewer than the subgraphs have, and 0 gives the roots alone."""
    lengths = np.array([len(item.tokens) for item in items])
    starts = starts_of(lengths)
    positions = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
    seconds = np.repeat([item.second or len(item.tokens) for item in items], lengths)
    roots = [item.subgraph.roots for item in items]
    batch = Batch(
        tokens=join([item.tokens for item in items]),
        positions=positions,
        token_types=(positions >= seconds).astype(np.int64),
        token_layout=SequenceLayout.of(lengths),
        mention_token=join([item.mention_token for item in items], starts),
        mention_root=join([item.mention_root for item in items], starts_of(np.array([len(r) for r in roots]))),
        mention_layout=SequenceLayout.of(np.array([len(item.mention_token) for item in items])),
        roots=join(roots),
        blocks=_blocks([item.subgraph for item in items], hops),
    )
    if summaries:
        batch.summaries = summarise(batch.blocks[-1], batch.mention_root)
    return batch
