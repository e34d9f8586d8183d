"""Finds a graph's entities in plain text, offline."""

from dkplm.linker.index.profile import ProfileChoice
from dkplm.linker.linker import Linker
from dkplm.linker.scoring.marked import fills
from dkplm.linker.stored import (
    carry_linker,
    describe_linker,
    linker_files,
    linker_fingerprint,
    linking_inputs,
    prepare_linker,
)

__all__ = [
    "Linker",
    "ProfileChoice",
    "carry_linker",
    "describe_linker",
    "fills",
    "linker_files",
    "linker_fingerprint",
    "linking_inputs",
    "prepare_linker",
]
