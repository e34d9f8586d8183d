"""Vectors made elsewhere. Each is matched to the graph by its id, since the graph numbers its rows in its own way."""

import logging
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from dkplm.core.errors import DkplmError, RecordError, StrPath, excerpt
from dkplm.core.progress import progress
from dkplm.graph.arrays import IndexedStrings
from dkplm.graph.options import EmbedOptions
from dkplm.graph.readers.id_tables import id_table, read_numbered_ids
from dkplm.graph.readers.vector_files import Batches, read_vector_file
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors, save_vectors

log = logging.getLogger(__name__)


def import_vectors(graph: Graph, entity_vectors: StrPath, relation_vectors: StrPath, **keywords: Any) -> Vectors:
    """Stores the vectors as they are. Every id in the graph must have one. `keywords` are `EmbedOptions`' others."""
    options = EmbedOptions(entity_vectors=Path(entity_vectors), relation_vectors=Path(relation_vectors), **keywords)
    relation = _read_vectors(Path(relation_vectors), options.relation_ids, options, graph.relation_ids, "relation")
    entity = _read_vectors(Path(entity_vectors), options.entity_ids, options, graph.entity_ids, "entity")
    if entity.shape[1] != relation.shape[1]:
        raise DkplmError(
            f"{relation_vectors}: has {relation.shape[1]} dimensions, and {entity_vectors} has {entity.shape[1]}. "
            "Give the two tables of one TransE model."
        )
    return save_vectors(graph, entity, relation, origin={"method": "imported"}, replace=options.replace)


def _read_vectors(
    path: Path, id_file: StrPath | None, options: EmbedOptions, wanted: IndexedStrings, kind: str
) -> np.ndarray:
    if path.is_dir():
        if len(found := sorted(path.glob(f"{kind}2vec.*"))) != 1:
            raise DkplmError(f"{path}: has {len(found)} files named {kind}2vec.*. Name the file itself.")
        path = found[0]
    if id_file is None and id_table(path, kind).exists():
        id_file = id_table(path, kind)
    layout, batches = read_vector_file(path, options.format, has_id_file=id_file is not None)
    if (first := next(batches, None)) is None:
        raise DkplmError(f"{path}: holds no vectors. Name a file with one vector a row.")
    batches = chain([first], batches)
    if layout != "word2vec":
        if id_file is None:
            raise DkplmError(
                f"{path}: nothing says which id each row belongs to. Put {kind}2id.txt beside it, or give "
                f"--{kind}-ids. If each row starts with its id, give `--format word2vec`."
            )
        listed = read_numbered_ids(id_file, format=options.id_format, columns=options.id_columns)
        batches = _with_ids(path, layout, batches, id_file, listed)
    table = np.empty((len(wanted), first[1].shape[1]), np.float32)
    given, total = np.zeros(len(wanted), np.int64), 0
    with progress(f"Reading {path}", unit=" vectors") as bar:
        for ids, values in batches:
            if not (finite := np.isfinite(values).all(1)).all():
                place = f"the vector of {excerpt(ids[finite.argmin()])}"
                raise RecordError(path, place, "it holds NaN or infinity. Export the vectors again.")
            rows = wanted.find(ids)
            table[rows[rows >= 0]] = values[rows >= 0]
            np.add.at(given, rows[rows >= 0], 1)
            total += len(ids)
            bar.update(len(ids))
    if given.max() > 1:
        raise DkplmError(f"{path}: has {given.max()} vectors for {excerpt(wanted[int(given.argmax())])}. Keep one.")
    if not given.all():
        sample = "" if given.any() else f" Its ids are such as {excerpt(ids[0])}."
        raise DkplmError(
            f"{path}: has vectors for {given.sum():,} of the graph's {len(wanted):,} {kind} ids, and none for "
            f"{excerpt(wanted[int(given.argmin())])}.{sample} Build the graph from the triples that the vectors were "
            "fitted on."
        )
    if total > len(wanted):
        log.info("%s: %s vectors are for ids that the graph lacks, and are left out.", path, f"{total - len(wanted):,}")
    return table


def _with_ids(path: Path, layout: str, batches: Batches, id_file: StrPath, ids: list[str]) -> Batches:
    done = 0
    for numbers, values in batches:
        done += len(values)
        if layout == "numbered":
            if unknown := [one for one in numbers if not (one.isdecimal() and len(one) < 12 and int(one) < len(ids))]:
                raise DkplmError(f"{path}: {id_file} numbers no id {excerpt(unknown[0])}. Give files that match.")
            yield [ids[int(number)] for number in numbers], values
        elif done <= len(ids):
            yield ids[done - len(values) : done], values
    if layout == "matrix" and done != len(ids):
        raise DkplmError(f"{path}: has {done:,} rows, and {id_file} has {len(ids):,} ids. Give files that match.")
