"""Batches windows, with their subgraphs, as the keyword arguments of a fine-tuning model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dkplm.batching.collate import Item, collate, empty_subgraph
from dkplm.graph.store import Graph
from dkplm.graph.subgraph import subgraphs
from dkplm.model.batch import Batch
from dkplm.model.config import DkplmConfig
from dkplm.tasks.features.windows import Window


class Collator:
    """It also serves as the `data_collator` of `transformers.Trainer`."""

    def __init__(self, config: DkplmConfig, graph: Graph | None) -> None:
        self.graph, self.hops, self.max_neighbours = graph, config.subgraph_hops, config.max_neighbours

    def batch(self, windows: Sequence[Window]) -> Batch:
        distinct = [np.unique(window.mention_entity, return_inverse=True) for window in windows]
        if self.graph is None:
            trees = [empty_subgraph(self.hops)] * len(windows)
        else:
            trees = subgraphs(self.graph, [roots for roots, _ in distinct], max(self.hops, 1), self.max_neighbours)
        items = [
            Item(window.tokens, window.second, window.mention_token, places, tree)
            for window, (_, places), tree in zip(windows, distinct, trees, strict=True)
        ]
        return collate(items, self.hops)

    def __call__(self, windows: Sequence[Window]) -> dict[str, Any]:
        batch = self.batch(windows)
        width = max(window.readouts.shape[1] for window in windows)
        readouts = np.full((sum(len(window.readouts) for window in windows), width), -1)
        row = 0
        for window, start in zip(windows, batch.first_tokens.tolist(), strict=True):
            height, length = window.readouts.shape
            readouts[row : row + height, :length] = window.readouts + start
            row += height
        inputs = {"batch": batch, "readouts": torch.from_numpy(readouts)}
        for name in ("numbers", "labels"):
            if getattr(windows[0], name) is not None:
                inputs[name] = torch.from_numpy(np.concatenate([getattr(window, name) for window in windows]))
        return inputs
