"""Finds a graph's entities in plain text, offline."""

from dkplm.linker.index.profile import Profile, ProfileChoice
from dkplm.linker.linker import Linker
from dkplm.linker.scoring.marked import fills
from dkplm.linker.stored import (
    LINKER_CACHE,
    LINKER_FILES,
    carry_linker,
    describe_linker,
    linker_fingerprint,
    linking_inputs,
    prepare_linker,
)

__all__ = [
    "LINKER_CACHE",
    "LINKER_FILES",
    "Linker",
    "Profile",
    "ProfileChoice",
    "carry_linker",
    "describe_linker",
    "fills",
    "linker_fingerprint",
    "linking_inputs",
    "prepare_linker",
]
