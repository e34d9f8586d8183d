"""Finds a graph's entities in plain text, offline."""

from dkplm.text.linker.linker import Linker, linker_fingerprint

__all__ = ["Linker", "linker_fingerprint"]
