"""Wrappers for the methods of `transformers.Trainer`. With another model than ours, each only calls the method."""

import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from transformers.utils.hub import hf_api

from dkplm.model.pushing import upload
from dkplm.model.saving import ModelWithGraph
from dkplm.model.task_heads import DkplmForQuestionAnswering


def pushing(method: Callable[..., Any], trainer: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Trainer uploads its own folders, which lack the graph during training, and later hold the learnt names."""
    if not isinstance(model := trainer.model, ModelWithGraph):
        return method(*args, **kwargs)
    module: Any = sys.modules["transformers.trainer"]
    uploader = partial(upload, model, learnt_names=kwargs.pop("learnt_names", None))
    usual, module.hf_api = (
        module.hf_api,
        lambda: SimpleNamespace(upload_folder=uploader, create_repo=hf_api().create_repo),
    )
    try:
        return method(*args, **kwargs)
    finally:
        module.hf_api = usual


def predicting(method: Callable[..., Any], trainer: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Trainer scores a batch only if it has every label that the model names, and answers come in either of two."""
    if isinstance(trainer.model, DkplmForQuestionAnswering) and trainer.args.label_names is None:
        inputs = kwargs["inputs"] if "inputs" in kwargs else args[1]
        trainer.label_names = ["start_positions", "end_positions"] if "start_positions" in inputs else ["labels"]
    return method(*args, **kwargs)


WRAPPERS = {"push_to_hub": pushing, "_push_from_checkpoint": pushing, "prediction_step": predicting}
