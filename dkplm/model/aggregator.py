"""The knowledge fusion encoder (Eq. 10): the backbone's upper layers, each with an entity stream beside it."""

from torch import Tensor

from dkplm.model.attention import Residual, SelfAttention
from dkplm.model.batch import Batch
from dkplm.model.config import DkplmConfig
from dkplm.model.preset import PresetLinear
from dkplm.model.text_encoder import TextLayer


class Aggregator(TextLayer):
    """Tokens [T, hidden] and mentions [M, entity] -> the same.

    Each stream attends to itself, then both share one hidden layer, h = gelu(W_text w + W_entity e + b).
    A token with no mention takes the backbone's own path.
    """

    def __init__(self, config: DkplmConfig, *, last: bool) -> None:
        super().__init__(config)
        size, dropout, eps = config.entity_size, config.hidden_dropout_prob, 1e-5
        self.entity_attention = SelfAttention(
            size, config.entity_heads, dropout, config.attention_probs_dropout_prob, eps
        )
        # W_entity starts at zero, so a new model equals its backbone.
        self.entity_intermediate = PresetLinear(size, config.intermediate_size, gain=0)
        # No loss reads the mentions after the last aggregator, so a projection there would never be trained.
        self.entity_output = None if last else Residual(config.intermediate_size, size, dropout, eps)

    def forward(self, tokens: Tensor, entities: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        tokens = self.attention(tokens, batch.token_layout)
        entities = self.entity_attention(entities, batch.mention_layout)
        hidden = self.intermediate(tokens)
        hidden = self.activation(hidden.index_add(0, batch.mention_token, self.entity_intermediate(entities)))
        if self.entity_output is not None:
            entities = self.entity_output(hidden.index_select(0, batch.mention_token), entities)
        return self.output(hidden, tokens), entities
