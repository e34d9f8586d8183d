"""Registers the model with transformers. The root package imports this as soon as `dkplm.model` is imported.

That can happen in the middle of importing any other package of ours, so those are imported here only on first use.
transformers' pipelines and processors are slow to import, so each is told about us once something else imports it.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial, wraps
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import transformers
from transformers.utils.hub import hf_api
from wrapt import register_post_import_hook, wrap_function_wrapper

from dkplm.batching.batch import Batch
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel
from dkplm.model.masked_lm import DkplmForMaskedLM
from dkplm.model.pushing import upload
from dkplm.model.saving import ModelWithGraph
from dkplm.model.task_heads import DkplmForClassification, DkplmForQuestionAnswering, DkplmForTokenClassification
from dkplm.text.tokenizer import OUR_KEY

POSITIONAL = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
PADDED_INPUTS = (
    *(*POSITIONAL, "inputs_embeds", "entity_ids", "readout_mask", "withheld_pairs", "overflow_to_sample_mapping"),
    *("output_hidden_states", "return_dict"),
)
TOKEN_FILLS = {"entity_ids": -1, "readout_mask": 0}
"""What pads the inputs that the processor adds to a tokenizer's."""


def _also_padded(forward: Callable[..., Any], *more: str) -> Callable[..., Any]:
    """Lets a `forward` that takes a packed batch take `input_ids` and the other padded inputs in its place."""

    @wraps(forward)
    def either(model: Any, *args: Any, **kwargs: Any) -> Any:
        if "batch" in kwargs or (args and isinstance(args[0], Batch)):
            return forward(model, *args, **kwargs)
        from dkplm.integration.padded import padded_forward

        return padded_forward(model, forward, dict(**dict(zip(POSITIONAL[: len(args)], args, strict=True)), **kwargs))

    # Trainer drops the columns of a data set that the signature does not name.
    signature, names = inspect.signature(forward), PADDED_INPUTS + more
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
    either.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *added])  # type: ignore[attr-defined]
    return either


def _deferred(name: str) -> Any:
    """Stands in an Auto class's mapping for the class of that name, with the two methods that are called there."""

    def method(of: str) -> Callable[..., Any]:
        return staticmethod(lambda *args, **kwargs: getattr(resolve_name(name), of)(*args, **kwargs))

    return type(name.partition(":")[2], (), {of: method(of) for of in ("from_pretrained", "_from_config")})


def _new_pipeline(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    model = args[0] if args else kwargs.get("model")
    if isinstance(getattr(model, "config", None), DkplmConfig):
        from dkplm.integration.pipelines import SUBCLASSES

        kind = SUBCLASSES.get(kind, kind)
    return object.__new__(kind)


def _pushing(method: Callable[..., Any], trainer: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Trainer uploads its own folders, which lack the graph during training, and later hold the learnt names."""
    if not isinstance(model := trainer.model, ModelWithGraph):
        return method(*args, **kwargs)
    uploader = partial(upload, model, learnt_names=kwargs.pop("learnt_names", None))
    api = SimpleNamespace(upload_folder=uploader, create_repo=hf_api().create_repo)
    with patch("transformers.trainer.hf_api", lambda: api):
        return method(*args, **kwargs)


def _predicting(method: Callable[..., Any], trainer: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Trainer scores a batch only if it has every label that the model names, and answers come in either of two."""
    if isinstance(trainer.model, DkplmForQuestionAnswering) and trainer.args.label_names is None:
        inputs = kwargs["inputs"] if "inputs" in kwargs else args[1]
        trainer.label_names = ["start_positions", "end_positions"] if "start_positions" in inputs else ["labels"]
    return method(*args, **kwargs)


def _extend_trainer(module: ModuleType) -> None:
    """With another model than ours, each wrapper only calls its method."""
    wrap_function_wrapper(module.Trainer, "push_to_hub", _pushing)
    wrap_function_wrapper(module.Trainer, "_push_from_checkpoint", _pushing)
    wrap_function_wrapper(module.Trainer, "prediction_step", _predicting)


@cache
def _extend_transformers() -> None:
    """Makes a stock pipeline class give its subclass for a model of ours, which the stock one would not link for.

    transformers picks the class by the task alone, unless the caller names one or passes `trust_remote_code`. Nor does
    Trainer ask a model what to push.
    """
    register_post_import_hook(
        lambda base: setattr(base.Pipeline, "__new__", staticmethod(_new_pipeline)),
        "transformers.pipelines.base",
    )
    register_post_import_hook(_extend_trainer, "transformers.trainer")


def _new_model(kind: type, /, *_args: Any, **_kwargs: Any) -> Any:
    """A process that makes no model of ours keeps its pipelines and its Trainer exactly as they are."""
    _extend_transformers()
    return object.__new__(kind)


def _pad_links(pad: Callable[..., Any], tokenizer: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Wraps the method that pads one sequence. A model's folder names the backbone's class, which knows no links."""
    row = pad(*args, **kwargs)
    for name in TOKEN_FILLS.keys() & row.keys() if OUR_KEY in tokenizer.init_kwargs else ():
        fill = [TOKEN_FILLS[name]] * (len(row["input_ids"]) - len(row[name]))
        is_left = (kwargs.get("padding_side") or tokenizer.padding_side) == "left"
        row[name] = [*fill, *row[name]] if is_left else [*row[name], *fill]
    return row


def _register_processor(processors: ModuleType) -> None:
    processors.AutoProcessor.register(DkplmConfig, _deferred("dkplm.integration.processor:DkplmProcessor"))


DkplmModel.__new__ = staticmethod(_new_model)  # type: ignore[method-assign, assignment]
for _kind in (DkplmModel, DkplmForClassification, DkplmForMaskedLM):
    _kind.forward = _also_padded(_kind.forward)  # type: ignore[method-assign]
DkplmForQuestionAnswering.forward = _also_padded(DkplmForQuestionAnswering.forward, "start_positions", "end_positions")  # type: ignore[method-assign]

transformers.AutoConfig.register("dkplm", DkplmConfig)
transformers.AutoModel.register(DkplmConfig, DkplmModel)
transformers.AutoModelForPreTraining.register(DkplmConfig, _deferred("dkplm.pretraining.model:DkplmForPreTraining"))
transformers.AutoModelForMaskedLM.register(DkplmConfig, DkplmForMaskedLM)
transformers.AutoModelForSequenceClassification.register(DkplmConfig, DkplmForClassification)
transformers.AutoModelForTokenClassification.register(DkplmConfig, DkplmForTokenClassification)
transformers.AutoModelForQuestionAnswering.register(DkplmConfig, DkplmForQuestionAnswering)
register_post_import_hook(
    lambda base: wrap_function_wrapper(base.PreTrainedTokenizerBase, "_pad", _pad_links),
    "transformers.tokenization_utils_base",
)
register_post_import_hook(_register_processor, "transformers.models.auto.processing_auto")
