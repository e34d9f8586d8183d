"""What the linker keeps in a graph's folder: the profile, the learnt anchors and the cached index."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dkplm.core.errors import DkplmError
from dkplm.core.fingerprint import fingerprint
from dkplm.graph.store import Graph
from dkplm.graph.vectors import refuse_model_copy
from dkplm.linker.index import anchors, cache
from dkplm.linker.index.profile import FORMAT, Profile, ProfileChoice, choose_profile, stored_profile

log = logging.getLogger(__name__)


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
    cache.open_index(graph)
    return chosen


def carry_linker(old: Graph, new: Graph) -> int:
    """Gives a new release of a graph the old one's anchors, and its profile if an option set that.

    Returns how many learnt documents the new graph gained. A profile that an option set for the new graph stays.
    """
    carried = anchors.copy_counts(old, new)
    before, own = stored_profile(old), stored_profile(new)
    if before and not before.is_automatic and (not own or own.is_automatic):
        FORMAT.write(new.path, asdict(choose_profile(new, before.name)))
    cache.open_index(new)
    return carried


def keep_linker(old: Graph, new: Graph) -> None:
    """Makes an updated graph link as the old one did, whatever profile its names would now be given."""
    anchors.copy_counts(old, new)
    FORMAT.write(new.path, asdict(stored_profile(old) or choose_profile(old)))
    cache.open_index(new, like=cache.kept_index(old))


def _profile_of(graph: Graph) -> Profile:
    """For a graph that was stored without a profile, the cached index keeps the automatic one."""
    if stored := stored_profile(graph):
        return stored
    index = cache.open_index(graph)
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
    return cache.index_inputs(graph, _profile_of(graph))


def linking_to_save(graph: Graph, recorded: dict[str, Any] | None) -> dict[str, Any]:
    """The inputs that training recorded, less any anchors that were removed since. A model must still be saved."""
    linking, present = recorded or linking_inputs(graph), {folder.name for folder in anchors.count_folders(graph)}
    if not present.issuperset(linking["anchors"]):
        log.warning("%s: has lost anchors that training linked with. The saved model may link otherwise.", graph.path)
    return linking | {"anchors": [name for name in linking["anchors"] if name in present]}


def linker_fingerprint(graph: Graph) -> str:
    """A digest that changes whenever the links could: with the graph's edges, or with any of `linking_inputs`."""
    return fingerprint(graph.fingerprint, linking_inputs(graph))
