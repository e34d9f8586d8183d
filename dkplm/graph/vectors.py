"""A graph's frozen entity and relation vectors."""

import shutil
import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkplm.core.atomic import staged
from dkplm.core.errors import DkplmError
from dkplm.core.fingerprint import fingerprint
from dkplm.core.formats import Format
from dkplm.graph import signed
from dkplm.graph.arrays import open_array
from dkplm.graph.store import Graph

FORMAT = Format(kind="vectors", file="vectors.json", version=1, made_by="dkplm graph embed")
FOLDER = "vectors"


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
        """[signed relations, dim]: zero for the self edge, then +r and -r for each relation."""
        return signed.table(self.relation, -self.relation)


def has_vectors(graph: Graph) -> bool:
    return (graph.path / FOLDER).exists()


def load_vectors(graph: Graph) -> Vectors:
    if not has_vectors(graph):
        raise DkplmError(f"{graph.path}: this graph has no vectors yet. Run `dkplm graph embed {graph.path}`.")
    folder = graph.path / FOLDER
    fields = FORMAT.read(folder)
    if fields.get("graph") != graph.fingerprint or not {"space", "fingerprint"} <= fields.keys():
        raise DkplmError(
            f"{folder}: these vectors were made for graph {fields.get('graph')}, and this is {graph.fingerprint}. "
            f"Run `dkplm graph embed {graph.path} --replace`."
        )
    # Copy-on-write, since torch.from_numpy wants a writable array. The file never changes.
    return Vectors(
        entity=open_array(folder / "entity.npy", graph.num_entities, mode="c"),
        relation=np.array(open_array(folder / "relation.npy", graph.num_relations)),
        space=fields["space"],
        fingerprint=fields["fingerprint"],
    )


def check_replaceable(graph: Graph, replace: bool) -> None:
    if has_vectors(graph) and not replace:
        raise DkplmError(
            f"{graph.path}: already has vectors, and models trained with them need them. "
            "Build a second graph for other vectors, or pass --replace to discard these."
        )


def save_vectors(
    graph: Graph,
    entity: np.ndarray,
    relation: np.ndarray,
    *,
    space: str | None = None,
    origin: dict[str, Any] | None = None,
    replace: bool = False,
) -> Vectors:
    """Stores vectors in the graph's folder. They start a new space, unless `space` names the one they are in."""
    check_replaceable(graph, replace)
    entity, relation = (np.ascontiguousarray(table, np.float32) for table in (entity, relation))
    values = fingerprint(entity, relation)
    folder = graph.path / FOLDER
    aside = graph.path / f".{FOLDER}.{uuid.uuid4().hex[:8]}.replaced"
    try:
        with staged(folder) as stage:
            stage.mkdir()
            np.save(stage / "entity.npy", entity)
            np.save(stage / "relation.npy", relation)
            fields = {"graph": graph.fingerprint, "space": space or values, "fingerprint": values}
            FORMAT.write(stage, fields | {"dim": entity.shape[1], "origin": origin or {}})
            if replace and folder.exists():
                folder.rename(aside)
    finally:
        if aside.exists() and not folder.exists():
            aside.rename(folder)
    shutil.rmtree(aside, ignore_errors=True)
    return load_vectors(graph)
