"""Delimited text, Parquet and Excel workbooks as one streaming table.

One rule settles the format, the header and the columns. The user's option wins, then the file's own header, then its
suffix. The look of the cells comes last, and only where a single reading fits.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any, Literal, cast

from dkplm.core.errors import DkplmError, RecordError, StrPath, excerpt
from dkplm.data.columns import Columns, header_key
from dkplm.data.delimited import Line, TableRow, split_rows
from dkplm.data.files import content_suffix, open_bytes, read_lines
from dkplm.data.readings import AmbiguousFileError, report_reading
from dkplm.data.typed_tables import TypedRow, cell_text, parquet_columns, parquet_rows, sheet_names, sheet_rows

TableFormat = Literal["auto", "tsv", "csv", "semicolons", "bars", "spaces", "lines", "parquet", "xlsx"]

SAMPLE_ROWS = 200
"""Rows that are read ahead to settle the layout."""
MAX_TITLE_ROWS = 10
"""Rows that may stand above the header."""

_SEPARATORS = {"tsv": "\t", "semicolons": ";", "csv": ",", "bars": "|", "spaces": " "}
_FORMAT_NAMES = {
    "tsv": "tab-separated text",
    "csv": "comma-separated text",
    "semicolons": "semicolon-separated text",
    "bars": "bar-separated text",
    "spaces": "space-separated text",
    "lines": "plain lines",
    "parquet": "Parquet",
    "xlsx": "an Excel sheet",
}
_SEP_LINE = re.compile(r'"?sep=([\t;,|])"?[\t,;]*', re.IGNORECASE)
_COMMENT = re.compile(r"#+( |[\t,;]*$)")


@dataclass(frozen=True, kw_only=True)
class Table(Columns):
    format: TableFormat
    """Never "auto"."""
    rows: Iterator[TableRow]
    """Each row's line number and its cells, once. Cells are stripped, and empty ones at the end are dropped."""
    sample: list[TableRow]
    """The first of `rows`, read ahead. `rows` still gives them."""
    guessed: bool = False
    """Whether only the look of the lines chose a comma, semicolon or bar. The file could then be plain lines."""
    skipped: int = 0
    """Title rows and comments that stand above the table."""

    @property
    def separator(self) -> str:
        """Empty unless the file is delimited text."""
        return _SEPARATORS.get(self.format, "")

    @property
    def width(self) -> int:
        return len(self.header) if self.header else max((len(cells) for _, cells in self.sample), default=0)

    def place(self, number: int) -> str:
        return f"{'row' if self.format in ('parquet', 'xlsx') else 'line'} {number}"

    def error(self, number: int, cause: str) -> RecordError:
        return RecordError(self.path, self.place(number), cause)

    def values(self, columns: Sequence[int]) -> Iterator[TypedRow]:
        """These columns of each row, in place of `rows`.

        Parquet keeps its types, lists and nulls, and its other columns are not read. Otherwise a missing cell is "".
        """
        if self.format != "parquet":
            return ((number, [cells[at] if at < len(cells) else "" for at in columns]) for number, cells in self.rows)
        names = parquet_columns(self.path)
        rows = parquet_rows(self.path, [names[at] for at in columns])
        return (row for row in rows if any(value is not None for value in row[1]))

    def stands_out(self, column: int) -> bool:
        """Whether the first cell of a column of classes or numbers looks like a header that has no known word.

        It does if it is the only value that is used once, or the only one that is not numbered as the rest are.
        """
        first, *rest = [cells[column] if column < len(cells) else "" for _, cells in self.sample] or [""]
        if self.header or len(rest) < 2 or first in rest or self.is_numbered_alike(column):
            return False
        return min(Counter(rest).values()) > 1 or all(re.search(r"\d", cell) for cell in rest)

    def is_numbered_alike(self, column: int) -> bool:
        """Whether the first cell of a column holds a number, and differs from one below it only in that number."""
        first, *rest = (re.sub(r"-?\d+(\.\d+)?", "0", "".join(cells[column : column + 1])) for _, cells in self.sample)
        return "0" in first and first in rest

    def report(self, note: str = "", /, **roles: int | Sequence[int] | None) -> None:
        """Says in one line how the file is read, given the column or columns of each role."""
        layout = _FORMAT_NAMES[self.format]
        if self.format not in ("parquet", "lines"):
            layout += " with a header" if self.header else " with no header"
        if self.skipped:
            layout += f", below {self.skipped} line(s) of titles or comments"
        report_reading(self.path, "; ".join(filter(None, [layout, self.describe(**roles) if roles else "", note])))


@dataclass(frozen=True)
class _HeaderWords:
    known: set[str]
    min_matches: int
    key: Callable[[str], str]

    def find(self, rows: Iterable[TableRow]) -> int | None:
        """The header's place. Only narrower rows may precede it, unless every cell of it is a known word."""
        found, found_width, widest = None, 0, 0
        for at, (_, cells) in enumerate(islice(rows, MAX_TITLE_ROWS + 1)):
            matches = len(self.known.intersection(map(self.key, cells)))
            # A title can be one known word, such as "Sentiment". The real header below it is wider.
            could_be = found is None or found_width == 1 < len(cells)
            if could_be and matches >= self.min_matches and (len(cells) > widest or matches == len(cells) > 1):
                found, found_width = at, len(cells)
            widest = max(widest, len(cells))
        return found


def typed_format(path: StrPath) -> Literal["parquet", "xlsx"] | None:
    """The format of a table that is not text."""
    suffix = content_suffix(path)
    if suffix in (".xls", ".ods", ".numbers"):
        raise DkplmError(f"{path}: {suffix} workbooks cannot be read. Save it as .xlsx or CSV.")
    if suffix in (".xlsx", ".xlsm"):
        return "xlsx"
    if suffix in (".parquet", ".pq"):
        return "parquet"
    # A pipe can be read only once.
    if not Path(path).is_file():
        return None
    with open_bytes(path) as stream:
        return "parquet" if stream.read(5) == b"PAR1\x15" else None


def read_table(
    path: StrPath,
    header_words: Iterable[str] = (),
    *,
    format: TableFormat = "auto",
    min_matches: int = 1,
    spaces: bool = False,
    key: Callable[[str], str] = header_key,
    format_option: str = "--format",
) -> Table:
    """Opens a table. Empty rows are skipped, and so are titles and `#` comments above it.

    Args:
        path: The file, plain or compressed.
        header_words: Words that the caller knows as column names, in any case, and any names that the user gave.
        format: The user's choice. "lines" gives one column that holds each line whole, and no header.
        min_matches: How many of a row's cells must be such words for it to be the header.
        spaces: Split on white space where the file has no other separator. Otherwise it then has one column.
        key: Reduces a cell to the form in which it is compared with `header_words`.
        format_option: The flag that sets `format`, for the message when two separators fit.
    """
    words = _HeaderWords(set(map(header_key, header_words)), min_matches, key)
    chosen = (typed_format(path) or "auto") if format == "auto" else format
    if chosen == "xlsx":
        return _read_workbook(path, words)
    if chosen == "parquet":
        names = parquet_columns(path)
        # pandas names the columns of a table that had no header by their places.
        header = None if names == [str(at) for at in range(len(names))] else names
        return _table(path, chosen, _as_text(parquet_rows(path, names)), key=key, header=header)
    if chosen == "lines":
        return _table(path, chosen, _as_text((number, [text]) for number, text in read_lines(path)), header=None)
    return _read_delimited(path, chosen, words, spaces, format_option)


def _table(path: StrPath, format: str, rows: Iterator[TableRow], **fields: Any) -> Table:
    sample = list(islice(rows, SAMPLE_ROWS))
    first = sample[0][1] if sample else []
    # Readers may change the cells that `rows` gives them.
    again = chain([(number, list(cells)) for number, cells in sample], rows)
    return Table(path=path, format=cast(TableFormat, format), rows=again, sample=sample, first=first, **fields)


def _as_text(rows: Iterable[TypedRow]) -> Iterator[TableRow]:
    for number, values in rows:
        cells = list(map(cell_text, values))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _below_header(rows: Iterator[TableRow], words: _HeaderWords) -> tuple[list[str] | None, int, Iterator[TableRow]]:
    """The header, the number of rows above it, and the rows below it."""
    top = list(islice(rows, MAX_TITLE_ROWS + 1))
    if (at := words.find(top)) is None:
        return None, 0, chain(top, rows)
    return top[at][1], at, chain(top[at + 1 :], rows)


def _read_workbook(path: StrPath, words: _HeaderWords) -> Table:
    """The only sheet that has rows or, among several, the only one that has a known header."""
    sheets = {}
    for name in sheet_names(path):
        header, skipped, rows = _below_header(_as_text(sheet_rows(path, name)), words)
        sheets[name] = _table(path, "xlsx", rows, key=words.key, header=header, skipped=skipped)
    filled = [name for name, sheet in sheets.items() if sheet.sample]
    fitting = [name for name in filled if sheets[name].header] or filled
    if len(fitting) > 1:
        raise DkplmError(f"{path}: the sheets {excerpt(fitting, 120)} all hold tables. Save each as a file of its own.")
    return sheets[fitting[0]] if fitting else _table(path, "xlsx", iter(()), header=None)


def _read_delimited(path: StrPath, format: str, words: _HeaderWords, spaces: bool, option: str) -> Table:
    lines = read_lines(path)
    sample = list(islice((line for line in lines if line[1].strip()), 1))
    sample += islice(lines, SAMPLE_ROWS)
    if sample and (declared := _SEP_LINE.fullmatch(sample[0][1])):
        format = next(name for name, separator in _SEPARATORS.items() if separator == declared[1])
        del sample[0]
    comments = list(takewhile(lambda line: _COMMENT.match(line[1]), sample))
    sample += islice(lines, len(comments))
    guessed = False
    if format == "auto":
        format, guessed = _choose_format(path, sample[len(comments) :] or sample, words, spaces, option)
    separator = _SEPARATORS[format]
    # Lines that start with "# " and are split just as the rest is may be data, so they stay.
    widths = {len(cells) for _, cells in _trial(sample[len(comments) :], separator)}
    if all(len(cells) in widths for _, cells in _trial(comments, separator)):
        comments = []
    del sample[: len(comments)]
    tabs = _usual_width(text.split("\t") for _, text in sample if '"' not in text and text.strip())
    header, skipped, rows = _below_header(split_rows(chain(sample, lines), separator, tabs, path), words)
    if header is None:
        header = _commented_header(comments, separator, max(widths, default=0), words)
    skipped += len(comments)
    return _table(path, format, rows, key=words.key, header=header, skipped=skipped, guessed=guessed and not header)


def _commented_header(comments: list[Line], separator: str, width: int, words: _HeaderWords) -> list[str] | None:
    """The last comment, if it has a name for each column."""
    rows = _trial([(number, text.lstrip("# ")) for number, text in comments], separator)[-1:]
    if not rows or not len(cells := [cell.strip() for cell in rows[0][1]]) >= width > 1:
        return None
    are_names = separator != " " and not any(" " in cell for cell in cells)
    return cells if are_names or words.find(rows) is not None else None


def _choose_format(
    path: StrPath, sample: list[Line], words: _HeaderWords, spaces: bool, option: str
) -> tuple[str, bool]:
    """The format, and whether nothing but the look of the lines speaks for it."""
    trials = {name: _trial(sample, _SEPARATORS[name]) for name in ("tsv", "semicolons", "csv", "bars")}
    for name, rows in trials.items():
        if (at := words.find(rows)) is not None and len(rows[at][1]) > 1:
            return name, False
    # Texts often hold commas and seldom tabs, so a tab on most lines settles it.
    texts = [text.strip() for _, text in sample if text.strip()]
    if 2 * sum("\t" in text for text in texts) > len(texts):
        return "tsv", False
    if words.find(trials["tsv"][:1]) is not None:
        # There is one column under a header. Its commas are text, unless a CSV writer has quoted them all.
        return "csv" if _is_one_csv_column(sample) else "tsv", False
    is_csv = content_suffix(path) == ".csv"
    fit = {name: _evenness(rows) for name, rows in trials.items()}
    best = [name for name, evenness in fit.items() if evenness == max(fit.values()) > 0]
    if "bars" in best[1:] and is_csv:
        best.remove("bars")
    if len(best) > 1:
        readings = {f"{option} {name}": excerpt(trials[name][0][1], 120) for name in best}
        raise AmbiguousFileError(path, "it has no known header, and more than one separator fits", readings)
    if best:
        return best[0], best != ["tsv"] and not is_csv
    return "spaces" if spaces else "csv" if is_csv and _is_one_csv_column(sample) else "tsv", False


def _evenness(rows: list[TableRow]) -> float:
    """The share of rows that are split plus the share that have the usual width, or 0 if under half are split."""
    split, usual = sum(len(cells) > 1 for _, cells in rows), _usual_width(cells for _, cells in rows)
    return (split + sum(len(cells) == usual for _, cells in rows)) / len(rows) if 2 * split >= len(rows) > 0 else 0


def _usual_width(rows: Iterable[list[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return widths.most_common(1)[0][0] if widths else 0


def _is_one_csv_column(sample: list[Line]) -> bool:
    try:
        return all(len(cells) < 2 for cells in csv.reader((text for _, text in sample), strict=True))
    except csv.Error:
        return False


def _trial(sample: list[Line], separator: str) -> list[TableRow]:
    """The sample's rows, read leniently: a fault further down must not change the choice of separator."""
    if separator in "\t ":
        return list(split_rows(iter(sample), separator, 0, ""))
    rows: list[TableRow] = []
    with suppress(csv.Error):
        reader = csv.reader((text for _, text in sample), delimiter=separator, skipinitialspace=True)
        rows.extend((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    return rows
