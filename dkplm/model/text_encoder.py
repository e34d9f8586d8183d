"""The text encoder (Eq. 1): the backbone's embeddings and its lower layers."""

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from dkplm.model.attention import Residual, SelfAttention
from dkplm.model.batch import Batch
from dkplm.model.config import DkplmConfig


class InputEmbeddings(nn.Module):
    """Token ids [T] -> [T, hidden]."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.config = config
        self.word = nn.Embedding(config.vocab_size, config.hidden_size)
        self.marker = nn.Embedding(config.markers, config.hidden_size) if config.markers else None
        self.position = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.token_type = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, batch: Batch) -> Tensor:
        config = self.config
        if self.marker is None:
            hidden = self.word(batch.tokens)
        else:
            marker = batch.tokens - config.vocab_size
            words = self.word(batch.tokens.clamp(max=config.vocab_size - 1))
            hidden = torch.where((marker >= 0)[:, None], self.marker(marker.clamp(min=0)), words)
        # RoBERTa has one token type, for both texts of a pair.
        hidden = hidden + self.token_type(batch.token_types.clamp(max=config.type_vocab_size - 1))
        hidden = hidden + self.position(batch.positions + config.first_position)
        return self.dropout(self.norm(hidden))


class TextLayer(nn.Module):
    """One layer of the backbone. [T, hidden] -> [T, hidden]."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        size, dropout, eps = config.hidden_size, config.hidden_dropout_prob, config.layer_norm_eps
        self.attention = SelfAttention(
            size, config.num_attention_heads, dropout, config.attention_probs_dropout_prob, eps
        )
        self.intermediate = nn.Linear(size, config.intermediate_size)
        self.activation = ACT2FN[config.hidden_act]
        self.output = Residual(config.intermediate_size, size, dropout, eps)

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        tokens = self.attention(tokens, batch.token_layout)
        return self.output(self.activation(self.intermediate(tokens)), tokens)
