"""The linker's public import path. Nothing in this package imports it, as the linker is built on this package."""

from dkplm.linker import Linker
from dkplm.linker.stored import linker_fingerprint, prepare_linker

__all__ = ["Linker", "linker_fingerprint", "prepare_linker"]
