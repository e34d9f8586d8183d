"""The text encoder (Eq. 1): the embeddings and the lower layers. Each family in `backbones` subclasses them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dkplm.batching.batch import Batch, Rows
from dkplm.model.config import DkplmConfig
from dkplm.model.sublayers import activation_of
from dkplm_kernels import FeedForward, MentionIndex, feed_forward, resolve_backend

KEEPING_SHARE = 0.3
"""On a GPU, this share of the layers keeps its feed-forward activations for the backward pass. The rest recompute them.

Recomputing saves a quarter of a layer's memory, and adds a tenth to its elementwise traffic.
"""


class WordEmbedding(nn.Embedding):
    """It also looks up the markers, whose ids follow the vocabulary's."""

    marker: Sequence[nn.Embedding] = ()
    """Their table, if any. In a list it is no submodule, so it is saved under one name only."""

    def forward(self, tokens: Tensor) -> Tensor:
        if not self.marker:
            return super().forward(tokens)
        marker, words = tokens - self.num_embeddings, super().forward(tokens.clamp(max=self.num_embeddings - 1))
        return torch.where((marker >= 0)[..., None], self.marker[0](marker.clamp(min=0)), words)


class InputEmbeddings(nn.Module):
    """A subclass's `forward` takes the batch, and gives [T, hidden]."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.config = config
        self.word = WordEmbedding(config.vocab_size, config.hidden_size)
        self.marker = nn.Embedding(config.markers, config.hidden_size) if config.markers else None
        self.word.marker = [self.marker] if self.marker else ()

    def look_up(self, batch: Batch) -> Tensor:
        if batch.embeds is not None:
            return batch.embeds
        if self.marker is not None and resolve_backend(self.config.kernel, batch.tokens.device) == "triton":
            # With a GPU's large batches, joining the tables moves less memory than two lookups for every token.
            return F.embedding(batch.tokens, torch.cat([self.word.weight, self.marker.weight]))
        return self.word(batch.tokens)


class TextLayer(nn.Module):
    """Layer `index` of the backbone. [T, hidden] -> [T, hidden], or only the tokens that `rows` names."""

    def __init__(self, config: DkplmConfig, index: int) -> None:
        super().__init__()
        self.config, self.activation = config, activation_of(config)
        self.recomputes = index >= int(KEEPING_SHARE * config.num_hidden_layers)
        self.trains_in_fp8 = False

    @property
    def fp8(self) -> bool:
        """Whether the backbone's matrices multiply in fp8. Validation scores them as prediction uses them."""
        return self.trains_in_fp8 and self.training

    def attend(self, tokens: Tensor, batch: Batch, rows: Rows | None) -> Tensor:
        """The attention sublayer, with its residual connection."""
        raise NotImplementedError

    def feed_forward(
        self, tokens: Tensor, term: Tensor | None = None, mentions: MentionIndex | None = None, pick: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """The feed-forward sublayer, and `picked`. The last three arguments go to `mlp`."""
        raise NotImplementedError

    def mlp(self, x: Tensor, weight: Tensor, bias: Tensor | None, output_weight: Tensor, **entity: Any) -> FeedForward:
        """`dkplm_kernels.feed_forward` with this layer's settings."""
        settings: dict[str, Any] = {"recompute": self.recomputes, "fp8": self.fp8, "backend": self.config.kernel}
        return feed_forward(x, weight, bias, output_weight, self.activation, **entity | settings)

    def forward(self, tokens: Tensor, batch: Batch, rows: Rows | None = None) -> Tensor:
        return self.feed_forward(self.attend(tokens, batch, rows))[0]
