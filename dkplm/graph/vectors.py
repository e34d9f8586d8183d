"""A graph's frozen entity and relation vectors."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dkplm.core.atomic import save_array, staged
from dkplm.core.errors import DkplmError
from dkplm.core.fingerprint import StoredArray, fingerprint
from dkplm.core.integrity import is_intact
from dkplm.data.formats import Format
from dkplm.graph import signed
from dkplm.graph.arrays import open_array
from dkplm.graph.store import Graph

logger = logging.getLogger(__name__)

FORMAT = Format(kind="vectors", file="vectors.json", version=1, made_by="dkplm graph embed")
FOLDER = "vectors"
EARLIER = "earlier-vectors"
"""Holds a numbered folder for each set that was replaced, since runs have no copy of their vectors."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Vectors:
    entity: np.ndarray
    """[entities, dim] float32, memory-mapped."""
    relation: np.ndarray
    """[relations, dim] float32, such that head + relation is near tail."""
    space: str
    """Names the vector space, which is all that a model's weights depend on. `graph embed --from` keeps it."""
    fingerprint: str
    """Names these very values."""

    def signed_relations(self) -> np.ndarray:
        return signed_relations(self.relation)


def signed_relations(relation: np.ndarray) -> np.ndarray:
    """[signed relations, dim]: zero for the self edge, then +r and -r for each relation."""
    table, rows = np.zeros((signed.count(len(relation)), relation.shape[1]), relation.dtype), np.arange(len(relation))
    table[signed.incoming(rows)], table[signed.outgoing(rows)] = relation, -relation
    return table


def _set_aside(graph: Graph) -> list[Path]:
    return sorted(graph.path.glob(f".{FOLDER}.*.replaced"))


def vectors_folder(graph: Graph) -> Path:
    """Where the graph's vectors are. Those that are being replaced count until the new ones are in place."""
    folder = graph.path / FOLDER
    return folder if folder.exists() else next(iter(_set_aside(graph)), folder)


def has_vectors(graph: Graph) -> bool:
    return vectors_folder(graph).exists()


def load_vectors(graph: Graph, *, recheck: bool = False) -> Vectors:
    """The graph's vectors, checked for damage. Large ones that passed before are read again only with `recheck`."""
    if not has_vectors(graph):
        raise DkplmError(f"{graph.path}: this graph has no vectors yet. Run `dkplm graph embed {graph.path}`.")
    return _load(graph, vectors_folder(graph), recheck)


def find_vectors(graph: Graph, **wanted: str | None) -> Vectors | None:
    """The vectors with that `space` or `fingerprint`: the present ones, or else the latest such that were replaced."""
    for folder in (graph.path / FOLDER, *_set_aside(graph), *sorted(graph.path.glob(f"{EARLIER}/*"), reverse=True)):
        with suppress(DkplmError):
            if wanted.items() <= FORMAT.read(folder).items():
                return _load(graph, folder, recheck=False)
    return None


def _load(graph: Graph, folder: Path, recheck: bool) -> Vectors:
    fields = FORMAT.read(folder)
    if fields.get("graph") != graph.fingerprint or not {"space", "fingerprint"} <= fields.keys():
        raise DkplmError(
            f"{folder}: these vectors were made for graph {fields.get('graph')}, and this is {graph.fingerprint}. "
            f"Run `dkplm graph embed {graph.path} --replace`."
        )
    files = [folder / "entity.npy", folder / "relation.npy"]
    # Copy-on-write, since torch.from_numpy wants a writable array. The file never changes.
    entity, relation = open_array(files[0], graph.num_entities, mode="c"), open_array(files[1], graph.num_relations)
    if not is_intact(files, fields["fingerprint"], lambda: fingerprint(*map(StoredArray, files)), recheck=recheck):
        raise DkplmError(
            f"{folder}: is damaged, as the vectors no longer match their fingerprint. Copy the folder again, "
            f"or fit new vectors with `dkplm graph embed {graph.path} --replace`."
        )
    return Vectors(entity=entity, relation=np.array(relation), space=fields["space"], fingerprint=fields["fingerprint"])


def refuse_model_copy(graph: Graph) -> None:
    """Call this before changing a graph's folder. A model's weights and checksums depend on its own copy."""
    with suppress(OSError):
        if graph.path.name == "graph" and b'"dkplm-model"' in (graph.path.parent / "manifest.json").read_bytes():
            raise DkplmError(
                f"{graph.path}: is part of the model in {graph.path.parent}, which this would damage. Copy the graph's "
                "folder elsewhere, and use the copy both here and as --graph."
            )


def check_replaceable(graph: Graph, replace: bool) -> None:
    refuse_model_copy(graph)
    if has_vectors(graph) and not replace:
        raise DkplmError(f"{graph.path}: already has vectors. Pass --replace for new ones, or build a second graph.")


def save_vectors(
    graph: Graph,
    entity: np.ndarray | list[np.ndarray],
    relation: np.ndarray,
    *,
    space: str | None = None,
    origin: dict[str, Any] | None = None,
    replace: bool = False,
) -> Vectors:
    """Stores vectors in the graph's folder. They start a new space, unless `space` names the one they are in.

    `entity` may be a list of runs of rows, which are then never joined in memory.
    """
    check_replaceable(graph, replace)
    folder, runs = graph.path / FOLDER, entity if isinstance(entity, list) else [entity]
    with staged(folder) as stage:
        stage.mkdir()
        for name, (first, *more) in {"entity": runs, "relation": [relation]}.items():
            save_array(stage / f"{name}.npy", np.asarray(first, np.float32), *more)
        values = fingerprint(StoredArray(stage / "entity.npy"), StoredArray(stage / "relation.npy"))
        fields = {"graph": graph.fingerprint, "space": space or values, "fingerprint": values}
        FORMAT.write(stage, fields | {"dim": relation.shape[1], "origin": origin or {}})
        if replace and folder.exists():
            # One rename cannot replace a folder. If the process dies between the two, `vectors_folder` finds these.
            _keep_set_aside(graph)
            folder.rename(graph.path / f".{FOLDER}.old.replaced")
    _keep_set_aside(graph)
    stored, relation = open_array(folder / "entity.npy", graph.num_entities, mode="c"), np.array(relation, np.float32)
    return Vectors(entity=stored, relation=relation, space=space or values, fingerprint=values)


def _keep_set_aside(graph: Graph) -> None:
    for folder in _set_aside(graph):
        (graph.path / EARLIER).mkdir(exist_ok=True)
        last = max((int(one.name) for one in graph.path.glob(f"{EARLIER}/[0-9][0-9][0-9][0-9]")), default=0)
        kept = folder.rename(graph.path / EARLIER / f"{last + 1:04d}")
        logger.info("The earlier vectors are now in %s. Delete that once no run needs them.", kept)
