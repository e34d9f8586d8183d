"""The knowledge fusion encoder (Eq. 10): the backbone's upper layers, each with an entity stream beside it."""

from torch import Tensor

from dkplm.batching.batch import Batch, Rows
from dkplm.model.config import DkplmConfig
from dkplm.model.preset import PresetLinear
from dkplm.model.sublayers import Residual, SelfAttention, select
from dkplm.model.text_encoder import TextLayer
from dkplm_kernels import project

ENTITY_EPS = 1e-5


class Aggregator(TextLayer):
    """Tokens [T, hidden] and mentions [M, entity] -> the same. With `rows`, only those tokens come out.

    Each stream attends to itself, then both share one hidden layer, h = gelu(W_text w + W_entity e + b).
    A token with no mention takes the backbone's own path. A family's aggregator inherits from this and from its layer.
    """

    def __init__(self, config: DkplmConfig, index: int) -> None:
        super().__init__(config, index)
        size, last = config.entity_size, index == config.num_hidden_layers - 1
        self.entity_attention = SelfAttention(config, size, config.entity_heads, ENTITY_EPS)
        # W_entity starts at zero, so a new model equals its backbone.
        self.entity_intermediate = PresetLinear(size, config.intermediate_size, gain=0)
        # No loss reads the mentions after the last aggregator, so a projection there would never be trained.
        self.entity_output = None if last else Residual(config, config.intermediate_size, size, ENTITY_EPS)

    def forward(  # type: ignore[override]
        self, tokens: Tensor, entities: Tensor, batch: Batch, rows: Rows | None = None
    ) -> tuple[Tensor, Tensor]:
        tokens = self.attend(tokens, batch, rows)
        entities = self.entity_attention(entities, batch.mention_layout)
        mentions = (rows or batch).mention_index
        if self.entity_output is None:
            inputs = entities if mentions else _on_rows(entities, batch, rows)
            return self.feed_forward(tokens, self.entity_intermediate(inputs), mentions)[0], entities
        skip, term = project(entities, self.entity_intermediate.weight, None, backend=self.config.kernel)
        tokens, hidden = self.feed_forward(tokens, term, mentions, pick=True)
        return tokens, self.entity_output(hidden, skip)


def _on_rows(entities: Tensor, batch: Batch, rows: Rows | None) -> Tensor:
    """One vector for each of `rows`: the sum of the mentions on that token, which is zero if it has none."""
    return select(batch.mention_index.sum(entities), rows)
