"""Registers the model with transformers. This is the one place where this package refers to code above it.

Pipelines, the processor and padded inputs need the tasks, which depend on the model. So they are named here as
strings, and imported on first use. transformers' modules for pipelines and processors are slow to import, so each is
only told about us once something else has imported it.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, TypeVar, cast

from torch import Tensor
from wrapt import register_post_import_hook

from dkplm.model.config import DkplmConfig

PIPELINES = {
    "text-classification": "dkplm.integration.pipelines:DkplmTextClassificationPipeline",
    "token-classification": "dkplm.integration.pipelines:DkplmTokenClassificationPipeline",
    "feature-extraction": "dkplm.integration.pipelines:DkplmFeatureExtractionPipeline",
}
PROCESSOR = "dkplm.integration.processor:DkplmProcessor"
PADDED_FORWARD = "dkplm.integration.padded:padded_forward"
PADDED_INPUTS = (
    *("input_ids", "attention_mask", "token_type_ids", "entity_ids"),
    *("readout_mask", "withheld_pairs", "overflow_to_sample_mapping", "return_dict"),
)

Forward = TypeVar("Forward", bound=Callable[..., Any])


def also_padded(forward: Forward) -> Forward:
    """Lets a `forward` that takes a packed batch take `input_ids` and the other padded inputs in its place."""

    @wraps(forward)
    def either(model: Any, *args: Any, **kwargs: Any) -> Any:
        if "input_ids" in kwargs or (args and isinstance(args[0], Tensor)):
            return resolve_name(PADDED_FORWARD)(model, forward, *args, **kwargs)
        return forward(model, *args, **kwargs)

    # Trainer drops the columns of a data set that the signature does not name.
    signature = inspect.signature(forward)
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in PADDED_INPUTS]
    either.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *added])  # type: ignore[attr-defined]
    return cast("Forward", either)


class _PipelineChoice:
    """Stands in transformers' registry for a task's pipeline class. Other models get the class that was there."""

    def __init__(self, stock: type | str, ours: str) -> None:
        self._stock, self._ours = stock, ours

    def _stock_class(self) -> Any:
        return resolve_name(self._stock) if isinstance(self._stock, str) else self._stock

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__name__":
            raise AttributeError(name)
        return getattr(self._stock_class(), name)

    def __call__(self, *, model: Any, **kwargs: Any) -> Any:
        is_ours = isinstance(getattr(model, "config", None), DkplmConfig)
        return (resolve_name(self._ours) if is_ours else self._stock_class())(model=model, **kwargs)


def _noting_default_dtype(auto_class: Any) -> Any:
    """A pipeline may change the precision of a model that it loaded itself, but not of one that it was handed."""

    def from_pretrained(*args: Any, **kwargs: Any) -> Any:
        model = auto_class.from_pretrained(*args, **kwargs)
        if isinstance(model.config, DkplmConfig):
            model.has_default_dtype = kwargs.get("dtype", "auto") == "auto"
        return model

    return type(auto_class.__name__, (auto_class,), {"from_pretrained": staticmethod(from_pretrained)})


class _LazyProcessor:
    @staticmethod
    def from_pretrained(*args: Any, **kwargs: Any) -> Any:
        return resolve_name(PROCESSOR).from_pretrained(*args, **kwargs)


def _register_pipelines(pipelines: ModuleType) -> None:
    for task, ours in PIPELINES.items():
        entry = pipelines.PIPELINE_REGISTRY.supported_tasks[task]
        entry["impl"] = _PipelineChoice(entry["impl"], ours)
        entry["pt"] = tuple(map(_noting_default_dtype, entry["pt"]))


def _register_processor(processors: ModuleType) -> None:
    processors.AutoProcessor.register(DkplmConfig, _LazyProcessor)


def register_when_imported() -> None:
    register_post_import_hook(_register_pipelines, "transformers.pipelines")
    register_post_import_hook(_register_processor, "transformers.models.auto.processing_auto")
