"""A stored sample while the objectives corrupt it, and a batch of them while the objectives label it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dkplm.batching.collate import Item
from dkplm.core.ragged import starts_of
from dkplm.graph import signed
from dkplm.graph.pairs import FactFinder, from_both_ends
from dkplm.shards.sample import Sample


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


@dataclass
class Examples:
    """One micro-batch's examples, once they are corrupted."""

    items: Sequence[Example]
    seed: int
    """The same on every rank in one step, and at every validation."""
    validating: bool
    token_starts: np.ndarray = field(init=False)
    root_starts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.token_starts = starts_of(np.array([len(example.tokens) for example in self.items]))
        self.root_starts = starts_of(np.array([len(example.entities) for example in self.items]))

    def noted_by(self, name: str) -> list[tuple[int, Example]]:
        """The examples that this objective left a note on, with their places in the batch."""
        return [(place, example) for place, example in enumerate(self.items) if name in example.notes]


def indices(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, np.int64))
