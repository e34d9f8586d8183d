"""Marked pairs: name the relation between two marked mentions, with the edge between them cut."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from dkplm.batching.batch import Array
from dkplm.batching.collate import NOTHING, join
from dkplm.batching.markers import NO_RELATION, cut_pair, place_markers
from dkplm.graph import signed
from dkplm.model.scorers import RelationQuery
from dkplm.pretraining.data import Example, Examples, PretrainingData
from dkplm.pretraining.objectives.base import Encoding, Labels, Objective, choice_sums

HIDDEN = 0.3
"""The share of marked entities whose subgraph is withheld, as it is for a name that the graph lacks."""
HEAD_FIRST = 0.7
"""How often the first marked mention is the fact's head."""
UNRELATED = 0.15
"""How often a text that states a fact is asked about a pair with no edge, if it has one."""
NAMES_ALONE = 0.6
"""The share of graph sentences that lose their other words, which would spell out the answer."""


@dataclass(kw_only=True)
class PairLabels(Labels):
    """`tokens` has the opening markers of each pair's first and second mention."""

    wrong: Array
    """[N, signed relations], false at each relation that leads from the first entity to the second."""
    log_prior: Array
    """[N, signed relations]."""


class PairHead(RelationQuery):
    """The markers' states [2 N, hidden] -> logits [N, signed relations]: dot products with the relation keys."""

    def logits(self, hidden: Tensor, encoding: Encoding) -> Tensor:
        return F.linear(self.make_query(hidden.reshape(-1, 2 * hidden.shape[1])), encoding.keys).float()

    def forward(self, hidden: Tensor, labels: PairLabels, encoding: Encoding) -> dict[str, Tensor]:
        return choice_sums("pair", self.logits(hidden, encoding) + labels.log_prior, labels.wrong)


class Pair(Objective):
    """Each relation's log frequency is added to its logit in training alone (logit adjustment).

    The head then learns the evidence for a relation, and not that the corpus states only some of them.
    """

    name, head, markers, rewrite_share = "pair", PairHead, 4, 0.62
    knowledge = "attention", "mean", "static"
    summary = "pairs named {pair_accuracy:.1%}"

    def __init__(self, data: PretrainingData) -> None:
        super().__init__(data)
        counts = data.stated_relations + 0.5
        self.log_prior = np.log(counts / counts.mean(1, keepdims=True)).astype(np.float32)
        self.log_prior[:, NO_RELATION] = 0, self.log_prior[1].min()

    def _choose_roots(self, example: Example, random: np.random.Generator) -> np.ndarray:
        facts, roots = example.facts, len(example.entities)
        unrelated = ~np.eye(roots, dtype=bool)
        unrelated[facts[:, 0], facts[:, 2]] = False
        if not len(facts) or (random.random() < UNRELATED and unrelated.any()):
            return random.choice(np.argwhere(unrelated))
        return random.choice(facts[signed.is_outgoing(facts[:, 1]) == (random.random() < HEAD_FIRST)])[::2]

    def rewrite(self, example: Example, random: np.random.Generator) -> None:
        if len(example.entities) < 2 or len(example.tokens) + self.markers > self.data.config.max_tokens:
            return
        if example.sample.fact is not None and random.random() < NAMES_ALONE:
            deleted = np.r_[False, np.ones(len(example.tokens) - 2, bool), False]
            for first, last, _ in example.mentions:
                deleted[first:last] = False
            example.delete_tokens(deleted)
        roots = self._choose_roots(example, random)
        marked = example.closest_mentions(*roots)
        before, kinds = place_markers(example.mentions[marked, :2])
        example.insert_tokens(before, self.data.config.vocab_size + kinds)
        # As in fine-tuning, a marked mention sits on its opening marker.
        example.mentions[marked, 0] -= 1

        example.reserved[roots] = True
        example.shown[roots[random.random(2) < HIDDEN]] = -1
        pair, hops = example.entities[roots], self.data.config.subgraph_hops
        example.subgraph, bare = cut_pair(self.data.graph, example.subgraph, pair, hops, hide_vector=True)
        example.shown[bare] = -1
        facts = example.facts[(example.facts[:, ::2] == roots).all(1)]
        example.notes[self.name] = example.mentions[marked, 0], facts[:, 1] if len(facts) else [NO_RELATION]

    def labels(self, examples: Examples) -> PairLabels:
        noted = examples.noted_by(self.name)
        log_prior = self.log_prior[[int(example.sample.fact is not None) for _, example in noted]]
        wrong = np.ones(log_prior.shape, bool)
        for row, (_, example) in zip(wrong, noted, strict=True):
            row[example.notes[self.name][1]] = False
        tokens = join([NOTHING, *(examples.token_starts[at] + example.notes[self.name][0] for at, example in noted)])
        counts: dict[str, float] = dict.fromkeys(("pair_loss", "pair_accuracy"), len(noted))
        return PairLabels(tokens=tokens, wrong=wrong, log_prior=log_prior, counts=counts)
