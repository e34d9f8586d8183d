"""The head that reads a question as a path: its form, a step for each hop, and a step for each condition."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dkplm.model.batch import Batch
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel, DkplmOutput
from dkplm.model.scorers import NAME_MATCH, RelationQuery
from dkplm.questions.meaning import CONDITIONS, REFUSALS, split_scores

ATTENTION_LOSS = 0.3
"""The weight of the loss on the S-GNN's own scores, which makes its layers attend along the path."""


class AskHead(RelationQuery):
    """A hop's logit is the S-GNN's score at that depth, plus that of a query from the words that the hop attends to.

    Both are products with the relation keys, so no weight belongs to one relation.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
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

    def read(
        self, hidden: Tensor, readouts: Tensor, topics: Tensor, batch: Batch, output: DkplmOutput
    ) -> tuple[Tensor, Tensor]:
        """The log-probabilities that `split_scores` takes, and the S-GNN's part of the hops' logits.

        `readouts` [N, 1 + CONDITIONS + L] are rows of `hidden`, padded with -1. `topics` [N] count the batch's tokens.
        """
        keys, width = output.relation_keys, hidden.shape[1]
        assert keys is not None
        topic, conditions, tokens = F.embedding(readouts.clamp(min=0), hidden).tensor_split([1, 1 + CONDITIONS], dim=1)
        weights = self.attention(tokens).masked_fill(readouts[:, 1 + CONDITIONS :, None] < 0, -torch.inf).softmax(1)
        whole, by_hop = F.layer_norm(weights.mT @ tokens, (width,)).tensor_split([1], dim=1)
        own = torch.cat([by_hop, F.layer_norm(conditions, (width,))], dim=1)
        states = torch.cat([own, whole.expand_as(own)], dim=2)
        query = self.make_query(states).add(F.pad(own, (0, keys.shape[1] - width)), alpha=NAME_MATCH / width**0.5)
        logits = torch.cat([self.no_condition(states), F.linear(query, keys[1:])], dim=2).float()
        sgnn = self._sgnn_scores(topics, batch, output)
        logits = logits + F.pad(sgnn, (0, len(keys) - sgnn.shape[2], 0, own.shape[1] - sgnn.shape[1]))
        form = self.form(torch.cat([whole, F.layer_norm(topic, (width,))], dim=2)).float().flatten(1)
        return torch.cat([form.log_softmax(1), logits.log_softmax(2).flatten(1)], dim=1), sgnn

    def read_batch(self, encoder: DkplmModel, batch: Batch, readouts: Tensor) -> tuple[Tensor, Tensor]:
        """`read` for a batch of questions alone, whose `readouts` count its tokens."""
        output = encoder(batch := batch.to(encoder.device))
        return self.read(output.last_hidden_state, readouts, readouts[:, 0], batch, output)

    def loss(self, scores: Tensor, sgnn: Tensor, meanings: Tensor) -> Tensor:
        """The sum over the questions. `meanings` [N, P, 1 + a meaning] has each one's cost first."""
        forms, steps = split_scores(scores, self.hops)
        cost, targets = meanings[..., 0], meanings[..., 1:].long() + 1

        def picked(table: Tensor, first: int, beyond: int = 0) -> Tensor:
            """[N, P]. A part that is not known, or is `beyond` the table, finds a zero."""
            return F.pad(table, (1, beyond)).gather(2, targets[..., first : first + table.shape[1]].mT).sum(1)

        whole = picked(forms[:, None], 0) + picked(steps, 1) - cost
        attention = picked(sgnn.log_softmax(2), 1, steps.shape[2] - sgnn.shape[2]) - cost
        return -whole.logsumexp(1).add(attention.logsumexp(1), alpha=ATTENTION_LOSS).sum()
