"""The index is made on first use and kept: in the graph's folder or, if that is read-only, in the user's cache."""

import fcntl
import logging
import os
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dkplm.core.atomic import save_array, staged, write_json
from dkplm.core.errors import DkplmError
from dkplm.core.fingerprint import fingerprint
from dkplm.core.integrity import checksums_of, user_cache, verify_checksums
from dkplm.data.files import read_json
from dkplm.graph.arrays import open_array
from dkplm.graph.store import Graph
from dkplm.linker.index.anchors import count_folders
from dkplm.linker.index.build import build_index, link_version
from dkplm.linker.index.names import stored_names
from dkplm.linker.index.profile import Profile, choose_profile, stored_profile
from dkplm.linker.index.table import Index

log = logging.getLogger(__name__)

FOLDER = "linker-cache"
VERSION = 3
"""Raise this with any change to the linker, or to its word lists, that alters its index."""
_CHECKSUMS = "checksums.json"
_FILES = {field.name: f"{field.name}.npy" for field in fields(Index)}


def index_inputs(graph: Graph, profile: Profile | None) -> dict[str, Any]:
    """All that the index is made from, beside the graph's edges and ids."""
    arrays = []
    for names in stored_names(graph):
        arrays += [names.entities, *(np.frombuffer(buffer, np.uint8) for buffer in names.texts.buffers()[1:])]
    return {
        "names": fingerprint(*arrays),
        "anchors": [folder.name for folder in count_folders(graph)],
        "profile": profile and profile.name,
        "language": profile and profile.language,
        "linker_version": link_version(graph),
        "wordfreq": version("wordfreq"),
        "unicode": unicodedata.unidata_version,
    }


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds an exclusive lock on the folder, if its file system has locks."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _load(folder: Path) -> Index | None:
    """None if the index is missing or damaged."""
    try:
        verify_checksums(folder, read_json(folder / _CHECKSUMS), remedy="")
        return Index(**{field: np.asarray(open_array(folder / name)) for field, name in _FILES.items()})
    except DkplmError:
        return None


def _store(index: Index, folder: Path) -> None:
    with staged(folder) as stage:
        stage.mkdir()
        for field, name in _FILES.items():
            save_array(stage / name, getattr(index, field))
        write_json(stage / _CHECKSUMS, checksums_of(stage, _FILES.values()))
        for other in folder.parent.glob("[!.]*"):
            if other != folder or _load(other) is None:
                shutil.rmtree(other, ignore_errors=True)


def _places(graph: Graph) -> list[Path]:
    name = fingerprint(graph.fingerprint, index_inputs(graph, stored_profile(graph)), VERSION)
    return [graph.path / FOLDER / name, user_cache() / FOLDER / fingerprint(str(graph.path)) / name]


def kept_index(graph: Graph) -> Index | None:
    return next(filter(None, map(_load, _places(graph))), None)


def carry_index(old: Graph, new: Graph) -> None:
    """Gives a copy of a graph its index, which is made only if the original has none from the same inputs."""
    index, place = kept_index(old), _places(new)[0]
    if index and place.name == _places(old)[0].name:
        _store(index, place)
    else:
        open_index(new, like=index)


def open_index(graph: Graph, like: Index | None = None) -> Index:
    """`like` is an index with the same profile and language, which saves reading the words' frequencies."""
    places = _places(graph)
    # Without locks, processes that start together each make the index, and the first to finish keeps its copy.
    with locked(graph.path):
        if stored := next(filter(None, map(_load, places)), None):
            return stored
        index = build_index(graph, stored_profile(graph) or choose_profile(graph), like)
        for place in places:
            with suppress(OSError):
                _store(index, place)
            if stored := _load(place):
                return stored
    log.warning(
        "The linker's index cannot be kept, so each run makes it anew. Set XDG_CACHE_HOME to a writable folder."
    )
    return index
