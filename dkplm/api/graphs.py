"""`dkplm graph build`, `embed`, `update` and `info` for Python. They join a graph to the linker, tasks and models."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dkplm.core.atomic import new_folder, refuse_existing, staged
from dkplm.core.errors import StrPath
from dkplm.data.readings import collect_readings
from dkplm.data.tables import is_path
from dkplm.graph.embedding.changes import place_vectors
from dkplm.graph.options import BuildOptions
from dkplm.graph.store import FORMAT, Graph
from dkplm.graph.vectors import Vectors, has_vectors, load_vectors
from dkplm.graph.writer.build import build_graph
from dkplm.graph.writer.update import update_graph
from dkplm.linker.index.profile import ProfileChoice
from dkplm.linker.stored import carry_linker, describe_linker, keep_linker, prepare_linker

if TYPE_CHECKING:
    from dkplm.graph.embedding.transe import EmbedReport

log = logging.getLogger(__name__)


def build(
    triples: Sequence[StrPath],
    out: StrPath,
    *,
    exclude_pairs: Sequence[StrPath] = (),
    linker_profile: ProfileChoice = "auto",
    **options: Any,
) -> Graph:
    """Stores a graph together with the linker's index. The keywords are the flags of `dkplm graph build`."""

    def make(folder: Path, pairs: list[tuple[str, str]]) -> Graph:
        graph = build_graph(triples, folder, exclude_pairs=pairs, **options)
        # Made now, the linker opens at once in every later job, also where the folder is mounted read-only.
        prepare_linker(graph, linker_profile)
        return graph

    refuse_existing(out)
    # Excluding pairs may read the files several times, and each is reported once.
    with collect_readings():
        if exclude_pairs:
            from dkplm.tasks.asked_facts import build_without_asked_facts

            return build_without_asked_facts(make, Path(out), exclude_pairs)
        with staged(out, new=True) as stage:
            make(stage, [])
    return Graph(out)


def embed(graph: StrPath, *, start_from: StrPath | None = None, **options: Any) -> "EmbedReport":
    """Fits a graph's vectors, or imports them. The keywords are the flags of `dkplm graph embed`."""
    from dkplm.graph.embedding.transe import embed_graph

    opened = Graph(graph)
    old, old_vectors = (None, None) if start_from is None else _earlier_release(start_from)
    report = embed_graph(opened, start_from=old, start_vectors=old_vectors, **options)
    if old and old.path != opened.path and (carried := carry_linker(old, opened)):
        log.info("The linker keeps what it learnt from %s documents with %s.", f"{carried:,}", start_from)
    return report


def _earlier_release(name: StrPath) -> tuple[Graph, Vectors]:
    """The graph and the vectors of a graph's folder, a model or a run."""
    if Path(name, FORMAT.file).exists():
        return (graph := Graph(name)), load_vectors(graph)
    from dkplm.storage.origin import graph_and_vectors

    return graph_and_vectors(name)


def update(
    graph: StrPath,
    out: StrPath,
    *,
    add: Sequence[StrPath] = (),
    remove: Sequence[StrPath] = (),
    labels: Sequence[StrPath] = (),
    relation_labels: Sequence[StrPath] = (),
    titles: Sequence[StrPath] = (),
    **keywords: Any,
) -> Graph:
    """Writes a changed copy of a graph or a model, and gives its graph. The keywords are `graph update`'s flags."""
    options = BuildOptions(**keywords)
    given = add, remove, labels, relation_labels, titles
    files: list[Any] = [[paths] if is_path(paths) else paths for paths in given]

    def make(old: Graph, folder: Path) -> Graph:
        vectors = load_vectors(old) if has_vectors(old) else None
        changed = update_graph(old, folder, options, *files)
        # Copying the vectors needs no interpreter, and takes about as long as indexing the names.
        with ThreadPoolExecutor(1) as pool:
            placing = vectors and pool.submit(place_vectors, changed, vectors)
            keep_linker(old, changed.graph)
            if placing:
                placing.result()
        return changed.graph

    with collect_readings(), new_folder(out) as stage:
        if is_graph := Path(graph, FORMAT.file).exists():
            make(Graph(graph), stage)
        else:
            from dkplm.storage.model_folder import write_updated_model

            write_updated_model(str(graph), stage, make)
    return Graph(out if is_graph else Path(out, "graph"))


def info(graph: StrPath, *, verify: bool = False) -> dict[str, Any]:
    """A graph in figures. `verify` reads every byte of it, even if that was done before."""
    opened = Graph(graph)
    opened.verify(recheck=verify)
    vectors = load_vectors(opened, recheck=verify) if has_vectors(opened) else None
    degrees = np.diff(opened.offsets) - 1
    return {
        "entities": opened.num_entities,
        "relations": opened.num_relations,
        "triples": opened.num_triples,
        "labels": opened.num_labels,
        "aliases": opened.num_aliases,
        "titles": opened.num_titles,
        "values": {
            "statements": opened.values.num_statements,
            "distinct": opened.values.count,
            "attributes": opened.values.num_attributes,
        },
        "descriptions": sum(bool(opened.relation(row).description) for row in range(opened.num_relations)),
        "degree": {"median": int(np.median(degrees)), "largest": int(degrees.max())},
        "skipped": opened.skipped,
        "fingerprint": opened.fingerprint,
        "vectors": vectors and {"dim": vectors.entity.shape[1], "space": vectors.space},
        "linker": describe_linker(opened),
    }
