"""Reads a backbone's checkpoint into our config and our weight names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.utils import logging as transformers_logging

from dkplm.core.backbones import FAMILIES, SUPPORTED
from dkplm.core.errors import DkplmError
from dkplm.core.hub import locate
from dkplm.model.backbones import family_named
from dkplm.model.config import DkplmConfig
from dkplm.saved.files import opening


@contextmanager
def quietly() -> Iterator[None]:
    """Hides transformers' progress bars and loading reports. `ModelSource` reports the new weights itself."""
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
    with opening(name), quietly():
        yield


def public_name(backbone: str) -> str:
    """A hub id, or only the last part of a path, which says nothing of the author's disk."""
    is_hub_id = re.fullmatch(r"(\w[\w.-]*/)?[\w.-]*(@[\w./-]+)?", backbone) and not (
        backbone and Path(backbone).exists()
    )
    return backbone if is_hub_id else Path(backbone).name


def config_for(backbone: PreTrainedConfig, name: str) -> DkplmConfig:
    """The text encoder takes the paper's share of the layers: 5 of 12, or 10 of 24."""
    if backbone.model_type not in FAMILIES:
        raise DkplmError(f"{name}: is a model of type {backbone.model_type!r}. Name a {SUPPORTED} checkpoint.")
    family = family_named(FAMILIES[backbone.model_type])
    try:
        settings = family.settings(backbone)
    except ValueError as reason:
        raise DkplmError(f"{name}: cannot be a backbone, as {reason}. Name a plain {SUPPORTED} encoder.") from None
    text_layers = max(1, settings["num_hidden_layers"] * 5 // 12)
    return DkplmConfig(**settings, backbone=public_name(name), family=family.name, text_layers=text_layers)


def load_backbone(name: str, **options: Any) -> tuple[DkplmConfig, dict[str, Tensor]]:
    """A config, and the released weights under the names of `DkplmForPreTraining`. Absent heads are left out."""
    place, hub = locate(name, **options)
    with loading(name):
        config = config_for(transformers.AutoConfig.from_pretrained(place, trust_remote_code=False, **hub), name)
        family = family_named(config.family)
        auto_class = getattr(transformers, family.auto_class)
        model, report = auto_class.from_pretrained(place, dtype=torch.float32, output_loading_info=True, **hub)
    weights = {}
    for key, tensor in model.state_dict().items():
        if (ours := family.our_name(key)) is None:
            continue
        if key not in report["missing_keys"]:
            weights[ours] = tensor
        elif ours.startswith("dkplm."):
            raise DkplmError(f"{name}: the checkpoint lacks {key}. Name a complete checkpoint.")
    for query in [key for key in weights if ".query." in key]:
        parts = [weights.pop(query.replace(".query.", f".{part}.")) for part in ("query", "key", "value")]
        weights[query.replace(".query.", ".qkv.")] = torch.cat(parts)
    if "mlm_head.transform.dense.weight" in weights:
        decoder = model.get_output_embeddings()
        for key, tensor in model.named_parameters(remove_duplicate=False):
            if key in report["missing_keys"]:
                continue
            if tensor is decoder.bias:
                weights["mlm_head.bias"] = tensor.detach()
            elif tensor is decoder.weight and not tensor.equal(weights["dkplm.embeddings.word.weight"]):
                weights["mlm_head.decoder.weight"], config.tied_decoder = tensor.detach(), False
    family.complete(weights, config)
    return config, weights


def is_backbone_parameter(name: str) -> bool:
    """False for the S-GNN, the entity stream, the markers and our own heads."""
    return not re.search(r"sgnn\.|\.entity_|\.marker\.|^(?!mlm_|nsp_)[a-z_]+_head\.|^classifier\.", name)
