"""DistilBERT: BERT's layers under other names, with no token types and no dropout after attention's projection."""

from typing import Any

from transformers import PreTrainedConfig

from dkplm.model.aggregator import Aggregator
from dkplm.model.backbones.bert import BertEmbeddings, BertLayer
from dkplm.model.backbones.family import Family
from dkplm.model.config import DkplmConfig


class DistilBertLayer(BertLayer):
    def __init__(self, config: DkplmConfig, index: int) -> None:
        super().__init__(config, index)
        self.attention.output.dropout = 0.0


class DistilBertAggregator(Aggregator, DistilBertLayer):
    pass


class DistilBert(Family):
    name = "distilbert"
    embeddings, layer, aggregator = BertEmbeddings, DistilBertLayer, DistilBertAggregator
    renames = (
        (r"^distilbert\.embeddings\.(\w+)_embeddings\.", r"dkplm.embeddings.\1."),
        (r"^distilbert\.embeddings\.LayerNorm\.", "dkplm.embeddings.norm."),
        (r"^distilbert\.transformer\.layer\.", "dkplm.layers."),
        (r"\.q_lin\.", ".query."),
        (r"\.k_lin\.", ".key."),
        (r"\.v_lin\.", ".value."),
        (r"\.out_lin\.", ".output.dense."),
        (r"\.sa_layer_norm\.", ".attention.output.norm."),
        (r"\.ffn\.lin1\.", ".intermediate."),
        (r"\.ffn\.lin2\.", ".output.dense."),
        (r"\.output_layer_norm\.", ".output.norm."),
        (r"^vocab_transform\.", "mlm_head.transform.dense."),
        (r"^vocab_layer_norm\.", "mlm_head.transform.norm."),
        (r"^vocab_projector\.bias", "mlm_head.bias"),
    )

    def settings(self, backbone: PreTrainedConfig) -> dict[str, Any]:
        same = ("vocab_size", "max_position_embeddings", "initializer_range", "pad_token_id")
        return {field: getattr(backbone, field) for field in same} | {
            "hidden_size": backbone.dim,
            "num_hidden_layers": backbone.n_layers,
            "num_attention_heads": backbone.n_heads,
            "intermediate_size": backbone.hidden_dim,
            "hidden_act": backbone.activation,
            "hidden_dropout_prob": float(backbone.dropout),
            "attention_probs_dropout_prob": float(backbone.attention_dropout),
            "type_vocab_size": 0,
            "layer_norm_eps": 1e-12,
        }
