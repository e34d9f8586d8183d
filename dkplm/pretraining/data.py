"""What the objectives work on: a run's shards and graph, a sample as they corrupt it, and a batch as they label it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dkplm.batching.collate import Item
from dkplm.batching.order import BLOCK, permute
from dkplm.core.ragged import starts_of
from dkplm.graph import signed
from dkplm.graph.pairs import FactFinder, from_both_ends
from dkplm.graph.store import Graph
from dkplm.model.config import DkplmConfig
from dkplm.shards.reader import Samples, ShardFolder
from dkplm.shards.sample import Sample
from dkplm.text.tokenizer import Tokenizer

COUNTED_SAMPLES = 8192


class Example:
    """Roots are the sample's distinct entities, numbered by their place in its subgraph."""

    def __init__(self, sample: Sample, finder: FactFinder) -> None:
        self.sample, self._finder = sample, finder
        self.tokens, self.second, self.subgraph = sample.tokens.copy(), sample.second, sample.subgraph
        self.mentions = sample.mentions.copy()
        """[M, 3]: the first token, the exclusive last, and the true root."""
        self.entities = sample.subgraph.roots
        """Each root's row in the graph."""
        self.shown = np.arange(len(self.entities))
        """For each root, the root whose subgraph its mentions get: itself, another, or -1 for none."""
        self.reserved = np.full(len(self.entities), sample.question is not None)
        """The roots whose subgraphs one objective has settled, and that the others must leave as they are."""
        self.notes: dict[str, Any] = {}
        """What each objective did to this example, by its name, for its labels."""

    @cached_property
    def facts(self) -> np.ndarray:
        """[facts, 3]: near root, signed relation and far root, from both ends, for each fact that the text states.

        A text from a corpus is taken to state every fact that joins two of its entities.
        """
        if self.sample.fact is not None:
            return from_both_ends(np.array([[0, self.sample.fact, 1]]))
        return self._finder.among(self.entities)

    def draw_fact(self, head_odds: float, random: np.random.Generator) -> np.ndarray:
        """A row of `facts`. One whose far end is the fact's head has these odds against one that ends at its tail."""
        odds = np.where(signed.is_outgoing(self.facts[:, 1]), 1, head_odds).cumsum()
        return self.facts[odds.searchsorted(random.random() * odds[-1])]

    def closest_mentions(self, *roots: int) -> list[int]:
        """A mention of each of two roots. The closest are the likeliest to be in one sentence."""
        ones, others = (np.flatnonzero(self.mentions[:, 2] == root) for root in roots)
        gaps = np.abs(self.mentions[ones, :1] - self.mentions[others, 0])
        one, other = np.unravel_index(gaps.argmin(), gaps.shape)
        return [int(ones[one]), int(others[other])]

    def delete_tokens(self, deleted: np.ndarray) -> None:
        """Removes the tokens at which the mask is true. No mention may lose its first."""
        moved = starts_of(~deleted)
        self.tokens, self.second = self.tokens[~deleted], int(moved[self.second])
        self.mentions[:, :2] = moved[self.mentions[:, :2]]

    def insert_tokens(self, before: np.ndarray, ids: np.ndarray) -> None:
        """`before` is sorted. The new tokens are part of no mention that starts or ends at them."""
        self.tokens = np.insert(self.tokens, before, ids)
        self.second += int(before.searchsorted(self.second))
        self.mentions[:, 0] += before.searchsorted(self.mentions[:, 0], "right")
        self.mentions[:, 1] += before.searchsorted(self.mentions[:, 1], "left")

    def item(self) -> Item:
        roots = self.shown[self.mentions[:, 2]]
        return Item(self.tokens, self.second, self.mentions[roots >= 0, 0], roots[roots >= 0], self.subgraph)


class Examples:
    """One micro-batch's examples, once they are corrupted.

    The `seed` is the same on every rank in one step, and at every validation.
    """

    def __init__(self, items: Sequence[Example], seed: int, *, validating: bool = False) -> None:
        self.items, self.seed, self.validating = items, seed, validating
        self.token_starts = starts_of(np.array([len(example.tokens) for example in items]))
        self.root_starts = starts_of(np.array([len(example.entities) for example in items]))

    def noted_by(self, name: str) -> list[tuple[int, Example]]:
        """The examples that this objective left a note on, with their places in the batch."""
        return [(place, example) for place, example in enumerate(self.items) if name in example.notes]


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
