"""ModernBERT: rotary positions, local attention in most layers, a gated MLP, and a LayerNorm before each sublayer."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig

from dkplm.batching.batch import Batch, Rows
from dkplm.model.aggregator import Aggregator
from dkplm.model.attention import attention
from dkplm.model.backbones.family import Family
from dkplm.model.config import DkplmConfig
from dkplm.model.sublayers import select
from dkplm.model.text_encoder import InputEmbeddings, TextLayer
from dkplm_kernels import MentionIndex, add_dropped, linear

BIASES = ("attention_bias", "mlp_bias", "norm_bias")
"""Which layers have a bias. None does in the released models."""


def _norm(config: DkplmConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps, bias=_setting(config, "norm_bias"))


def _setting(config: DkplmConfig, name: str) -> Any:
    return (config.family_settings or {})[name]


def rotate(qkv: Tensor, positions: Tensor, theta: float) -> Tensor:
    """Turns columns i and i + width / 2 of each query and key by position / theta ** (2 i / width), in fp32."""
    width = qkv.shape[-1]
    frequencies = 1.0 / theta ** (torch.arange(0, width, 2, dtype=torch.float32, device=qkv.device) / width)
    angles = positions[:, None, None, None] * frequencies
    cos, sin = angles.cos(), angles.sin()
    turned, value = qkv.split([2, 1], dim=1)
    first, second = turned.chunk(2, dim=3)
    halves = torch.addcmul(first * cos, second, -sin), torch.addcmul(second * cos, first, sin)
    return torch.cat([torch.cat([half.to(qkv.dtype) for half in halves], dim=3), value], dim=1)


class ModernBertEmbeddings(InputEmbeddings):
    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
        self.norm = _norm(config)

    def forward(self, batch: Batch) -> Tensor:
        dropout = self.config.hidden_dropout_prob if self.training else 0.0
        return add_dropped(None, self.norm(self.look_up(batch)), dropout)


class ModernBertLayer(TextLayer):
    """Hidden dropout, which the released models set to zero, falls on each sublayer's output as in BERT."""

    def __init__(self, config: DkplmConfig, index: int) -> None:
        super().__init__(config, index)
        size, inner = config.hidden_size, config.intermediate_size
        self.window = config.attention_windows[index] if config.attention_windows else None
        self.theta = _setting(config, "rope_thetas")[index]
        # The embeddings have just normalised the first layer's input.
        self.attention_norm = _norm(config) if index else nn.Identity()
        self.qkv = nn.Linear(size, 3 * size, bias=_setting(config, "attention_bias"))
        self.attention_output = nn.Linear(size, size, bias=_setting(config, "attention_bias"))
        self.mlp_norm = _norm(config)
        self.intermediate = nn.Linear(size, 2 * inner, bias=_setting(config, "mlp_bias"))
        self.output = nn.Linear(inner, size, bias=_setting(config, "mlp_bias"))

    def _add(self, tokens: Tensor, change: Tensor) -> Tensor:
        return add_dropped(tokens, change, self.config.hidden_dropout_prob if self.training else 0.0)

    def _linear(self, layer: nn.Linear, x: Tensor) -> Tensor:
        return linear(x, layer.weight, layer.bias, fp8=self.fp8, backend=self.config.kernel)

    def attend(self, tokens: Tensor, batch: Batch, rows: Rows | None) -> Tensor:
        config, qkv = self.config, self._linear(self.qkv, self.attention_norm(tokens))
        qkv = rotate(qkv.unflatten(1, (3, config.num_attention_heads, -1)), batch.positions, self.theta)
        dropout = config.attention_probs_dropout_prob if self.training else 0.0
        attended = attention(qkv, batch.token_layout, dropout, self.window, config.kernel).flatten(1)
        return self._add(select(tokens, rows), self._linear(self.attention_output, select(attended, rows)))

    def feed_forward(
        self, tokens: Tensor, term: Tensor | None = None, mentions: MentionIndex | None = None, pick: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """The entity term joins the half of the hidden layer that is activated, and not the gate."""
        inputs = self.mlp_norm(tokens), self.intermediate.weight, self.intermediate.bias, self.output.weight
        _, product, picked = self.mlp(*inputs, term=term, mentions=mentions, pick=pick)
        bias = self.output.bias
        return self._add(tokens, product if bias is None else product + bias), picked


class ModernBertAggregator(Aggregator, ModernBertLayer):
    pass


class ModernBert(Family):
    name = "modernbert"
    embeddings, layer, aggregator = ModernBertEmbeddings, ModernBertLayer, ModernBertAggregator
    renames = (
        (r"^model\.", "dkplm."),
        (r"\.tok_embeddings\.", ".word."),
        (r"\.attn_norm\.", ".attention_norm."),
        (r"\.attn\.Wqkv\.", ".qkv."),
        (r"\.attn\.Wo\.", ".attention_output."),
        (r"\.mlp\.Wi\.", ".intermediate."),
        (r"\.mlp\.Wo\.", ".output."),
        (r"^head\.", "mlm_head.transform."),
        (r"^decoder\.bias", "mlm_head.bias"),
    )

    def settings(self, backbone: PreTrainedConfig) -> dict[str, Any]:
        ropes: list[Any] = [backbone.rope_parameters[kind] for kind in backbone.layer_types]
        if any(rope["rope_type"] != "default" for rope in ropes):
            raise ValueError("its rotary positions are scaled")
        same = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
        same_too = ("max_position_embeddings", "initializer_range", "pad_token_id")
        windows = {"full_attention": None, "sliding_attention": backbone.local_attention // 2}
        return {field: getattr(backbone, field) for field in same + same_too} | {
            "hidden_act": backbone.hidden_activation,
            "hidden_dropout_prob": float(max(backbone.embedding_dropout, backbone.mlp_dropout)),
            "attention_probs_dropout_prob": float(backbone.attention_dropout),
            "type_vocab_size": 0,
            "layer_norm_eps": backbone.norm_eps,
            "gated": True,
            "attention_windows": [windows[kind] for kind in backbone.layer_types],
            "family_settings": {name: getattr(backbone, name) for name in (*BIASES, "classifier_activation")}
            | {"rope_thetas": [rope["rope_theta"] for rope in ropes]},
        }

    def final_norm(self, config: DkplmConfig) -> nn.Module:
        return _norm(config)

    def head_activation(self, config: DkplmConfig) -> str:
        return _setting(config, "classifier_activation")

    def complete(self, weights: dict[str, Tensor], config: DkplmConfig) -> None:
        """Our MLM head has biases, which start at zero where the checkpoint's has none."""
        if "mlm_head.transform.dense.weight" in weights:
            weights.setdefault("mlm_head.bias", torch.zeros(config.vocab_size))
            for part in ("dense", "norm"):
                weights.setdefault(f"mlm_head.transform.{part}.bias", torch.zeros(config.hidden_size))
