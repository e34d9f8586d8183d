"""Selection: an entity's attention should go to the facts that the text states about it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dkplm.batching.batch import Array
from dkplm.batching.collate import NOTHING, join
from dkplm.graph import signed
from dkplm.model.config import DkplmConfig
from dkplm.pretraining.data import Example, Examples
from dkplm.pretraining.objectives.base import Encoding, Labels, Objective

ABSENT_EDGES = 0.02
"""A relation that an entity lacks competes as this much of an edge, so that entities with few facts teach too."""


@dataclass(kw_only=True)
class SelectionLabels(Labels):
    roots: Array
    """[S]: the roots, among the batch's, that the text states a fact about."""
    edges: Array
    """[S, signed relations]: how many of each root's edges have each relation, up to 255."""
    stated: Array
    """[S, signed relations], true at the stated relations."""
    scored: Array
    """[S], true where the root has a real choice: a stated relation and another among its edges."""


class SelectionHead(nn.Module):
    """The negative log of the attention that each root pays to its stated relations. It has no weights."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()

    def forward(self, hidden: Tensor, labels: SelectionLabels, encoding: Encoding) -> dict[str, Tensor]:
        table, rows = encoding.root_scores
        # A stated fact counts as an edge also where the cap, or the pair objective, has removed it.
        edges = torch.maximum(labels.edges, labels.stated).float().clamp(min=ABSENT_EDGES)
        attention = (table.index_select(0, rows[labels.roots]) + edges.log()).log_softmax(1)
        sums = {"selection_loss": -attention.masked_fill(~labels.stated, -torch.inf).logsumexp(1).sum()}
        if "selection_accuracy" in labels.counts:
            first = attention.masked_fill(labels.edges == 0, -torch.inf).argmax(1, keepdim=True)
            sums["selection_accuracy"] = (labels.stated.gather(1, first)[:, 0] & labels.scored).sum()
        return sums


class Selection(Objective):
    name, head = "selection", SelectionHead
    knowledge = ("attention",)
    summary = (
        "stated relation first {selection_accuracy:.1%} "
        "(chance {selection_chance:.1%}, most frequent {selection_most_frequent:.1%})"
    )

    def _stated(self, example: Example) -> np.ndarray:
        near, relation, _ = example.facts.T
        wanted = example.shown[near] == near
        if self.data.config.scorer == "paper":
            # Eq. 8 gives a fact opposite keys at its two ends, so no query can raise both.
            wanted &= signed.is_outgoing(relation)
        return example.facts[wanted]

    def labels(self, examples: Examples) -> SelectionLabels:
        facts = [self._stated(example) for example in examples.items]
        near = join([some[:, 0] for some in facts], examples.root_starts)
        roots, row = np.unique(near, return_inverse=True)
        stated = np.zeros((len(roots), signed.count(self.data.graph.num_relations)), bool)
        stated[row, join([some[:, 1] for some in facts])] = True
        edges = np.zeros(stated.shape, np.uint8)
        for at, place in enumerate(examples.root_starts.searchsorted(roots, "right") - 1):
            subgraph, root = examples.items[place].subgraph, roots[at] - examples.root_starts[place]
            counts = np.bincount(subgraph.relation[subgraph.offsets[root] : subgraph.offsets[root + 1]])
            edges[at, : len(counts)] = counts.clip(max=255)
        labels = SelectionLabels(
            tokens=NOTHING,
            roots=roots,
            edges=edges,
            stated=stated,
            scored=np.zeros(len(roots), bool),
            counts={"selection_loss": len(roots)},
        )
        if examples.validating:
            self._add_baselines(labels)
        return labels

    def _add_baselines(self, labels: SelectionLabels) -> None:
        """Two choices that ignore the text: one at random, and the relation that training text states most often."""
        stated, offered = labels.stated, labels.edges > 0
        offered[:, signed.SELF] = False
        scored = (offered & stated).any(1) & (offered & ~stated).any(1)
        stated, offered, labels.scored = stated[scored], offered[scored], scored
        # The corpus decides, and the graph sentences break its ties.
        frequency = np.array([1, 1e-6]) @ self.data.stated_relations
        favourite = np.where(offered, frequency, -1).argmax(1)
        labels.baselines = {
            "selection_chance": float(((offered & stated).sum(1) / offered.sum(1)).sum()),
            "selection_most_frequent": float(stated[np.arange(len(stated)), favourite].sum()),
        }
        labels.counts |= dict.fromkeys(["selection_accuracy", *labels.baselines], len(stated))
