"""BERT: learnt positions and token types, and a LayerNorm after each residual connection."""

from typing import Any, ClassVar

from torch import Tensor, nn
from transformers import PreTrainedConfig

from dkplm.batching.batch import Batch, Rows
from dkplm.model.aggregator import Aggregator
from dkplm.model.backbones.family import Family
from dkplm.model.config import BACKBONE_FIELDS, DkplmConfig
from dkplm.model.sublayers import Residual, SelfAttention
from dkplm.model.text_encoder import InputEmbeddings, TextLayer
from dkplm_kernels import MentionIndex, add_norm


class BertEmbeddings(InputEmbeddings):
    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
        self.position = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.token_type = nn.Embedding(config.type_vocab_size, config.hidden_size) if config.type_vocab_size else None
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, batch: Batch) -> Tensor:
        config, norm = self.config, self.norm
        words, places, bias = self.look_up(batch), self.position(batch.positions + config.first_position), None
        if self.token_type is not None and config.type_vocab_size == 1:
            # RoBERTa has one token type, for both texts of a pair.
            bias = self.token_type.weight.flatten()
        elif self.token_type is not None:
            words = words + self.token_type(batch.token_types)
        dropout = config.hidden_dropout_prob if self.training else 0.0
        return add_norm(
            words, bias, places, norm.weight, norm.bias, norm.eps, dropout, drop_output=True, backend=config.kernel
        )


class BertLayer(TextLayer):
    def __init__(self, config: DkplmConfig, index: int) -> None:
        super().__init__(config, index)
        size, eps = config.hidden_size, config.layer_norm_eps
        self.attention = SelfAttention(config, size, config.num_attention_heads, eps)
        self.intermediate = nn.Linear(size, config.intermediate_size)
        self.output = Residual(config, config.intermediate_size, size, eps)

    def attend(self, tokens: Tensor, batch: Batch, rows: Rows | None) -> Tensor:
        return self.attention(tokens, batch.token_layout, rows, self.fp8)

    def feed_forward(
        self, tokens: Tensor, term: Tensor | None = None, mentions: MentionIndex | None = None, pick: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        weights = self.intermediate.weight, self.intermediate.bias, self.output.dense.weight
        skip, product, picked = self.mlp(tokens, *weights, term=term, mentions=mentions, pick=pick)
        return self.output.finish(product, skip, self.fp8), picked


class BertAggregator(Aggregator, BertLayer):
    pass


class Bert(Family):
    name = "bert"
    embeddings, layer, aggregator = BertEmbeddings, BertLayer, BertAggregator
    auto_class = "AutoModelForPreTraining"
    renames: ClassVar[tuple[tuple[str, str], ...]] = (
        (r"^\w+\.embeddings\.(\w+)_embeddings\.", r"dkplm.embeddings.\1."),
        (r"^\w+\.embeddings\.LayerNorm\.", "dkplm.embeddings.norm."),
        (r"^\w+\.encoder\.layer\.", "dkplm.layers."),
        (r"\.attention\.self\.", ".attention."),
        (r"\.intermediate\.dense\.", ".intermediate."),
        (r"^\w+\.pooler\.dense\.", "nsp_head.pooler."),
        (r"^cls\.seq_relationship\.", "nsp_head.classifier."),
        (r"^cls\.predictions\.(bias|transform)", r"mlm_head.\1"),
        (r"\.LayerNorm\.", ".norm."),
    )

    def settings(self, backbone: PreTrainedConfig) -> dict[str, Any]:
        if backbone.is_decoder or getattr(backbone, "position_embedding_type", "absolute") != "absolute":
            raise ValueError("it is a decoder, or has relative positions")
        return {field: getattr(backbone, field) for field in BACKBONE_FIELDS} | {"nsp": True}
