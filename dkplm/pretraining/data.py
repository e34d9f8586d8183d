"""The shards, graph and tokenizer of a pre-training run, and the statistics that objectives take from them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dkplm.batching.order import BLOCK, permute
from dkplm.graph import signed
from dkplm.graph.pairs import FactFinder
from dkplm.graph.store import Graph
from dkplm.model.config import DkplmConfig
from dkplm.pretraining.example import Example
from dkplm.shards.reader import Samples, ShardFolder
from dkplm.text.tokenizer import Tokenizer

COUNTED_SAMPLES = 8192


def spread_over(size: int, most: int) -> np.ndarray:
    """At most so many sample numbers, in whole blocks from all over a split, since blocks are what is read."""
    blocks = -(-size // BLOCK)
    chosen = permute(np.arange(min(blocks, most // BLOCK + 2)), blocks, seed=0)
    numbers = (chosen[:, None] * BLOCK + np.arange(BLOCK)).ravel()
    return np.sort(numbers[numbers < size][:most])


class PretrainingData:
    def __init__(self, folders: Sequence[ShardFolder], graph: Graph, tokenizer: Tokenizer, config: DkplmConfig) -> None:
        self.folders, self.graph, self.tokenizer, self.config = folders, graph, tokenizer, config
        self.train, self.valid = Samples(folders, "train"), Samples(folders, "valid")
        self.finder = FactFinder(graph)

    @cached_property
    def stated_relations(self) -> np.ndarray:
        """[2, signed relations]: how often a fixed part of the training split states each.

        The first row counts the corpus, and the second the graph sentences. Each sample counts once.
        """
        counts = np.zeros((2, signed.count(self.graph.num_relations)))
        for sample in self.train.take(spread_over(len(self.train), COUNTED_SAMPLES)):
            if len(relations := Example(sample, self.finder).facts[:, 1]):
                np.add.at(counts[int(sample.fact is not None)], relations, 2 / len(relations))
        return counts
