"""DKPLM: language models that choose facts from a knowledge graph to suit the text.

Names are imported on first use, so that the command line starts without torch.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dkplm.api.teaching import teach
    from dkplm.core.errors import DkplmError
    from dkplm.finetuning.comparison.job import compare
    from dkplm.finetuning.trainer import prepare
    from dkplm.inference.export.folder import export
    from dkplm.inference.predictor import Predictor, extract, load

__all__ = ["DkplmError", "Predictor", "compare", "export", "extract", "load", "prepare", "teach"]

_MODULES = {
    "DkplmError": "core.errors",
    "Predictor": "inference.predictor",
    "compare": "finetuning.comparison.job",
    "export": "inference.export.folder",
    "extract": "inference.predictor",
    "load": "inference.predictor",
    "prepare": "finetuning.trainer",
    "teach": "api.teaching",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dkplm' has no attribute {name!r}")
    return getattr(import_module(f"dkplm.{_MODULES[name]}"), name)


class _Package(ModuleType):
    """`import dkplm.model` ends by setting this package's `model`, which is the moment to register it."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "model":
            import_module("dkplm.integration.registration")


sys.modules[__name__].__class__ = _Package
