"""`dkplm graph build`, `embed` and `info` for Python. They join the graph to the linker and to task files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dkplm.core.atomic import refuse_existing, staged
from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.readings import collect_readings
from dkplm.data.tables import TableFormat
from dkplm.graph.readers.options import GraphFormat, ReadOptions, VectorFormat
from dkplm.graph.store import FORMAT, Graph
from dkplm.graph.summary import summarise
from dkplm.graph.vectors import Vectors, has_vectors, load_vectors
from dkplm.graph.writer.build import build_graph
from dkplm.linker import ProfileChoice, carry_linker, describe_linker, prepare_linker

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
    """Stores a graph together with the linker's index.

    Args:
        triples: The files of triples.
        out: The folder to make.
        exclude_pairs: Relation task files. Every edge between a row's head and its tail is left out.
        linker_profile: Whether the linker treats the graph as one field's (narrow) or as general knowledge (broad).
        options: The other arguments of `dkplm.graph.writer.build.build_graph`, such as `labels` and `columns`.
    """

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
        with staged(out) as stage:
            make(stage, [])
    return Graph(out)


def embed(
    graph: StrPath,
    *,
    dim: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    start_from: StrPath | None = None,
    entity_vectors: StrPath | None = None,
    relation_vectors: StrPath | None = None,
    entity_ids: StrPath | None = None,
    relation_ids: StrPath | None = None,
    format: VectorFormat = "auto",
    id_format: TableFormat = "auto",
    id_columns: Sequence[str] = (),
    valid: StrPath | None = None,
    valid_format: GraphFormat = "auto",
    valid_columns: Sequence[str] = (),
    replace: bool = False,
) -> "EmbedReport":
    """Fits a graph's vectors, or imports them. The arguments are those of `dkplm graph embed`."""
    from dkplm.graph.embedding.imported import import_vectors
    from dkplm.graph.embedding.ranking import rank_held_out, read_held_out
    from dkplm.graph.embedding.transe import EmbedReport, embed_graph

    opened, valid_options = Graph(graph), ReadOptions(format=valid_format, columns=valid_columns)
    if not any((entity_vectors, relation_vectors, entity_ids, relation_ids)):
        old, old_vectors = (None, None) if start_from is None else _earlier_release(start_from)
        report = embed_graph(
            opened,
            dim=dim,
            epochs=epochs,
            valid=valid,
            valid_options=valid_options,
            start_from=old,
            start_vectors=old_vectors,
            seed=seed,
            replace=replace,
        )
        if old and old.path != opened.path and (carried := carry_linker(old, opened)):
            log.info("The linker keeps what it learnt from %s documents with %s.", f"{carried:,}", start_from)
        return report
    if entity_vectors is None or relation_vectors is None:
        raise DkplmError("importing needs both --entity-vectors and --relation-vectors. Give the two.")
    if (dim, epochs, start_from) != (None, None, None):
        raise DkplmError("--dim, --epochs and --from are for fitting. Leave them out when importing vectors.")
    held_out = None if valid is None else read_held_out(opened, valid, valid_options)
    vectors = import_vectors(
        opened,
        entity_vectors,
        relation_vectors,
        entity_ids=entity_ids,
        relation_ids=relation_ids,
        format=format,
        id_format=id_format,
        id_columns=id_columns,
        replace=replace,
    )
    ranking = None if held_out is None else rank_held_out(opened, vectors, held_out)
    return EmbedReport(dim=vectors.entity.shape[1], space=vectors.space, valid=ranking)


def _earlier_release(name: StrPath) -> tuple[Graph, Vectors]:
    """The graph and the vectors of a graph's folder, a model or a run."""
    if Path(name, FORMAT.file).exists():
        return (graph := Graph(name)), load_vectors(graph)
    from dkplm.storage.graph_link import graph_and_vectors

    return graph_and_vectors(name)


def info(graph: StrPath, *, verify: bool = False) -> dict[str, Any]:
    """A graph in figures. `verify` reads every byte of it, even if that was done before."""
    opened = Graph(graph)
    if verify:
        opened.verify()
        if has_vectors(opened):
            load_vectors(opened, recheck=True)
    return summarise(opened) | {"linker": describe_linker(opened)}
