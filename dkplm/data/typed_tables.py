"""Rows whose cells have types: Parquet files, Excel's sheets as they look, and lists and data frames in memory."""

import json
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import repeat
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import ParseError

import numpy as np

from dkplm.core.errors import DkplmError, StrPath, excerpt, first_line
from dkplm.data.cells import ErrorCell, cell_text
from dkplm.data.files import is_compressed, open_bytes
from dkplm.data.limits import MAX_JSON_DEPTH, TOO_DEEP

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

IN_MEMORY = "the input"
"""What messages call rows that are in no file."""

_BATCH_ROWS = 256
_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")
"""How Excel stores a control character, such as a carriage return. openpyxl leaves it so."""
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")


@contextmanager
def open_parquet(path: StrPath) -> Iterator[tuple["ParquetFile", list[str]]]:
    """The file, set up to be read in flat memory, and its columns without the unnamed index that pandas adds."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Small reads go back and forth between columns, and a compressed stream would have to rewind for each.
    buffer_size = 0 if is_compressed(path) else 2**20
    try:
        with open_bytes(path) as stream, pq.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False) as file:
            yield file, [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    except pa.ArrowException as error:
        raise DkplmError(f"{path}: cannot be read as Parquet ({first_line(error)}). Check that it is whole.") from None


def parquet_rows(path: StrPath, wanted: Collection[int] | None = None) -> Iterator[list[Any]]:
    """Columns that are not `wanted` are not read, and hold None. Classes that `datasets` numbered are given by name."""
    with open_parquet(path) as (file, names):
        read = {name: parquet_classes(file, name) for at, name in enumerate(names) if wanted is None or at in wanted}
        for batch in file.iter_batches(_BATCH_ROWS, columns=list(read), use_threads=False):
            columns = {name: _named(batch[name].to_pylist(), classes) for name, classes in read.items()}
            yield from map(list, zip(*(columns.get(name, repeat(None, len(batch))) for name in names), strict=True))


def parquet_classes(file: "ParquetFile", column: str) -> list[str]:
    described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    return _class_names(described.get("info", {}).get("features", {}).get(column))


def _class_names(feature: Any) -> list[str]:
    """The names of a `datasets` ClassLabel, or of a list of them, from the feature's JSON form."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return []
    return feature.get("names", []) if feature.get("_type") == "ClassLabel" else _class_names(feature.get("feature"))


def _named(value: Any, classes: list[str]) -> Any:
    if classes and isinstance(value, list):
        return [_named(item, classes) for item in value]
    if not classes or not isinstance(value, int) or value >= len(classes):
        return value
    # `datasets` gives an unlabelled row the class -1, which SNLI's own files spell as a dash.
    return classes[value] if value >= 0 else "-"


def memory_rows(source: Any) -> Iterator[Any]:
    """Each row as JSON would give it. A string is taken as a text."""
    # The libraries are known by their methods, so that none has to be installed or imported.
    rows = source
    if hasattr(source, "itertuples"):  # pandas
        rows = (dict(zip(source.columns, row, strict=True)) for row in source.itertuples(index=False, name=None))
    elif hasattr(source, "iter_rows"):  # Polars
        rows = source.iter_rows(named=True)
    elif hasattr(source, "to_batches"):  # Arrow
        rows = (row for batch in source.to_batches(1024) for row in batch.to_pylist())
    elif isinstance(source, Mapping):
        keys = excerpt(list(source), 100)
        raise DkplmError(f"{IN_MEMORY}: is a mapping with the keys {keys}. Give one split, or a list of rows.")
    elif hasattr(source, "with_format"):  # datasets
        names = {key: _class_names(one) for key, one in (source.features.to_dict() if source.features else {}).items()}
        rows = ({key: _named(one, names.get(key, [])) for key, one in row.items()} for row in source.with_format(None))
    return ({"text": row} if isinstance(row, str) else _plain(row) for row in rows)


def _plain(value: Any, depth: int = 0) -> Any:
    """What a data frame uses for a missing value becomes None."""
    if depth > MAX_JSON_DEPTH:
        raise DkplmError(f"{IN_MEMORY}: a row {TOO_DEEP}")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return None if type(value).__name__ in ("NAType", "NaTType") or value != value else value


@contextmanager
def open_sheets(path: StrPath) -> Iterator[dict[str, Any]]:
    """The workbook's sheets, by name."""
    import openpyxl

    with open_bytes(path) as stream:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            with closing(book):
                yield {sheet.title: sheet for sheet in book.worksheets}
        except (zipfile.BadZipFile, KeyError, ParseError, ValueError) as error:
            cause = first_line(error)
            raise DkplmError(f"{path}: cannot be read as a workbook ({cause}). Save it again as .xlsx.") from None


def sheet_rows(path: StrPath, name: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that show something. A formula gives the value that was saved with it.

    A merged cell's value is in each of its rows. It is in each of its columns too, unless it is a title or the column
    only widens the one before it.
    """
    with open_sheets(path) as sheets:
        # Some programs store a wrong size, and openpyxl would stop there.
        sheets[name].reset_dimensions()
        starting = _merged_ranges(sheets[name])
        used: set[int] = set()
        merged: list[tuple[range, int, int, str]] = []
        for number, row in enumerate(sheets[name].iter_rows(), 1):
            cells = {at: text for at, cell in enumerate(row) if _shows(text := _text(cell))}
            merged = [one for one in merged if one[2] >= number]
            merged += [(columns, number, last, cells.get(columns[0], "")) for columns, last in starting.pop(number, ())]
            for columns, first, _, _ in merged:
                cells = {at: text for at, text in cells.items() if at not in columns[first == number :]}
            if not cells:
                continue
            used.update(cells)
            cells |= {columns[0]: text for columns, _, _, text in merged if _shows(text)}
            for columns, _, _, text in merged if len(cells) > 1 else ():
                cells |= {at: text for at in used if at in columns and _shows(text)}
            yield number, [cells.get(at, "") for at in range(max(cells) + 1)]


def _text(cell: Any) -> str:
    if cell.data_type == "e":
        return ErrorCell()
    return _CONTROL.sub(lambda escape: chr(int(escape[1], 16)), cell_text(cell.value))


def _shows(text: str) -> bool:
    return bool(text.strip()) or isinstance(text, ErrorCell)


def _merged_ranges(sheet: Any) -> dict[int, list[tuple[range, int]]]:
    """The columns and the last row of each, by its first row. openpyxl gives them only if it loads every cell."""
    from openpyxl.utils import range_boundaries

    found, block, ranges = set(), b"", defaultdict(list)
    with sheet._get_source() as source:
        while more := source.read(2**22):
            found.update(_MERGED.findall(block := block[-100:] + more))
    for left, top, right, bottom in (range_boundaries(one.decode()) for one in sorted(found)):
        ranges[top].append((range(left - 1, right), bottom))
    return ranges
