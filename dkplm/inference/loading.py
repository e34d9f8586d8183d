"""Builds a trained model in PyTorch, from a folder or a run."""

import logging
from typing import Any

import torch

from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.precision import Precision, choose_dtype
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.model.saving import Resources
from dkplm.pretraining.model import DkplmForPreTraining
from dkplm.saved.files import GRAPH_FOLDER
from dkplm.storage.origin import adopt_vectors
from dkplm.storage.source import ModelSource
from dkplm.tasks.registry import make_task
from dkplm.training.self_check import REMEDY, check_device

logger = logging.getLogger(__name__)


def build_trained(source: ModelSource, graph: StrPath | None) -> DkplmPreTrainedModel:
    """The source's model with its own head, on the CPU in fp32. `graph` is one that the user named."""
    config, opened = source.config, source.graph_for_prediction(graph)
    config.kernel = "auto"
    if config.graph and opened and opened.path != (source.folder / GRAPH_FOLDER).resolve():
        # If the model is saved, it takes this graph as it is now.
        config.graph["linking"] = None
    kind = make_task(**config.task).head.model_class() if config.task else DkplmForPreTraining
    return source.build(kind, config, opened)


def prediction_dtype(config: DkplmConfig, precision: Precision, device: torch.device) -> torch.dtype:
    """Under `auto`, weights that were trained and scored in fp32 keep giving those results."""
    return choose_dtype("fp32" if precision == "auto" and config.precision == "fp32" else precision, device)


def choose_kernels(config: DkplmConfig, device: torch.device, dtype: torch.dtype) -> None:
    """Runs training's start-up check. Where the fast paths fail it, prediction uses PyTorch's plain operators."""
    try:
        check_device(config, device, dtype)
    except DkplmError as error:
        logger.warning("%s Predicting with PyTorch's plain operators.", str(error).removesuffix(REMEDY).strip())
        config.kernel = "reference"


def resources_of(model: DkplmPreTrainedModel) -> Resources:
    """For a model of format version 1, `from_pretrained` gives only the vectors, so the rest is looked up here."""
    if model.resources is None:
        if not model.loaded_from:
            raise DkplmError("The model has no tokenizer and no graph. Load it with `from_pretrained`.")
        source = ModelSource.load_trained(str(model.loaded_from))
        graph = source.graph_for_prediction(None)
        model.attach(source.tokenizer, graph, adopt_vectors(source.config, graph, source.name) if graph else None)
    assert model.resources is not None
    return model.resources


def make_ready(model: DkplmPreTrainedModel) -> None:
    resources_of(model)
    if model.device.type == "cuda":
        choose_kernels(model.config, model.device, model.dtype)


def open_weights(
    name: str, graph: StrPath | None, device: torch.device | str | None, precision: Precision, **hub: Any
) -> tuple[DkplmPreTrainedModel, str]:
    """The model, ready to predict, and its name. The arguments are those of `load`."""
    source = ModelSource.load_trained(name, **hub)
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    dtype = prediction_dtype(source.config, precision, device)
    return build_trained(source, graph).to(device, dtype).eval(), source.name
