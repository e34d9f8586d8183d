"""Vectors as other programs save them: word2vec text, matrices in text or .npy, and PyTorch-BigGraph's exports."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from dkplm.core.errors import DkplmError, excerpt, first_line
from dkplm.data.cells import is_number
from dkplm.data.chunks import in_chunks
from dkplm.data.columns import Cells
from dkplm.data.files import content_suffix, is_compressed, open_bytes
from dkplm.data.readings import AmbiguousFileError, report_reading
from dkplm.data.rows import SAMPLE_ROWS, Table
from dkplm.data.tables import read_table
from dkplm.graph.options import VectorFormat

BATCH = 10_000
Batches = Iterator[tuple[list[str], np.ndarray]]
"""Some rows' first cells, unless this is a matrix, and their values."""

_LAYOUTS = {
    "word2vec": "each row starts with its id",
    "matrix": "each row holds only values",
    "numbered": "each row starts with its id's number",
}


def read_vector_file(path: Path, format: VectorFormat, *, has_id_file: bool) -> tuple[str, Batches]:
    """The file's layout, which is "word2vec", "matrix" or "numbered", and its rows."""
    if content_suffix(path) == ".npy":
        report_reading(path, "a NumPy matrix")
        return "matrix", _npy_batches(path)
    table = read_table(path, format="auto" if format in _LAYOUTS else format, spaces=True)
    if len(table.first) > 5 and table.first[1] in ("lhs", "rhs"):
        table.report("PyTorch-BigGraph's right-hand translations, negated so that head + relation is near tail")
        return "word2vec", _biggraph_relations(table)
    rows: Iterator[Cells] = ((line, _spread(cells)) for line, cells in table.rows())
    top, count, dim = list(islice(rows, SAMPLE_ROWS)), None, None
    if len(top) > 1 and len(top[0][1]) == 2 < len(top[1][1]) and all(map(str.isdecimal, top[0][1])):
        count, dim = map(int, top.pop(0)[1])
    while len(top) > 1 and _is_heading(top[0][1], top[1][1]):
        del top[0]
    if not top:
        raise DkplmError(f"{path}: holds no vectors. Name a file with one vector a row.")
    layout = format if format in _LAYOUTS else _choose_layout(table, top, dim, has_id_file)
    table.report(_LAYOUTS[layout])
    has_ids = layout != "matrix"
    dim = len(top[0][1]) - has_ids if dim is None else dim
    return layout, _text_batches(table, chain(top, rows), has_ids, dim, count)


def _spread(cells: list[str]) -> list[str]:
    """Some files hold a whole vector in the cell after the id, with spaces between the numbers or as a list."""
    return cells if len(cells) > 2 else [*cells[:-1], *cells[-1].strip("[]").replace(", ", " ").split()]


def _is_heading(cells: list[str], below: list[str]) -> bool:
    """Whether a row holds no number, or counts the columns from 0 as pandas does."""
    numbers = cells[1:] if cells[0] in ("", "id") else cells
    is_from_pandas = len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))) and "." in below[-1]
    return is_from_pandas or not any(map(is_number, cells))


def _choose_layout(table: Table, top: list[Cells], dim: int | None, has_id_file: bool) -> str:
    firsts = [cells[0] for _, cells in top]
    if not all(map(is_number, firsts)):
        return "word2vec"
    if dim is None:
        are_whole = all(map(str.isdecimal, firsts)) and len(set(firsts)) == len(firsts)
        has_more = are_whole and any("." in cells[-1] for _, cells in top)
    else:
        has_more = len(top[0][1]) > dim
    if not (has_more and has_id_file):
        return "word2vec" if has_more else "matrix"
    first, *values = top[0][1]
    readings = {
        "--format word2vec": f"the id {first!r}, with the vector {excerpt(values)}",
        "--format numbered": f"the id that the id file numbers {first}, with the vector {excerpt(values)}",
        **({"--format matrix": f"the id file's first id, with the vector {excerpt(top[0][1])}"} if dim is None else {}),
    }
    raise AmbiguousFileError(table.path, "its rows start with whole numbers, and there is an id file too", readings)


def _values(table: Table, line: int, cells: list[str], dim: int) -> np.ndarray:
    try:
        if not dim or len(cells) != dim:
            raise ValueError(f"it has {len(cells)} values")
        return np.array(cells, np.float32)
    except ValueError as error:
        cause = f"not a vector of {dim} numbers ({first_line(error)[:80]}). Correct the row, or export the file again."
        raise table.error(line, cause) from None


def _text_batches(table: Table, rows: Iterator[Cells], has_ids: bool, dim: int, count: int | None) -> Batches:
    done = 0
    for batch in in_chunks(rows, BATCH):
        done += len(batch)
        values = [_values(table, line, cells[has_ids:], dim) for line, cells in batch]
        yield [cells[0] for _, cells in batch if has_ids], np.stack(values)
    if count not in (None, done):
        raise table.fault(f"its first line announces {count:,} vectors, and {done:,} follow. Check that it is whole.")


def _biggraph_relations(table: Table) -> Batches:
    """Rows of relation, side, operator, parameter, shape and values. The right-hand side is added to the tail."""
    for line, cells in table.rows():
        if cells[2:3] != ["translation"]:
            cause = f"its operator is {excerpt(cells[2:3])}, and only TransE's `translation` gives relation vectors."
            raise table.error(line, f"{cause} Train with that operator, or fit vectors with `dkplm graph embed`.")
        if cells[1] == "rhs":
            yield cells[:1], -_values(table, line, cells[5:], len(table.first) - 5)[None]


def _npy_batches(path: Path) -> Batches:
    try:
        with open_bytes(path) as stream:
            matrix = np.lib.format.read_array(stream) if is_compressed(path) else np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise DkplmError(f"{path}: is not a whole .npy array ({first_line(error)}). Save it with numpy.save.") from None
    if matrix.ndim != 2 or not matrix.shape[1] or matrix.dtype.kind not in "fiu":
        raise DkplmError(f"{path}: holds {matrix.dtype} of shape {matrix.shape}. Save a real matrix, one vector a row.")
    for first in range(0, len(matrix), BATCH):
        yield [], np.asarray(matrix[first : first + BATCH], np.float32)
