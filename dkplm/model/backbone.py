"""Reads a BERT or RoBERTa checkpoint into our names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoConfig, AutoModelForPreTraining, PreTrainedConfig
from transformers.utils import logging as transformers_logging

from dkplm.core.backbones import FAMILIES
from dkplm.core.errors import DkplmError, first_line
from dkplm.model.config import BACKBONE_FIELDS, DkplmConfig

RENAMES = (
    (r"^\w+\.embeddings\.(\w+)_embeddings\.", r"dkplm.embeddings.\1."),
    (r"^\w+\.embeddings\.LayerNorm\.", "dkplm.embeddings.norm."),
    (r"^\w+\.encoder\.layer\.", "dkplm.layers."),
    (r"\.intermediate\.dense\.", ".intermediate."),
    (r"^\w+\.pooler\.dense\.", "nsp_head.pooler."),
    (r"^cls\.seq_relationship\.", "nsp_head.classifier."),
    (r"^(cls\.predictions|lm_head)\.bias$", "mlm_head.bias"),
    (r"^(cls\.predictions\.transform|lm_head)\.", "mlm_head.transform."),
    (r"\.(LayerNorm|layer_norm)\.", ".norm."),
)


@contextmanager
def quietly() -> Iterator[None]:
    """Holds back transformers' bars and reports. We say ourselves which weights are new."""
    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Loads quietly, and turns a failure into one line."""
    try:
        with quietly():
            yield
    except (OSError, ValueError, SafetensorError) as error:
        raise DkplmError(
            f"{name}: cannot be loaded as a model ({first_line(error)}). Check the name or the folder."
        ) from None


def config_for(backbone: PreTrainedConfig, name: str) -> DkplmConfig:
    """The paper's split: 5 of 12 layers, or 10 of 24, are the text encoder."""
    is_bert = backbone.model_type == "bert"
    return DkplmConfig(
        **{field: getattr(backbone, field) for field in BACKBONE_FIELDS},
        backbone=name,
        first_position=0 if is_bert else backbone.pad_token_id + 1,
        nsp=is_bert,
        text_layers=max(1, backbone.num_hidden_layers * 5 // 12),
    )


def load_backbone(name: str) -> tuple[DkplmConfig, dict[str, Tensor]]:
    """A config, and the released weights under the names of `DkplmForPreTraining`. Absent heads are left out."""
    with loading(name):
        backbone = AutoConfig.from_pretrained(name, trust_remote_code=False)
        positions = getattr(backbone, "position_embedding_type", "absolute")
        if backbone.model_type not in FAMILIES or backbone.is_decoder or positions != "absolute":
            raise DkplmError(f"{name}: this {backbone.model_type} model is no plain BERT or RoBERTa encoder. Name one.")
        model, report = AutoModelForPreTraining.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    weights = {}
    for key, tensor in model.state_dict().items():
        if key not in report["missing_keys"] and ".decoder." not in key:
            for pattern, replacement in RENAMES:
                key = re.sub(pattern, replacement, key)
            weights[key] = tensor
    if lost := sorted(key for key in report["missing_keys"] if ".encoder." in key or ".embeddings." in key):
        raise DkplmError(f"{name}: the checkpoint lacks {lost[0]}. Name a whole one.")
    for layer in range(backbone.num_hidden_layers):
        prefix = f"dkplm.layers.{layer}.attention"
        for kind in ("weight", "bias"):
            parts = [weights.pop(f"{prefix}.self.{part}.{kind}") for part in ("query", "key", "value")]
            weights[f"{prefix}.qkv.{kind}"] = torch.cat(parts)
    return config_for(backbone, name), weights


def is_backbone_parameter(name: str) -> bool:
    """False for the S-GNN, the entity stream, the markers and our own heads."""
    return not re.search(r"sgnn\.|\.entity_|\.marker\.|^(?!mlm_|nsp_)[a-z_]+_head\.|^classifier\.", name)
