"""Registers the model with transformers. The root package imports this as soon as `dkplm.model` is imported.

That can happen in the middle of importing any other package of ours, so those are imported here only on first use.
transformers' pipelines and processors are slow to import, so each is told about us once something else imports it.
"""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import transformers
from torch import Tensor
from wrapt import register_post_import_hook

from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel
from dkplm.model.task_heads import DkplmForClassification, DkplmForQuestionAnswering, DkplmForTokenClassification

PADDED_INPUTS = (
    *("input_ids", "attention_mask", "token_type_ids", "entity_ids"),
    *("readout_mask", "withheld_pairs", "overflow_to_sample_mapping", "return_dict"),
)


def _also_padded(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a `forward` that takes a packed batch take `input_ids` and the other padded inputs in its place."""

    @wraps(forward)
    def either(model: Any, *args: Any, **kwargs: Any) -> Any:
        if "input_ids" in kwargs or (args and isinstance(args[0], Tensor)):
            from dkplm.integration.padded import padded_forward

            return padded_forward(model, forward, *args, **kwargs)
        return forward(model, *args, **kwargs)

    # Trainer drops the columns of a data set that the signature does not name.
    signature = inspect.signature(forward)
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in PADDED_INPUTS]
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


@cache
def _extend_pipelines() -> None:
    """Makes a stock pipeline class give its subclass for a model of ours, which the stock one would not link for.

    transformers picks the class by the task alone, unless the caller names one or passes `trust_remote_code`.
    """
    register_post_import_hook(
        lambda base: setattr(base.Pipeline, "__new__", staticmethod(_new_pipeline)),
        "transformers.pipelines.base",
    )


def _new_model(kind: type, /, *_args: Any, **_kwargs: Any) -> Any:
    """A process that makes no model of ours keeps its pipelines exactly as they are."""
    _extend_pipelines()
    return object.__new__(kind)


def _register_processor(processors: ModuleType) -> None:
    processors.AutoProcessor.register(DkplmConfig, _deferred("dkplm.integration.processor:DkplmProcessor"))


DkplmModel.__new__ = staticmethod(_new_model)  # type: ignore[method-assign, assignment]
for _kind in (DkplmModel, DkplmForClassification, DkplmForQuestionAnswering):
    _kind.forward = _also_padded(_kind.forward)  # type: ignore[method-assign]

transformers.AutoConfig.register("dkplm", DkplmConfig)
transformers.AutoModel.register(DkplmConfig, DkplmModel)
transformers.AutoModelForPreTraining.register(DkplmConfig, _deferred("dkplm.pretraining.model:DkplmForPreTraining"))
transformers.AutoModelForSequenceClassification.register(DkplmConfig, DkplmForClassification)
transformers.AutoModelForTokenClassification.register(DkplmConfig, DkplmForTokenClassification)
transformers.AutoModelForQuestionAnswering.register(DkplmConfig, DkplmForQuestionAnswering)
register_post_import_hook(_register_processor, "transformers.models.auto.processing_auto")
