"""The head that reads a question as a path: its form, a step for each hop, and a step for each condition."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dkplm.batching.batch import Batch
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel, DkplmOutput
from dkplm.model.scorers import NAME_MATCH, RelationQuery
from dkplm.questions.meaning import CONDITIONS, REFUSALS, UNKNOWN

ATTENTION_LOSS = 0.3
"""The weight of the loss on the S-GNN's own scores, which makes its layers attend along the path."""
INNER = 384
"""The most units between a hop's words and its query. More would take a large model past its budget of time."""


class PathLogits(NamedTuple):
    """For N questions, in fp32."""

    forms: Tensor
    """[N, forms]."""
    steps: Tensor
    """[N, hops + CONDITIONS, steps]."""
    sgnn: Tensor
    """[N, S-GNN layers, signed relations]: the S-GNN's part of the first hops' logits."""

    def scores(self) -> Tensor:
        """The log-probabilities that `split_scores` takes."""
        return torch.cat([self.forms.log_softmax(1), self.steps.log_softmax(2).flatten(1)], dim=1)

    def losses(self, meanings: Tensor, reduction: str = "none") -> list[Tensor]:
        """The cross-entropies of each field, given one meaning for each question."""
        first = meanings[:, 1 : 1 + self.sgnn.shape[1]]
        if self.sgnn.shape[2] < self.steps.shape[2]:
            # The S-GNN has no edge to a literal value.
            first = first.masked_fill(first >= self.sgnn.shape[2], UNKNOWN)
        return [
            F.cross_entropy(logits.flatten(0, -2), targets.flatten(), ignore_index=UNKNOWN, reduction=reduction)
            for logits, targets in zip(self, (meanings[:, 0], meanings[:, 1:], first), strict=True)
        ]

    def marginal_loss(self, meanings: Tensor) -> Tensor:
        """The sum over questions that may have any of P meanings. [N, P, 1 + a meaning] has each one's cost first."""
        questions, choices = meanings.shape[:2]
        repeated = PathLogits(*(logits.repeat_interleave(choices, dim=0) for logits in self))
        losses = repeated.losses(meanings[..., 1:].flatten(0, 1).long())
        widths = 1, self.steps.shape[1], self.sgnn.shape[1]
        form, steps, sgnn = (
            loss.view(questions, choices, width).sum(2) for loss, width in zip(losses, widths, strict=True)
        )
        whole, attention = ((-loss - meanings[..., 0]).logsumexp(1) for loss in (form + steps, sgnn))
        return -(whole + ATTENTION_LOSS * attention).sum()


class AskHead(RelationQuery):
    """A hop's logit is the S-GNN's score at that depth, plus that of a query from the words that the hop attends to.

    Both are products with the relation keys, so no weight belongs to one relation.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config, min(config.hidden_size, INNER))
        self.hops = config.question_hops
        self.attention = nn.Linear(config.hidden_size, self.hops + 1)
        self.form = nn.Linear(2 * config.hidden_size, len(REFUSALS) + self.hops)
        self.no_condition = nn.Linear(2 * config.hidden_size, 1)

    def _sgnn_scores(self, topics: Tensor, batch: Batch, output: DkplmOutput) -> Tensor:
        """[N, S-GNN layers, signed relations], from the topic outwards. A topic that is no entity has no first."""
        assert output.relation_scores
        (table, roots), sequences = output.relation_scores[-1], len(batch.first_tokens)
        root_of_token = roots.new_full(batch.tokens.shape, -1).index_put_(
            (batch.mention_token,), roots[batch.mention_root]
        )
        first = root_of_token[topics]
        sequence = torch.searchsorted(batch.token_layout.offsets[1:], topics.int(), right=True, out_int32=True)
        deeper = (sequence + at * sequences for at in range(min(len(output.relation_scores), self.hops) - 1))
        rows = torch.stack([first, *deeper], dim=1)
        return F.embedding(rows.clamp(min=0), table) * (rows >= 0)[..., None]

    def read(self, hidden: Tensor, readouts: Tensor, topics: Tensor, batch: Batch, output: DkplmOutput) -> PathLogits:
        """`readouts` [N, 1 + CONDITIONS + L] are rows of `hidden`, padded with -1. `topics` are the batch's tokens."""
        keys, width, names = output.relation_keys, hidden.shape[1], 1 + CONDITIONS
        assert keys is not None
        named, tokens = F.embedding(readouts.clamp(min=0), hidden).split([names, readouts.shape[1] - names], dim=1)
        weights = self.attention(tokens).masked_fill(readouts[:, names:, None] < 0, -torch.inf).softmax(1)
        summaries = F.layer_norm(torch.cat([weights.mT @ tokens, named], dim=1), (width,))
        whole, by_hop, topic, conditions = summaries.split([1, self.hops, 1, CONDITIONS], dim=1)
        own = torch.cat([by_hop, conditions], dim=1)
        states = torch.cat([own, whole.expand_as(own)], dim=2)
        query = self.make_query(states).add(F.pad(own, (0, keys.shape[1] - width)), alpha=NAME_MATCH / width**0.5)
        steps = torch.cat([self.no_condition(states), F.linear(query, keys[1:])], dim=2)
        sgnn = self._sgnn_scores(topics, batch, output)
        steps = steps + F.pad(sgnn, (0, len(keys) - sgnn.shape[2], 0, own.shape[1] - sgnn.shape[1]))
        return PathLogits(self.form(torch.cat([whole, topic], dim=2)).float().flatten(1), steps, sgnn)

    def read_batch(self, encoder: DkplmModel, batch: Batch, readouts: Tensor) -> PathLogits:
        """`read` for a batch of questions alone, whose `readouts` count its tokens."""
        output = encoder(batch := batch.to(encoder.device))
        return self.read(output.last_hidden_state, readouts, readouts[:, 0], batch, output)
