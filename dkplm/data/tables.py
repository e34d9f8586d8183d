"""Opens any source of rows as a `Table`: delimited text, JSON, Parquet, a workbook, a data frame or a list.

One rule settles the format, the header and the columns. The user's option wins, then the file's own header, then its
suffix. The look of the cells comes last, and only where a single reading fits.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, dropwhile, islice, takewhile
from typing import Any, Literal

from dkplm.core.errors import RecordError, StrPath, excerpt
from dkplm.data.chunks import in_chunks
from dkplm.data.columns import Cells, names_among, trimmed
from dkplm.data.delimited import SEPARATORS, Dialect, choose_format, tabbed_dialect, trial
from dkplm.data.files import InputFile, check_readable, parse_json, split_sheet
from dkplm.data.opening import Opening
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.records import Place, Record, header_key
from dkplm.data.rows import SAMPLE_ROWS, KeyedTable, Table
from dkplm.data.selection import Condition, TableOptions, verdict_column
from dkplm.data.typed_tables import IN_MEMORY, memory_rows, open_parquet, open_sheets

TableFormat = Literal["auto", "tsv", "csv", "semicolons", "bars", "spaces", "lines", "parquet", "xlsx"]
RowSource = StrPath | Iterable[Any]
"""A file, or rows in memory."""
Known = Callable[[list[str]], int]
"""How many of a row's cells are names of columns, or 0 if they are too few for a header."""
Find = Callable[[list[Cells]], int | None]
"""The header's place among the first rows."""

MAX_TITLE_ROWS = 10
"""Rows that may stand above the header."""

_SAMPLE_SIZE = 2**17
"""Characters of JSON Lines that are read ahead. A corpus can have thousands of files with long rows."""
_SEP_LINE = re.compile(r'"?sep=([\t;,|])"?[\t,;]*', re.IGNORECASE)
_ABOUT_THE_BOOK = re.compile(r"\W*(read[ _-]?me|licen[cs]e)\W*", re.IGNORECASE)
_EVERYTHING = TableOptions()
_COMMENT = re.compile(r"#+( |[\t,;]*$)")


def is_path(source: RowSource) -> bool:
    return isinstance(source, str | os.PathLike)


def source_name(source: RowSource) -> str:
    return str(source) if is_path(source) else IN_MEMORY


def memory_records(source: Any) -> Iterator[Record]:
    return (Record(row, Place(IN_MEMORY, f"row {number}")) for number, row in enumerate(memory_rows(source), 1))


def header_words(words: Iterable[str], least: int = 1) -> Known:
    """A header has at `least` so many of these words."""
    keys = set(map(header_key, words))
    return lambda cells: count if (count := len(keys.intersection(map(header_key, cells)))) >= least else 0


def read_table(
    source: RowSource,
    header: Iterable[str] | Known = (),
    *,
    format: str = "auto",
    spaces: bool = False,
    format_option: str = "--format",
    select: TableOptions = _EVERYTHING,
) -> Table:
    """Empty rows are skipped, and so are titles and `#` comments above the table.

    Args:
        source: A file, plain or compressed, or rows in memory.
        header: Words that the caller knows as column names, and any that the user gave. One of them makes a header.
        format: The user's choice: a `TableFormat`, "json" or "jsonl". "lines" gives each line whole, and no header.
        spaces: Split on white space where the file has no other separator. Otherwise it then has one column.
        format_option: The flag that sets `format`, for the message when two separators fit.
        select: The user's sheet and conditions. Give `refuse_unused` what all of a command's tables have `left_out`.
    """
    conditions, known = select.conditions(), header if callable(header) else header_words(header)
    asked = header_words(names_among(condition.column for condition in conditions))
    find = partial(_find_header, lambda cells: known(cells) or asked(cells))
    return _open(source, find, format, spaces, format_option, select.sheet).where(*conditions)


def _open(source: RowSource, find: Find, format: str, spaces: bool, format_option: str, sheet: str | None) -> Table:
    if not is_path(source):
        first = list(islice(rows := memory_rows(source), SAMPLE_ROWS))
        return _keyed(IN_MEMORY, "memory", enumerate(first, 1), chain(first, rows))
    check_readable(path := str(source))
    if format in ("auto", "json"):
        opening, otherwise = Opening(path), "jsonl" if format == "json" else "auto"
        format = opening.typed_format or opening.json_format or otherwise
    if format in ("jsonl", "list", "object"):
        keyed = _keyed(path, format, _json_lines_top(path) if format == "jsonl" else None)
        return _keyed(path, "wrapped") if _is_wrapper(keyed) else keyed
    table = Table(path=path, file=InputFile(path), format=format, header=None, top=[])
    if format == "parquet":
        with open_parquet(path) as (stored, names):
            # pandas names the columns of a table that had no header by their places.
            named = None if names == [str(at) for at in range(len(names))] else names
            return replace(_sampled(table), header=named, size=stored.metadata.num_rows)
    if format == "xlsx":
        return _read_workbook(table, find, split_sheet(path)[1] or sheet)
    return _sampled(table) if format == "lines" else _read_delimited(table, find, spaces, format_option)


def without_rejected(table: Table, select: TableOptions) -> Table:
    """Leaves out the rows that Prodigy marks as rejected or ignored, unless a condition chooses by that mark."""
    if verdict_column(table) in (None, *table.matching(one.column for one in select.conditions())):
        return table
    return table.where(Condition.parse("answer!=reject,ignore", "being rejected or ignored"))


def _find_header(known: Known, rows: list[Cells]) -> int | None:
    """The header's place. Only narrower rows may precede it, unless every cell of it is a known word."""
    found, found_width, widest = None, 0, 0
    for at, (_, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        matches = known(trimmed(cells))
        # A title can be one known word, such as "Sentiment". The real header below it is wider.
        could_be = found is None or found_width == 1 < len(cells)
        if could_be and matches and (len(cells) > widest or matches == len(cells) > 1):
            found, found_width = at, len(cells)
        # A row that names groups of columns reaches far, and is mostly empty.
        filled = sum(bool(cell.strip()) for cell in cells)
        widest = max(widest, filled if 2 * filled <= len(cells) else len(cells))
    return found


def _sampled(table: Table, find: Find | None = None, start: int = 1) -> Table:
    table = replace(table, top=list(islice(table.stored(start), SAMPLE_ROWS)))
    return table if not find or (at := find(table.top)) is None else table.with_header(at)


def _json_lines_top(path: StrPath) -> Iterator[tuple[int, Any]]:
    lines = InputFile(path, "replace").filled_lines()
    for number, text in next(in_chunks(lines, SAMPLE_ROWS, size=_SAMPLE_SIZE, size_of=lambda line: len(line[1])), ()):
        # A bad row is reported later, when it is read, as a corpus may then skip it.
        with suppress(RecordError):
            yield number, parse_json(text, path)


def _keyed(path: str, format: str, first: Iterable[tuple[int, Any]] | None = None, held: Iterable[Any] = ()) -> Table:
    """`first` is the rows that are read ahead, where they cannot simply be read twice."""
    table = KeyedTable(path=path, file=InputFile(path), format=format, header=None, top=[], held=held)
    return table.sampled(islice(table.values(), SAMPLE_ROWS) if first is None else first)


def _is_wrapper(table: Table) -> bool:
    """Whether the file is one object that has its rows under "data", as SQuAD's and pandas' are."""
    fields = dict(zip(table.header or (), table.top[0][1], strict=True)) if len(table.top) == 1 else {}
    return fields.keys() <= {"data", "version", "schema", "meta", "metadata"} and isinstance(fields.get("data"), list)


def _read_workbook(table: Table, find: Find, asked: str | None) -> Table:
    """The sheet that is asked for, or else the only visible one that has rows and is not a note on the others."""
    with open_sheets(table.path) as sheets:
        sizes = {name: sheet.max_row or 0 for name, sheet in sheets.items()}
        names = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
    if asked and not (names := [name for name in sizes if name.casefold().strip() == asked.casefold().strip()]):
        raise table.fault(f"has no sheet {excerpt(asked)}, only {excerpt(list(sizes), 160)}. Name one.")
    opened = (_sampled(replace(table, sheet=name, size=sizes[name]), find) for name in names)
    filled = [sheet for sheet in opened if sheet.top]
    fitting = [sheet for sheet in filled if not _ABOUT_THE_BOOK.fullmatch(sheet.sheet)] or filled
    longest = max((len(sheet.top) + 1 for sheet in fitting if sheet.header), default=0)
    if len(fitting := [one for one in fitting if one.header or one.width > 1 or len(one.top) > longest]) > 1:
        readings = {f"--sheet {shlex.quote(sheet.sheet)}": excerpt(sheet.first, 100) for sheet in fitting}
        question = f"{len(fitting)} sheets hold tables (one file's own is named as FILE#SHEET)"
        raise AmbiguousFileError(table.path, question, readings)
    return replace(fitting[0], has_other_sheets=bool(asked or filled[1:])) if fitting else table


def _read_delimited(table: Table, find: Find, spaces: bool, option: str) -> Table:
    lines, format, guessed = dropwhile(lambda line: not line[1].strip(), table.file.lines()), table.format, False
    sample = list(islice(lines, SAMPLE_ROWS))
    if sample and (declared := _SEP_LINE.fullmatch(sample[0][1])):
        format = next(name for name, separator in SEPARATORS.items() if separator == declared[1])
        del sample[0]
    # The Gene Ontology's annotation files state their version, and mark comments with "!".
    comment = "!" if sample and re.match(r"![\w-]*version:", sample[0][1]) else _COMMENT
    comments = list(takewhile(lambda line: re.match(comment, line[1]), sample))
    below = [*sample[len(comments) :], *islice(lines, len(comments))]
    if format == "auto":
        format, guessed = choose_format(table.path, below or comments, find, spaces, option)
    separator = SEPARATORS[format]
    # Lines that start with "# " and are split just as the rest is may be data, so they stay.
    widths = {len(cells) for _, cells in trial(below, separator)}
    if all(len(cells) in widths for _, cells in trial(comments, separator)):
        comments, below = [], comments + below
    dialect = tabbed_dialect(below) if separator == "\t" else Dialect(separator)
    table = replace(table, format=format, dialect=dialect, comments=len(comments), guessed=guessed)
    table = _sampled(table, find, below[0][0]) if below else table
    if table.header:
        padded = len(table.header) > 1 and all(cell.startswith(" ") for cell in table.above[-1][1][1:])
        return replace(table, dialect=replace(dialect, padded=padded))
    # The last comment is the header, if it has a name for each column.
    last = trial([(number, text.lstrip("# ")) for number, text in comments], separator)[-1:]
    if last and len(names := [cell.strip() for cell in last[0][1]]) >= max(widths, default=0) > 1:
        is_header = (separator != " " and not any(" " in name for name in names)) or find(last) is not None
        return replace(table, header=names, guessed=False) if is_header else table
    return table
