"""Modules that are slow to import, and that most commands never use."""

from importlib import import_module
from typing import Any


class Deferred:
    """Stands for a module, which is imported when one of its names is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._name), name)
