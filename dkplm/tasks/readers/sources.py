"""What kind of source holds a task's rows, and the records of tables whose header names a task's fields."""

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, cast

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.core.json_files import json_layout
from dkplm.core.tables import Table, TableFormat, read_table, typed_format
from dkplm.tasks.options import TaskFormat
from dkplm.tasks.readers.memory import IN_MEMORY
from dkplm.tasks.readers.records import Place, Record
from dkplm.text.readers.annotated import annotated_format

RowSource = StrPath | Iterable[Any]
"""A file, or rows in memory."""
SourceKind = Literal["memory", "json", "table", "pubtator", "brat"]

_STRING = r"""'(?>[^'\\]|\\.)*+'|"(?>[^"\\]|\\.)*+\""""
_STRING_LIST = re.compile(rf"\[(?>\s*(?:{_STRING})\s*,?)++\s*\]")
_OFFSET_NAME = re.compile(r"(.*[ _])?(start|end)", re.IGNORECASE)


def is_path(source: RowSource) -> bool:
    return isinstance(source, str | os.PathLike)


def source_name(source: RowSource) -> str:
    return str(source) if is_path(source) else IN_MEMORY


def source_kind(source: RowSource, format: TaskFormat) -> SourceKind:
    if not is_path(source):
        return "memory"
    if format != "auto":
        return cast(SourceKind, format) if format in ("json", "pubtator", "brat") else "table"
    path = str(source)
    if typed_format(path):
        return "table"
    return annotated_format(path) or ("json" if json_layout(path) else "table")


def open_table(path: StrPath, header_words: Iterable[str], format: TaskFormat, **options: Any) -> Table:
    """For a source whose kind is "table"."""
    return read_table(path, header_words, format=cast(TableFormat, format), **options)


def place_in(table: Table, number: int) -> Place:
    return Place(str(table.path), table.place(number))


def structured(cell: Any) -> Any:
    """A list or an object that a cell spells as JSON, Python or NumPy prints it. Any other cell is unchanged."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # NumPy prints no commas, and Python would join such neighbouring strings into one.
            if _STRING_LIST.fullmatch(cell):
                return [ast.literal_eval(item) for item in re.findall(_STRING, cell)]
            return ast.literal_eval(cell)
    return cell


def checked_values(table: Table, columns: Sequence[int], *, ragged: bool = False) -> Iterator[tuple[int, list[Any]]]:
    """As `Table.values`. Unless rows may be `ragged`, one with too many cells is an error, as a text was split."""
    if table.format == "parquet":
        yield from table.values(columns)
        return
    widths = [len(cells) for _, cells in table.sample]
    width = len(table.header) if table.header else max(sorted(set(widths)), key=widths.count, default=0)
    for number, cells in table.rows:
        if len(cells) > width and not ragged:
            remedy = f"Put quote marks around a text that holds {table.separator!r}." if table.separator else ""
            cause = f"has {len(cells)} cells where the table has {width} columns. {remedy or 'Name every column.'}"
            raise table.error(number, cause)
        yield number, [cells[at] if at < len(cells) else "" for at in columns]


def field_records(
    path: StrPath, format: TaskFormat, texts: Sequence[str], lists: Sequence[str], layouts: str
) -> Iterator[Record]:
    """The rows of a table whose columns are named as the fields of the task's JSON rows are.

    Args:
        path: The file.
        format: The user's choice of format.
        texts: The fields that hold a text, which stay as they are written.
        lists: The fields that hold a text as a list of words. The header must have one of these or of `texts`.
        layouts: The other layouts that the task reads, for the message when there is no such header.
    """
    table = open_table(path, [*texts, *lists], format)
    if not table.sample:
        return
    if not table.header or not table.matching([*texts, *lists]):
        raise DkplmError(
            f"{path}: is not {layouts}, nor a table with a column {excerpt(texts[0])}. "
            f"It starts with {excerpt(table.header or list(table.first), 100)}. Add a header, or check --task."
        )
    table.report()
    as_written = table.matching([*texts, "id", "answer"])
    for number, values in checked_values(table, range(table.width)):
        fields = {}
        for at, (name, value) in enumerate(zip(table.header, values, strict=True)):
            if isinstance(value, str) and _OFFSET_NAME.fullmatch(name) and re.fullmatch(r"-?\d{1,12}(\.0)?", value):
                value = float(value)
            fields[name] = None if value == "" else value if at in as_written else structured(value)
        yield Record(fields, place_in(table, number))
