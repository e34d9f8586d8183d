"""Rows of Parquet files and Excel workbooks, whose cells have types."""

import datetime
import json
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import ParseError

from dkplm.core.errors import DkplmError, StrPath, first_line
from dkplm.data.compression import is_compressed
from dkplm.data.files import open_bytes

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

TypedRow = tuple[int, list[Any]]

_BATCH_ROWS = 256


def cell_text(value: object) -> str:
    """A typed cell as delimited text would spell it. Lists and objects become JSON."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bytes):
        return value.decode().strip()
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=cell_text)
    return str(value)


@contextmanager
def open_parquet(path: StrPath) -> Iterator["ParquetFile"]:
    """The file, set up to be read in flat memory. Arrow's errors inside the block become messages."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Small reads go back and forth between columns, and a compressed stream would have to rewind for each.
    buffer_size = 0 if is_compressed(path) else 2**20
    try:
        with open_bytes(path) as stream, pq.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False) as file:
            yield file
    except pa.ArrowException as error:
        raise DkplmError(f"{path}: cannot be read as Parquet ({first_line(error)}). Check that it is whole.") from None


def parquet_columns(path: StrPath) -> list[str]:
    """The names of the columns, without the unnamed index that pandas adds."""
    with open_parquet(path) as file:
        return [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]


def parquet_rows(path: StrPath, names: Sequence[str]) -> Iterator[TypedRow]:
    """The values of these columns. Class numbers that Hugging Face's `datasets` wrote are given as class names."""
    with open_parquet(path) as file:
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        classes = [class_names(features.get(name)) for name in names]
        number = 0
        for batch in file.iter_batches(_BATCH_ROWS, columns=list(names), use_threads=False):
            columns = [batch[name].to_pylist() for name in names]
            columns = list(map(with_class_names, columns, classes))
            for values in zip(*columns, strict=True):
                number += 1
                yield number, list(values)


def class_names(feature: Any) -> list[str]:
    """The names of a `datasets` ClassLabel, or of a list of them, from the feature's JSON form."""
    if isinstance(feature, list) and feature:
        return class_names(feature[0])
    if not isinstance(feature, dict):
        return []
    return feature.get("names", []) if feature.get("_type") == "ClassLabel" else class_names(feature.get("feature"))


def with_class_names(value: Any, names: list[str]) -> Any:
    if names and isinstance(value, list):
        return [with_class_names(item, names) for item in value]
    if not names or not isinstance(value, int) or value >= len(names):
        return value
    # `datasets` gives an unlabelled row the class -1, which SNLI's own files spell as a dash.
    return names[value] if value >= 0 else "-"


@contextmanager
def _open_workbook(path: StrPath) -> Iterator[Any]:
    import openpyxl

    with open_bytes(path) as stream:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            with closing(book):
                yield book
        except (zipfile.BadZipFile, KeyError, ParseError, ValueError) as error:
            cause = first_line(error)
            raise DkplmError(f"{path}: cannot be read as a workbook ({cause}). Save it again as .xlsx.") from None


def sheet_names(path: StrPath) -> list[str]:
    with _open_workbook(path) as book:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


def sheet_rows(path: StrPath, name: str) -> Iterator[TypedRow]:
    """A sheet's rows, numbered as Excel shows them. A formula gives the value that was saved with it."""
    with _open_workbook(path) as book:
        sheet = book[name]
        # Some programs store a wrong size, and openpyxl would stop there.
        sheet.reset_dimensions()
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            yield number, list(values)
