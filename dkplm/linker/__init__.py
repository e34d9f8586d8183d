"""Finds a graph's entities in plain text, offline."""

from dkplm.linker.linker import Linker

__all__ = ["Linker"]
