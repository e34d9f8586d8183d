"""What the linker keeps in a graph's folder: the profile, the learnt anchors and the cached index."""

import fcntl
import logging
import os
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields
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
from dkplm.graph.vectors import refuse_model_copy
from dkplm.linker.index import anchors
from dkplm.linker.index.names import stored_names
from dkplm.linker.index.profile import FORMAT, Profile, ProfileChoice, choose_profile, stored_profile
from dkplm.linker.index.table import Index, build_index, link_version

log = logging.getLogger(__name__)

INDEX_FOLDER = "linker-cache"
INDEX_VERSION = 3
"""Raise this with any change to the linker, or to its word lists, that alters its index."""
_CHECKSUMS = "checksums.json"
_FILES = {field.name: f"{field.name}.npy" for field in fields(Index)}


def _index_inputs(graph: Graph, profile: Profile | None) -> dict[str, Any]:
    """All that the index is made from, beside the graph's edges and ids."""
    arrays = []
    for names in stored_names(graph):
        arrays += [names.entities, *(np.frombuffer(buffer, np.uint8) for buffer in names.texts.buffers()[1:])]
    return {
        "names": fingerprint(*arrays),
        "anchors": [folder.name for folder in anchors.count_folders(graph)],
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
    name = fingerprint(graph.fingerprint, _index_inputs(graph, stored_profile(graph)), INDEX_VERSION)
    return [graph.path / INDEX_FOLDER / name, user_cache() / INDEX_FOLDER / fingerprint(str(graph.path)) / name]


def _kept_index(places: Sequence[Path]) -> Index | None:
    return next(filter(None, map(_load, places)), None)


def carry_index(old: Graph, new: Graph) -> None:
    """Gives a copy of a graph its index, which is made only if the original has none from the same inputs."""
    before, place = _places(old), _places(new)[0]
    if (index := _kept_index(before)) and place.name == before[0].name:
        _store(index, place)
    else:
        open_index(new, like=index)


def open_index(graph: Graph, like: Index | None = None) -> Index:
    """The index is made on first use and kept: in the graph's folder or, if that is read-only, in the user's cache.

    `like` is an index with the same profile and language, which saves reading the words' frequencies.
    """
    places = _places(graph)
    # Without locks, processes that start together each make the index, and the first to finish keeps its copy.
    with locked(graph.path):
        if stored := _kept_index(places):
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


def linker_files(graph: Graph, learnt: Sequence[str]) -> list[Path]:
    """The files beside the graph's own that linking with these folders of anchors needs. The index is made again."""
    counts = [file for name in learnt for file in (graph.path / anchors.FOLDER / name).iterdir()]
    return [*graph.path.glob(FORMAT.file), *counts]


def prepare_linker(graph: Graph, profile: ProfileChoice = "auto") -> Profile:
    """Stores the profile and builds the index, so that the linker opens at once, even from a read-only copy."""
    chosen, stored = choose_profile(graph, profile), None
    # This is also how a damaged profile is mended.
    with suppress(DkplmError):
        stored = stored_profile(graph)
    if chosen != stored:
        refuse_model_copy(graph)
        FORMAT.write(graph.path, asdict(chosen))
    open_index(graph)
    return chosen


def carry_linker(old: Graph, new: Graph) -> int:
    """Gives a new release of a graph the old one's anchors, and its profile if an option set that.

    Returns how many learnt documents the new graph gained. A profile that an option set for the new graph stays.
    """
    carried = anchors.copy_counts(old, new)
    before, own = stored_profile(old), stored_profile(new)
    if before and not before.is_automatic and (not own or own.is_automatic):
        FORMAT.write(new.path, asdict(choose_profile(new, before.name)))
    open_index(new)
    return carried


def keep_linker(old: Graph, new: Graph) -> None:
    """Makes an updated graph link as the old one did, whatever profile its names would now be given."""
    anchors.copy_counts(old, new)
    FORMAT.write(new.path, asdict(stored_profile(old) or choose_profile(old)))
    open_index(new, like=_kept_index(_places(old)))


def _profile_of(graph: Graph) -> Profile:
    """For a graph that was stored without a profile, the cached index keeps the automatic one."""
    if stored := stored_profile(graph):
        return stored
    index = open_index(graph)
    name, language, reason = (text.item() for text in (index.profile, index.language, index.profile_reason))
    return Profile(name=name, language=language, reason=reason, is_automatic=True)


def describe_linker(graph: Graph) -> dict[str, Any]:
    profile = _profile_of(graph)
    return {
        "profile": profile.name,
        "profile_reason": profile.reason,
        "language": profile.language,
        "learnt_documents": anchors.count_documents(graph),
    }


def linking_inputs(graph: Graph) -> dict[str, Any]:
    """All that decides a text's links beside the graph's edges, as JSON values.

    "names", "anchors", "profile" and "language" belong to the graph, and the other keys to the installation.
    """
    return _index_inputs(graph, _profile_of(graph))


def linking_to_save(graph: Graph, recorded: dict[str, Any] | None) -> dict[str, Any]:
    """The inputs that training recorded, less any anchors that were removed since. A model must still be saved."""
    linking, present = recorded or linking_inputs(graph), {folder.name for folder in anchors.count_folders(graph)}
    if not present.issuperset(linking["anchors"]):
        log.warning("%s: has lost anchors that training linked with. The saved model may link otherwise.", graph.path)
    return linking | {"anchors": [name for name in linking["anchors"] if name in present]}


def linker_fingerprint(graph: Graph) -> str:
    """A digest that changes whenever the links could: with the graph's edges, or with any of `linking_inputs`."""
    return fingerprint(graph.fingerprint, linking_inputs(graph))
