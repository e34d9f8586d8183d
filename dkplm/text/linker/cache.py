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

import numpy as np

from dkplm.core.atomic import staged
from dkplm.core.errors import DkplmError
from dkplm.core.fingerprint import fingerprint
from dkplm.graph.arrays import open_array
from dkplm.graph.store import Graph
from dkplm.text.linker.anchors import lessons
from dkplm.text.linker.index import Index, build_index
from dkplm.text.linker.names import stored_names

log = logging.getLogger(__name__)

FOLDER = "linker-cache"
VERSION = 1
"""Raise this with any change to the linker that alters its index or its links."""


def index_fingerprint(graph: Graph) -> str:
    """Covers the names, which the graph's own fingerprint leaves out, the anchors, and the linker's version."""
    versions = [VERSION, unicodedata.unidata_version, version("wordfreq")]
    parts: list[object] = [graph.fingerprint, versions, [path.name for path in lessons(graph)]]
    for names in stored_names(graph):
        parts += [names.entities, *(np.frombuffer(buffer, np.uint8) for buffer in names.texts.buffers()[1:])]
    return fingerprint(*parts)


@contextmanager
def in_turn(folder: Path) -> Iterator[None]:
    """Waits for other processes to leave the folder, where its file system has locks."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _load(folder: Path) -> Index | None:
    try:
        return Index(**{field.name: np.asarray(open_array(folder / f"{field.name}.npy")) for field in fields(Index)})
    except DkplmError:
        return None


def _store(index: Index, folder: Path) -> None:
    with staged(folder) as stage:
        stage.mkdir()
        for field in fields(Index):
            np.save(stage / f"{field.name}.npy", getattr(index, field.name))
        for other in folder.parent.glob("[!.]*"):
            if other != folder or _load(other) is None:
                shutil.rmtree(other, ignore_errors=True)


def open_index(graph: Graph) -> Index:
    name = index_fingerprint(graph)
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (no home)
    places = [graph.path / FOLDER / name, user_cache / "dkplm" / FOLDER / fingerprint(str(graph.path)) / name]
    # Without locks, processes that start together each make the index, and the first to finish keeps its copy.
    with in_turn(graph.path):
        for place in places:
            if stored := _load(place):
                return stored
        index = build_index(graph)
        for place in places:
            with suppress(OSError):
                _store(index, place)
            if stored := _load(place):
                return stored
    log.warning(
        "The linker's index cannot be kept, so each run makes it anew. Set XDG_CACHE_HOME to a writable folder."
    )
    return index
