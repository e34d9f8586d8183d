"""Batches windows, with their subgraphs, as the keyword arguments of a fine-tuning model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dkplm.batching.batch import Batch, to_device
from dkplm.batching.collate import Item, collate, empty_subgraph, padded
from dkplm.batching.markers import cut_pair
from dkplm.graph.store import Graph
from dkplm.graph.subgraph import subgraphs
from dkplm.saved.settings import Settings
from dkplm.tasks.features.windows import Window


def _distinct(entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """They in order, and each one's place there. `np.unique` takes several times as long for so few."""
    roots = np.array(sorted(set(entities.tolist())), np.int64)
    return roots, roots.searchsorted(entities)


class Collator:
    """It also serves as the `data_collator` of `transformers.Trainer`."""

    def __init__(self, config: Settings, graph: Graph | None) -> None:
        self.graph, self.hops, self.max_neighbours = graph, config.subgraph_hops, config.max_neighbours
        self.summaries = config.has_summaries

    def batch(self, windows: Sequence[Window], *, hide_vector: bool = False) -> Batch:
        """`hide_vector` is as for `cut_pair`."""
        sequences = [sequence for window in windows for sequence in window.sequences]
        distinct = [_distinct(sequence.mention_entity) for sequence in sequences]
        if self.graph is None:
            trees = [empty_subgraph(self.hops)] * len(sequences)
        else:
            trees = subgraphs(self.graph, [roots for roots, _ in distinct], max(self.hops, 1), self.max_neighbours)
        items = []
        for one, (_, places), tree in zip(sequences, distinct, trees, strict=True):
            tokens = one.mention_token
            if one.asked and self.graph:
                tree, bare = cut_pair(self.graph, tree, one.asked, self.hops, hide_vector=hide_vector)
                for root in bare:
                    tokens, places = tokens[places != root], places[places != root]
            items.append(Item(one.tokens, one.second, tokens, places, tree))
        return collate(items, self.hops, summaries=self.summaries)

    def inputs(self, windows: Sequence[Window], *, hide_vector: bool = False) -> dict[str, Any]:
        batch = self.batch(windows, hide_vector=hide_vector)
        sequences = [sequence for window in windows for sequence in window.sequences]
        placed = zip(sequences, batch.first_tokens.tolist(), strict=True)
        inputs = {"batch": batch, "readouts": padded([sequence.readouts + start for sequence, start in placed])}
        if len(sequences) > len(windows):
            inputs["window_counts"] = np.array([len(window.sequences) for window in windows])
        for name in ("numbers", "labels"):
            if getattr(windows[0], name) is not None:
                values = np.concatenate([getattr(window, name) for window in windows])
                inputs[name] = values if values.dtype == np.int64 else values.astype(np.float32)
        return inputs

    def __call__(self, windows: Sequence[Window]) -> dict[str, Any]:
        """`inputs` as tensors."""
        return to_device(self.inputs(windows), "cpu")
