"""Blanked entities: an entity's mentions become one mask each, and the model points at the fact that leads to it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dkplm.batching.blanks import BlankLabels, Candidates, blank_labels
from dkplm.graph import signed
from dkplm.model.config import DkplmConfig
from dkplm.model.scorers import RelationQuery
from dkplm.pretraining.data import Example, Examples
from dkplm.pretraining.objectives.base import Encoding, Objective, choice_sums

HEAD_ODDS = 0.15
"""The odds of blanking a fact's head against blanking its tail. A tail often has thousands of heads to choose among."""
DEGREE_SCALE = 10.0
"""Brings the log of a degree to about the size of an entity vector, which is 1."""


def attention_logits(labels: BlankLabels, encoding: Encoding, extra: Tensor | None = None) -> Tensor:
    """[N, C]: the S-GNN's score for each edge, plus its relation's in `extra` [Q, signed relations]."""
    table, rows = encoding.root_scores
    scores = table.index_select(0, rows[labels.roots])
    scores = scores if extra is None else scores + extra
    logits = scores.flatten().index_select(0, labels.score.flatten()).view_as(labels.score)
    return logits.masked_fill(labels.padding, -torch.inf)


class BlankHead(nn.Module):
    """An edge's logit has three terms: the S-GNN's own score, a query at the mask for the edge's relation, and the
    fit between the mask and the far entity. With equal attention the model has only the last.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.relation = RelationQuery(config) if config.knowledge == "attention" else None
        self.entity = nn.Linear(config.hidden_size, config.entity_size + 1)

    def logits(self, hidden: Tensor, labels: BlankLabels, encoding: Encoding) -> Tensor:
        """[N, C]."""
        blanks, mentions = hidden.split([len(labels.score), len(labels.roots)])
        at_mask = None
        if self.relation is not None:
            query = self.relation.make_query(torch.cat([blanks.index_select(0, labels.root_blank), mentions], dim=1))
            at_mask = F.linear(query, encoding.keys)
        far = torch.cat([encoding.tables.entity[labels.entity], labels.log_degree[..., None] / DEGREE_SCALE], dim=2)
        return attention_logits(labels, encoding, at_mask) + (far * self.entity(blanks)[:, None]).sum(2)

    def forward(self, hidden: Tensor, labels: BlankLabels, encoding: Encoding) -> dict[str, Tensor]:
        return choice_sums("blank", self.logits(hidden, labels, encoding), labels.wrong)


class Blank(Objective):
    name, head, rewrite_share = "blank", BlankHead, 0.3
    knowledge = "attention", "mean"
    summary = "blanks filled {blank_accuracy:.1%} (chance {blank_chance:.1%})"

    def rewrite(self, example: Example, random: np.random.Generator) -> None:
        if not len(example.facts):
            return
        near, _, answer = example.draw_fact(HEAD_ODDS, random)
        deleted = np.zeros(len(example.tokens), bool)
        for first, last, _ in example.mentions[example.mentions[:, 2] == answer]:
            example.tokens[first], deleted[first + 1 : last] = self.data.tokenizer.mask_id, True
        example.delete_tokens(deleted)
        example.shown[answer] = -1
        example.reserved[[near, answer]] = True
        example.notes[self.name] = answer

    def _candidates(self, example: Example, first_token: int, first_root: int) -> Candidates:
        """The shown entities' edges, and the stated facts that the cap kept out of them."""
        subgraph, answer = example.subgraph, example.notes[self.name]
        is_shown = example.shown == np.arange(len(example.shown))
        edges = np.stack([subgraph.nodes, subgraph.relation, subgraph.entity], axis=1)
        edges = edges[: subgraph.offsets[len(is_shown)]]
        stated = example.facts[example.facts[:, 2] == answer]
        stated[:, 2] = example.entities[answer]
        edges = np.concatenate([edges[(edges[:, 1] != signed.SELF) & (edges[:, 2] != stated[0, 2])], stated])
        edges = edges[is_shown[edges[:, 0]]]
        roots, edges[:, 0] = np.unique(edges[:, 0], return_inverse=True)
        tokens = first_token + example.mentions[np.unique(example.mentions[:, 2], return_index=True)[1], 0]
        return Candidates(tokens[answer], first_root + roots, tokens[roots], edges)

    def labels(self, examples: Examples) -> BlankLabels:
        noted = examples.noted_by(self.name)
        blanks = [self._candidates(one, examples.token_starts[at], examples.root_starts[at]) for at, one in noted]
        labels = blank_labels(self.data.graph, blanks, [one.entities[one.notes[self.name]] for _, one in noted])
        if examples.validating:
            labels.baselines["blank_chance"] = float(((~labels.wrong).sum(1) / (~labels.padding).sum(1)).sum())
            labels.counts["blank_chance"] = len(blanks)
        return labels
