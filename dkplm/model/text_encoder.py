"""The text encoder (Eq. 1): the backbone's embeddings and its lower layers."""

import torch
from torch import Tensor, nn

from dkplm.model.batch import Batch
from dkplm.model.config import DkplmConfig
from dkplm.model.sublayers import Residual, SelfAttention, activation_of
from dkplm_kernels import MentionIndex, add_norm, feed_forward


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

    def look_up(self, tokens: Tensor) -> Tensor:
        if self.marker is None:
            return self.word(tokens)
        marker = tokens - self.config.vocab_size
        words = self.word(tokens.clamp(max=self.config.vocab_size - 1))
        return torch.where((marker >= 0)[:, None], self.marker(marker.clamp(min=0)), words)

    def forward(self, batch: Batch) -> Tensor:
        config, norm = self.config, self.norm
        words, places, bias = self.look_up(batch.tokens), self.position(batch.positions + config.first_position), None
        if config.type_vocab_size == 1:
            # RoBERTa has one token type, for both texts of a pair.
            bias = self.token_type.weight.flatten()
        else:
            words = words + self.token_type(batch.token_types)
        dropout = config.hidden_dropout_prob if self.training else 0.0
        return add_norm(
            words, bias, places, norm.weight, norm.bias, norm.eps, dropout, drop_output=True, backend=config.kernel
        )


class TextLayer(nn.Module):
    """One layer of the backbone. [T, hidden] -> [T or `rows`, hidden]."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        size, eps = config.hidden_size, config.layer_norm_eps
        self.config, self.activation = config, activation_of(config)
        self.attention = SelfAttention(config, size, config.num_attention_heads, eps)
        self.intermediate = nn.Linear(size, config.intermediate_size)
        self.output = Residual(config, config.intermediate_size, size, eps)

    def attend(self, tokens: Tensor, batch: Batch, rows: Tensor | None) -> Tensor:
        return self.attention(tokens, batch.token_layout, rows)

    def feed_forward(
        self, tokens: Tensor, term: Tensor | None = None, mentions: MentionIndex | None = None, pick: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        weights = self.intermediate.weight, self.intermediate.bias, self.output.dense.weight
        skip, product, picked = feed_forward(
            tokens, *weights, self.activation, term=term, mentions=mentions, pick=pick, backend=self.config.kernel
        )
        return self.output.finish(product, skip), picked

    def forward(self, tokens: Tensor, batch: Batch, rows: Tensor | None = None) -> Tensor:
        return self.feed_forward(self.attend(tokens, batch, rows))[0]
