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
        table, roots = output.relation_scores[-1]
        sequences, tokens = len(batch.first_tokens), F.pad(batch.mention_token, (0, 1), value=len(batch.tokens))
        mention = torch.searchsorted(tokens, topics)
        sequence = torch.searchsorted(batch.token_layout.offsets.long(), topics, right=True) - 1
        first = F.pad(roots, (0, 1))[F.pad(batch.mention_root, (0, 1))[mention]].long()
        rows = torch.stack([first, *(sequence + at * sequences for at in range(len(output.relation_scores) - 1))], 1)
        has_row = F.pad((tokens[mention] == topics)[:, None], (0, rows.shape[1] - 1), value=True)
        return (F.embedding(rows, table) * has_row[..., None])[:, : self.hops]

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
        return self.read(output.last_hidden_state, readouts, readouts[:, 0].contiguous(), batch, output)

    def loss(self, scores: Tensor, sgnn: Tensor, meanings: Tensor) -> Tensor:
        """The sum over the questions. `meanings` [N, P, 1 + a meaning] has each one's cost first."""

        def picked(table: Tensor, targets: Tensor) -> Tensor:
            is_known = (targets >= 0) & (targets < table.shape[2])
            return (table.gather(2, (targets * is_known).mT).mT * is_known).sum(2)

        forms, steps = split_scores(scores, self.hops)
        cost, targets = meanings[..., 0].float(), meanings[..., 1:].long()
        whole = picked(forms[:, None], targets[..., :1]) + picked(steps, targets[..., 1:]) - cost
        attention = picked(sgnn.log_softmax(2), targets[..., 1 : 1 + sgnn.shape[1]]) - cost
        return -(whole.logsumexp(1) + ATTENTION_LOSS * attention.logsumexp(1)).sum()
