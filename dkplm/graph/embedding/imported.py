"""Vectors made elsewhere. Each is matched to the graph by its id, since the graph numbers its rows in its own way."""

import logging
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from dkplm.core.compression import is_compressed
from dkplm.core.errors import DkplmError, RecordError, StrPath, excerpt, first_line
from dkplm.core.files import content_suffix, open_bytes
from dkplm.core.progress import progress
from dkplm.core.tables import TableRow, read_table
from dkplm.graph.arrays import IndexedStrings
from dkplm.graph.readers.openke import id_table, read_numbered_ids
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors, check_replaceable, save_vectors

log = logging.getLogger(__name__)

BATCH = 10_000

VectorChunk = tuple[list[str], np.ndarray]
"""Some vectors, and their ids if the file has any."""


def import_vectors(
    graph: Graph,
    entity_vectors: StrPath,
    relation_vectors: StrPath,
    *,
    entity_ids: StrPath | None = None,
    relation_ids: StrPath | None = None,
    replace: bool = False,
) -> Vectors:
    """Stores the vectors as they are. Every id in the graph must have one.

    A file is word2vec text, a matrix in text or .npy, or a `kg_embed` folder. A matrix takes its rows' ids from
    `entity_ids` or `relation_ids`, which by default are the entity2id.txt and relation2id.txt beside it.
    """
    check_replaceable(graph, replace)
    relation = _read_vectors(Path(relation_vectors), relation_ids, graph.relation_ids, "relation")
    entity = _read_vectors(Path(entity_vectors), entity_ids, graph.entity_ids, "entity")
    if entity.shape[1] != relation.shape[1]:
        raise DkplmError(
            f"{relation_vectors}: has {relation.shape[1]} dimensions, and {entity_vectors} has {entity.shape[1]}. "
            "Give the two tables of one TransE model."
        )
    return save_vectors(graph, entity, relation, origin={"method": "imported"}, replace=replace)


def _read_vectors(path: Path, id_file: StrPath | None, wanted: IndexedStrings, kind: str) -> np.ndarray:
    if path.is_dir():
        if len(found := sorted(path.glob(f"{kind}2vec.*"))) != 1:
            raise DkplmError(f"{path}: has {len(found)} files named {kind}2vec.*. Name the file itself.")
        path = found[0]
    batches = _npy_batches(path) if content_suffix(path) == ".npy" else _text_batches(path)
    if (first := next(batches, None)) is None:
        raise DkplmError(f"{path}: holds no vectors. Name a file with one vector a row.")
    batches = chain([first], batches)
    if not first[0]:
        batches = _with_ids(path, batches, id_file, kind)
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


def _with_ids(path: Path, batches: Iterator[VectorChunk], id_file: StrPath | None, kind: str) -> Iterator[VectorChunk]:
    beside = id_table(path, kind)
    if id_file is None and not beside.exists():
        raise DkplmError(
            f"{path}: nothing says which id each row belongs to. Put {kind}2id.txt beside it, or give --{kind}-ids."
        )
    id_file = id_file or beside
    ids, done = read_numbered_ids(id_file), 0
    for _, values in batches:
        done += len(values)
        if done <= len(ids):
            yield ids[done - len(values) : done], values
    if done != len(ids):
        raise DkplmError(f"{path}: has {done:,} rows, and {id_file} has {len(ids):,} ids. Give files that match.")


def _npy_batches(path: Path) -> Iterator[VectorChunk]:
    try:
        with open_bytes(path) as stream:
            matrix = np.lib.format.read_array(stream) if is_compressed(path) else np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise DkplmError(f"{path}: is not a whole .npy array ({first_line(error)}). Save it with numpy.save.") from None
    if matrix.ndim != 2 or not matrix.shape[1] or matrix.dtype.kind not in "fiu":
        raise DkplmError(f"{path}: holds {matrix.dtype} of shape {matrix.shape}. Save a real matrix, one vector a row.")
    for first in range(0, len(matrix), BATCH):
        yield [], np.asarray(matrix[first : first + BATCH], np.float32)


def _text_batches(path: Path) -> Iterator[VectorChunk]:
    rows: Iterator[TableRow] = (
        (line, cells if len(cells) > 2 else _split_last(cells)) for line, cells in read_table(path, spaces=True).rows
    )
    if not (top := list(islice(rows, 100))):
        return
    count = None
    if len(top) > 1 and len(top[0][1]) == 2 < len(top[1][1]) and all(map(str.isdecimal, top[0][1])):
        count, dim = map(int, top.pop(0)[1])
        has_ids = len(top[0][1]) > dim
    else:
        firsts = [cells[0] for _, cells in top]
        numbered = all(map(str.isdecimal, firsts)) and any("." in cells[-1] for _, cells in top)
        has_ids = not all(map(_is_number, firsts)) or (numbered and len(set(firsts)) == len(firsts))
        dim = len(top[0][1]) - has_ids
    rows, done = chain(top, rows), 0
    while batch := list(islice(rows, BATCH)):
        values = []
        for line, cells in batch:
            try:
                if not dim or len(cells) != dim + has_ids:
                    raise ValueError(f"it has {len(cells) - has_ids} values")
                values.append(np.array(cells[has_ids:], np.float32))
            except ValueError as error:
                cause = f"not a vector of {dim} numbers ({first_line(error)[:80]}). Mend the row."
                raise RecordError(path, f"line {line}", cause) from None
        done += len(batch)
        yield [cells[0] for _, cells in batch if has_ids], np.stack(values)
    if count not in (None, done):
        raise DkplmError(
            f"{path}: its first line announces {count:,} vectors, and {done:,} follow. Check that it is whole."
        )


def _split_last(cells: list[str]) -> list[str]:
    """Some files put a tab after the id, and spaces between the numbers."""
    return [*cells[:-1], *cells[-1].split()]


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
