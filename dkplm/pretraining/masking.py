"""What pre-training hides from the model: tokens for MLM, and entities for dEA."""

from dataclasses import dataclass

import numpy as np

from dkplm.batching.collate import Item
from dkplm.graph.subgraph import Subgraph
from dkplm.shards.sample import Sample
from dkplm.text.tokenizer import Tokenizer

MLM_SHARE, MASKED, RANDOM = 0.15, 0.8, 0.1
DROPPED, SWAPPED = 0.15, 0.05


@dataclass(slots=True)
class Masked:
    sample: Sample
    item: Item
    predicted: np.ndarray
    """The places of the tokens to predict."""
    shown: np.ndarray
    """For each root, the root whose subgraph its mentions get: itself, another, or -1 where it is dropped."""


class Masker:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.mask_id = tokenizer.mask_id
        self.is_text = np.ones(tokenizer.vocab_size, bool)
        self.is_text[tokenizer.special_ids] = False
        self.text_ids = np.flatnonzero(self.is_text)

    def __call__(self, sample: Sample, random: np.random.Generator) -> Masked:
        tokens = sample.tokens.copy()
        predicted = np.flatnonzero((random.random(len(tokens)) < MLM_SHARE) & self.is_text[tokens])
        fate = random.random(len(predicted))
        tokens[predicted[fate < MASKED]] = self.mask_id
        replaced = predicted[fate >= 1 - RANDOM]
        tokens[replaced] = self.text_ids[random.integers(len(self.text_ids), size=len(replaced))]

        shown = _hide_entities(int(sample.subgraph.levels[0]), random)
        roots = shown[sample.mentions[:, 2]]
        item = Item(tokens, sample.second, sample.mentions[roots >= 0, 0], roots[roots >= 0], sample.subgraph)
        return Masked(sample, item, predicted, shown)


def _hide_entities(roots: int, random: np.random.Generator) -> np.ndarray:
    """Fates fall on entities, not on mentions, or one mention would give away the answer for its twin."""
    fate = random.random(roots)
    shown = np.where(fate < DROPPED, -1, np.arange(roots))
    for root in np.flatnonzero(fate >= 1 - SWAPPED).tolist():
        others = np.flatnonzero((fate >= DROPPED) & (np.arange(roots) != root))
        if len(others):
            shown[root] = random.choice(others)
    return shown


def visible_entities(subgraph: Subgraph, roots: np.ndarray, hops: int) -> np.ndarray:
    """Every entity whose vector reaches the model from these roots."""
    nodes, seen = roots, subgraph.roots[roots]
    owner = np.repeat(np.arange(len(subgraph.offsets) - 1), np.diff(subgraph.offsets))
    for hop in range(hops):
        edges = np.flatnonzero(np.isin(owner, nodes))
        # Self edges keep the earlier hops' entities in the set.
        seen = subgraph.entity[edges]
        if hop + 1 < hops:
            nodes = subgraph.row[edges]
    return seen
