"""What kind of source holds a task's rows, and the records of tables whose header names a task's fields."""

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, cast

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.columns import Columns, header_key
from dkplm.data.json_files import json_layout
from dkplm.data.tables import Table, TableFormat, read_table, typed_format
from dkplm.tasks.options import TaskFormat, TaskOptions
from dkplm.tasks.readers.memory import IN_MEMORY
from dkplm.tasks.readers.records import Record
from dkplm.tasks.rows import Place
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


@dataclass(frozen=True, kw_only=True)
class Fields:
    """A task's fields, for the tasks whose tables and JSON rows name their columns alike."""

    texts: tuple[str, ...]
    """What --text-columns stand for, in order."""
    label: str
    """What --label-column stands for."""
    other_texts: tuple[str, ...] = ()
    """Other names of a column that holds a text."""
    word_lists: tuple[str, ...] = ()
    """Names of a column that holds a text as a list of words."""

    def renaming(self, columns: Columns, options: TaskOptions, *, inherited: bool, labelled: bool) -> dict[int, str]:
        """The field of each column that the options name. A file may lack those that were named for another."""
        if options.text_columns and len(options.text_columns) != len(self.texts):
            count = len(options.text_columns)
            raise DkplmError(f"--text-columns names {count} column(s). Name the {' and the '.join(self.texts)}.")
        asked = [(name, field, "--text-columns") for name, field in zip(options.text_columns, self.texts, strict=False)]
        if options.label_column is not None and labelled:
            asked.append((options.label_column, self.label, "--label-column"))
        chosen = {}
        for name, field, option in asked:
            with suppress(*[DkplmError] * inherited):
                chosen[resolve_column(columns, name, option)] = field
        return chosen


def resolve_column(columns: Columns, asked: str, option: str) -> int:
    if not isinstance(columns, Table) and not columns.matching([asked]):
        # The keys of a JSON object have no order to count by.
        keys = excerpt(columns.header, 160)
        raise DkplmError(f"{columns.path}: has no key {excerpt(asked)}, only {keys}. Change {option}.")
    return columns.resolve(asked, option)


def record_columns(record: Record) -> Columns:
    """A record's keys as columns. A key whose value is null counts as absent."""
    fields = {str(key): value for key, value in record.raw.items() if value is not None}
    return Columns(path=record.place.file, header=list(fields) or ["(none)"], first=list(fields.values()))


def renamed_records(
    records: Iterator[Record], fields: Fields, options: TaskOptions, *, inherited: bool, labelled: bool
) -> Iterator[Record]:
    """The records, with the keys that the options name as the task's own fields."""
    if not (options.text_columns or options.label_column) or (first := next(records, None)) is None:
        return records
    columns = record_columns(first)
    chosen = fields.renaming(columns, options, inherited=inherited, labelled=labelled)
    keys = {field: (columns.header or [])[at] for at, field in chosen.items()}
    renamed = ((one, {field: one.get(key) for field, key in keys.items()}) for one in chain([first], records))
    return (Record(record.raw | values, record.place) for record, values in renamed)


def field_records(
    path: StrPath, fields: Fields, options: TaskOptions, *, inherited: bool, labelled: bool
) -> Iterator[Record]:
    """The rows of a table, whose header or whose options say which of the task's fields each column is."""
    texts = [*fields.texts, *fields.other_texts]
    asked = [name for name in (*options.text_columns, options.label_column) if name and not name.isdecimal()]
    table = open_table(path, [*texts, *fields.word_lists, *asked], options.format)
    if not table.sample:
        return
    chosen = fields.renaming(table, options, inherited=inherited, labelled=labelled)
    if fields.texts[0] not in chosen.values():
        table.require(fields.texts[0], fields.word_lists, *([name] for name in texts), option="--text-columns")
    table.report(", ".join(f"{field} from column {table.name(at)}" for at, field in chosen.items()))
    named = [(at, name) for at, name in enumerate(table.header or ()) if at not in chosen]
    named += chosen.items()
    as_written = {at for at, name in named if header_key(name) in map(header_key, [*texts, "id", "answer"])}
    for number, values in checked_values(table, [at for at, _ in named]):
        row = {}
        for (at, name), value in zip(named, values, strict=True):
            if isinstance(value, str) and _OFFSET_NAME.fullmatch(name) and re.fullmatch(r"-?\d{1,12}(\.0)?", value):
                value = float(value)
            row[name] = None if value == "" else value if at in as_written else structured(value)
        yield Record(row, place_in(table, number))
