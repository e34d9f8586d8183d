"""RoBERTa, XLM-R and CamemBERT: BERT's layers, with positions that start after the padding id."""

from typing import Any

from transformers import PreTrainedConfig

from dkplm.model.backbones.bert import Bert
from dkplm.model.config import DkplmConfig


class Roberta(Bert):
    name = "roberta"
    renames = (
        *Bert.renames,
        (r"^lm_head\.bias", "mlm_head.bias"),
        (r"^lm_head\.dense\.", "mlm_head.transform.dense."),
        (r"^lm_head\.layer_norm\.", "mlm_head.transform.norm."),
    )

    def settings(self, backbone: PreTrainedConfig) -> dict[str, Any]:
        return super().settings(backbone) | {"nsp": False, "first_position": backbone.pad_token_id + 1}

    def head_activation(self, config: DkplmConfig) -> str:
        return "gelu"
