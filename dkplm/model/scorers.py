"""The scorers, which give the S-GNN a score for every signed relation from the text."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dkplm.batching.batch import Batch
from dkplm.model.config import DkplmConfig
from dkplm.model.preset import Linear, PresetLinear
from dkplm.model.vectors import Tables
from dkplm_kernels import MentionIndex

NAME_MATCH = 20.0
"""The weight of the cosine between a text and a relation's name. It is what an untrained named scorer goes by."""


class PaperScorer(nn.Module):
    """Eq. 7-8. The first tokens' states [B, hidden] -> [B, signed relations], in fp32.

    A key depends on the signed relation alone, so q·(W r + b) is (q W)·r plus a term that the softmax cancels.
    `key.weight` is the transpose of the paper's key matrix.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.query = nn.Linear(config.hidden_size, config.entity_size)
        self.key = PresetLinear(config.entity_size, config.entity_size, gain=1)

    def forward(self, text: Tensor, relation_table: Tensor) -> Tensor:
        query = self.key(torch.tanh(self.query(text)))
        with torch.autocast(text.device.type, enabled=False):
            return query.float() @ relation_table.float().T


@torch.no_grad()
def relation_keys(words: Tensor, tables: Tables) -> Tensor:
    """The word embeddings [vocabulary, hidden] -> [steps, key], each [name, ±name, vector, direction].

    A name is the mean word embedding of the relation's label and aliases, at unit length. No parameter belongs to one
    relation, so a relation that a later graph adds has a key too. The self edge's key is zero. The signed
    relations come first, and then the attributes of literal values, which have no vector.
    """
    relation, sides = tables.directions
    sides = sides.to(words.dtype)
    names = F.normalize(F.embedding_bag(tables.name_tokens, words, tables.name_starts), dim=1).index_select(0, relation)
    incoming, outgoing = sides.split(1, dim=1)
    signed_names = [names * (outgoing + incoming), names * (outgoing - incoming)]
    vectors = tables.relation.to(words.dtype)
    vectors = F.pad(vectors, (0, 0, 0, len(sides) - len(vectors))) if len(sides) > len(vectors) else vectors
    return torch.cat([*signed_names, vectors, sides], dim=1)


class RelationQuery(nn.Module):
    """Two tokens' states side by side [rows, 2 hidden] -> queries for the relation keys [rows, key]."""

    def __init__(self, config: DkplmConfig, inner: int | None = None) -> None:
        super().__init__()
        self.dense = Linear(2 * config.hidden_size, inner or config.hidden_size)
        self.query = Linear(inner or config.hidden_size, config.key_size)

    def make_query(self, states: Tensor) -> Tensor:
        return self.query(F.gelu(self.dense(states)))


class _SumAndPick(torch.autograd.Function):
    """`tokens`, `masks @ tokens` and `tokens[rows]`, with one [T, hidden] gradient where autograd would add three.

    The backward pass overwrites the first output's gradient, so give that output to the next layer and nothing else.
    """

    @staticmethod
    def forward(ctx: Any, tokens: Tensor, masks: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        ctx.save_for_backward(masks, rows)
        return tokens.view_as(tokens), masks @ tokens, tokens.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_sums: Tensor, grad_picked: Tensor) -> tuple[Tensor, None, None]:
        masks, rows = ctx.saved_tensors
        return grad.addmm_(masks.T, grad_sums.to(masks.dtype)).index_add_(0, rows, grad_picked), None, None


class NamedScorer(RelationQuery):
    """The text encoder's states [T, hidden] -> [depths × B + roots, signed relations], in fp32.

    Each sequence has a row for the second hop, from the mean of its tokens. A model that reads questions has another
    for each further hop. Each root then has one for the first, from that mean and its own mentions.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
        self.depths = max(config.hops - 1, 1) if config.question_hops else 1
        self.deeper = nn.Embedding(self.depths - 1, config.hidden_size) if self.depths > 1 else None

    def forward(self, tokens: Tensor, batch: Batch, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The scores, and the tokens again, for the next layer."""
        offsets, width = batch.token_layout.offsets, tokens.shape[1]
        sequences = len(offsets) - 1
        # A product with the sequences' masks sums in fp32 on every device, which index_add does not.
        places = torch.arange(len(tokens), device=tokens.device)
        masks = (places >= offsets[:-1, None]) & (places < offsets[1:, None])
        tokens, sums, mentions = _SumAndPick.apply(tokens, masks.to(tokens.dtype), batch.mention_token)
        text = F.layer_norm(sums, (width,))
        text = torch.cat([*[text] * self.depths, text.index_select(0, batch.blocks[-1].sequence)])
        own = MentionIndex(batch.mention_root + self.depths * sequences, len(text)).sum(mentions)
        if self.deeper is not None:
            hops = self.deeper(torch.arange(self.depths - 1, device=own.device)).repeat_interleave(sequences, dim=0)
            own = own + F.pad(hops, (0, 0, sequences, len(own) - self.depths * sequences))
        query = self.make_query(torch.cat([F.layer_norm(own, (width,)), text], dim=1))
        query = query.add(F.pad(text, (0, keys.shape[1] - width)), alpha=NAME_MATCH / width**0.5)
        return F.linear(query, keys).float(), tokens
