"""DKPLM: language models that choose facts from a knowledge graph to suit the text.

Names are imported on first use, so that the command line starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dkplm.api.comparison import compare
    from dkplm.api.export import export
    from dkplm.api.extract import extract
    from dkplm.api.predictor import Predictor, load
    from dkplm.api.trainer import prepare
    from dkplm.core.errors import DkplmError

__all__ = ["DkplmError", "Predictor", "compare", "export", "extract", "load", "prepare"]

_MODULES = {
    "DkplmError": "core.errors",
    "Predictor": "api.predictor",
    "compare": "api.comparison",
    "export": "api.export",
    "extract": "api.extract",
    "load": "api.predictor",
    "prepare": "api.trainer",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dkplm' has no attribute {name!r}")
    return getattr(import_module(f"dkplm.{_MODULES[name]}"), name)
