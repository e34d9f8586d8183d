"""A source of rows whose layout is settled. It is read from its first row of data each time that it is asked."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, dropwhile, islice
from typing import Any, Self

from dkplm.core.errors import RecordError, excerpt
from dkplm.data.cells import ERROR_TEXTS, ErrorCell, cell_text, structured
from dkplm.data.columns import Cells, Columns, Roles, cell_at, trimmed
from dkplm.data.delimited import Dialect
from dkplm.data.files import InputFile, parse_json, read_json
from dkplm.data.json_lists import list_items
from dkplm.data.readings import report_reading
from dkplm.data.records import Place, Record, header_key
from dkplm.data.selection import Condition
from dkplm.data.typed_tables import parquet_rows, sheet_rows

SAMPLE_ROWS = 200
"""Rows that are read ahead to settle the layout."""

_FORMAT_NAMES = {
    "tsv": "tab-separated text",
    "csv": "comma-separated text",
    "semicolons": "semicolon-separated text",
    "bars": "bar-separated text",
    "spaces": "space-separated text",
    "lines": "plain lines",
    "parquet": "Parquet",
    "xlsx": "an Excel sheet",
    "jsonl": "JSON Lines",
    "list": "a JSON list",
    "object": "one JSON object",
    "wrapped": 'a JSON list under "data"',
    "memory": "rows in memory",
}


@dataclass(frozen=True, kw_only=True)
class Table(Columns):
    file: InputFile
    format: str
    dialect: Dialect = field(default=Dialect("", quotes=False))
    sheet: str = ""
    has_other_sheets: bool = False
    size: int = 0
    """The number of its last row, where the file states that."""
    above: list[Cells] = field(default_factory=list)
    """The rows above the data: any titles, and then the header."""
    comments: int = 0
    guessed: bool = False
    """Whether only the look of the lines chose a comma, semicolon or bar. The file could then be plain lines."""
    held: Iterable[Any] = ()
    """The rows, if they are in memory."""
    tests: tuple[Condition, ...] = ()
    left_out: Mapping[str, int] = field(default_factory=dict)
    """How many rows the tests keep from being read, by cause. A cause may have none."""

    @property
    def separator(self) -> str:
        """Empty unless the file is delimited text."""
        return self.dialect.separator

    @property
    def skipped(self) -> int:
        """Titles and comments that stand above the table."""
        return self.comments + len(self.above[1:])

    def has_sure_header(self, words: Iterable[str]) -> bool:
        """Whether its header could not be a sentence, which can hold a word such as "text" between commas."""
        if not self.header or self.format == "spaces":
            return False
        is_sentence = self.skipped or any(len(name.split()) > 2 for name in self.header)
        return (self.format == "tsv" and self.width > 1) or bool(self.matching(words) and not is_sentence)

    def with_header(self, at: int = 0) -> Self:
        """The table with this row of `top` for its header."""
        table = replace(self, header=self.sample[at], above=self.top[: at + 1], guessed=False)
        return replace(table, top=list(table._without_header_rows(iter(self.top[at + 1 :]))))

    def _without_header_rows(self, rows: Iterator[Cells]) -> Iterator[Cells]:
        """Files that were joined with `cat` repeat their header. A single word could be data."""
        if not self.above or self.width < 2:
            return rows
        names = [name.lower() for name in self.header or ()]

        def is_header(cells: list[Any]) -> bool:
            return cell_text(cells[0]).strip().lower() == names[0] and list(map(str.lower, trimmed(cells))) == names

        return (row for row in rows if not is_header(row[1]))

    def without_header(self) -> Self:
        """The table with its header row, and any rows above that, for data."""
        return replace(self, header=None, above=[], top=self.above + self.top) if self.above else self

    def with_quote_marks(self) -> Self:
        """The table in which quote marks are text, even where they wrap a cell."""
        table = replace(self, dialect=replace(self.dialect, quotes=False))
        return replace(table, top=list(islice(table.values(), len(self.top))))

    def repeatable(self) -> Self:
        """The same table, which can be read several times even if its rows come from an iterator."""
        return replace(self, held=list(self.held))

    def with_every_key(self) -> Self:
        """The table with a column for each key of its rows, even one that only comes after the sample."""
        return self

    def without_sample(self) -> Self:
        """The same rows and width in little memory, for keeping the tables of many files."""
        return replace(self, top=[(number, ["-"] * self.width) for number, _ in self.top[:1]])

    def stored(self, start: int = 1, wanted: Collection[int] | None = None) -> Iterator[tuple[int, Any]]:
        """The rows from number `start` on that are not empty, whatever their role. Only Parquet keeps its types."""
        if self.format == "parquet":
            numbered = enumerate(parquet_rows(self.path, wanted), 1)
            rows: Iterator[Cells] = (row for row in numbered if row[1].count(None) < len(row[1]))
        elif self.format == "xlsx":
            rows = sheet_rows(self.path, self.sheet)
        else:
            return self.dialect.rows(dropwhile(lambda line: line[0] < start, self.file.lines(whole=True)), self.path)
        return dropwhile(lambda row: row[0] < start, rows)

    def values(self, wanted: Collection[int] | None = None) -> Iterator[tuple[int, Any]]:
        """Each row of data, unaltered. Columns that are not `wanted` may be left unread."""
        rows = self._untested(wanted and {*wanted, *(test.column for test in self.tests)})
        return (row for row in rows if self.keeps(row[1])) if self.tests else rows

    def _untested(self, wanted: Collection[int] | None, *, lenient: bool = False) -> Iterator[tuple[int, Any]]:
        """If `lenient`, rows that cannot be parsed are passed over, as a corpus may skip them."""
        return self._without_header_rows(self.stored(self.top[0][0], wanted)) if self.top else iter(())

    def _cell(self, values: Any, at: Any) -> Any:
        return cell_at(values, at)

    def keeps(self, values: Any) -> bool:
        return all(holds(self._cell(values, at)) for at, holds, _ in self.tests)

    def where(self, *conditions: Condition) -> Self:
        """The table with only the rows that meet those conditions whose column it has. It is read once, to count."""
        own = [one for one in conditions if self.meant_by(one.column)]
        return self._tested([one._replace(column=self.resolve(one.column, "--where")) for one in own])

    def without_errors(self, places: Iterable[int | None]) -> Self:
        """The table without the rows that have a spreadsheet's error in one of these columns."""
        tests = [Condition(at, _is_no_error, "an error cell") for at in places if at is not None]
        return self._tested(tests) if self.sheet or self.separator else self

    def _tested(self, tests: list[Condition]) -> Self:
        if not tests:
            return self
        counts, failing = {test.cause: 0 for test in tests}, set()
        for _, values in self._untested({test.column for test in (*tests, *self.tests)}, lenient=True):
            failed = next((test for test in tests if not test.holds(self._cell(values, test.column))), None)
            if failed and self.keeps(values):
                counts[failed.cause] += 1
                failing.add(failed)
        # A test that no row fails would only cost time.
        table = replace(self, tests=(*self.tests, *failing), left_out={**self.left_out, **counts})
        return table._resampled() if failing else table

    def _resampled(self) -> Self:
        return replace(self, top=list(islice(self.values(), SAMPLE_ROWS)))

    def rows(self) -> Iterator[Cells]:
        """Each row of data `trimmed`, for ids, names and numbers."""
        if self.separator:
            return ((number, list(map(str.strip, cells))) for number, cells in self.values())
        return ((number, cells) for number, values in self.values() if (cells := trimmed(values)))

    def records(self, names: Mapping[str, int], *, ragged: bool = False) -> Iterator[Record]:
        """Each row of data, unaltered, with these columns for its fields."""
        return (self.record(row, self.place(at), names, ragged=ragged) for at, row in self.values(set(names.values())))

    def record(self, values: Any, place: Place, names: Mapping[str, int], *, ragged: bool = False) -> Record:
        """One of `values`. Unless rows may be `ragged`, one with too many cells is an error, as a text was split."""
        if len(values) > self.usual_width and not (ragged or self.format == "parquet"):
            raise place.error(self.too_wide(values, self.usual_width))
        return Record({name: cell_at(values, at) for name, at in names.items()}, place)

    def aligned(self, cells: list[str], at: int) -> list[str]:
        """Rejoins cell `at` if it holds the separator, as "1,000" does, and splits a line with spaces for its tabs."""
        if len(cells) == 1 < self.usual_width and self.separator == "\t":
            return cells[0].split()
        if (extra := len(cells) - self.usual_width) > 0 and self.separator not in ("\t", ""):
            return [*cells[:at], self.separator.join(cells[at : at + extra + 1]), *cells[at + extra + 1 :]]
        return cells

    def too_wide(self, cells: list[str], width: int) -> str:
        remedy = "Put quote marks around a cell that holds {!r}" if self.separator else "Name each column"
        return f"found {len(cells)} cells, not {width}: {excerpt(cells)}. {remedy.format(self.separator)}."

    def refuse_nested(self, places: Iterable[int], remedy: str) -> None:
        """Raises if a column that takes one id or name a row holds lists or objects. Bare text may spell anything."""
        for at in places if self.header or not self.separator else ():
            cells = list(filter(None, self.cells(at)))
            if cells and all(isinstance(structured(cell), list | dict) for cell in cells):
                raise self.fault(f"column {self.name(at)} holds lists or objects ({excerpt(cells[0])}). {remedy}")

    def place(self, number: int) -> Place:
        unit = "row" if self.format in ("parquet", "xlsx", "list", "wrapped", "memory") else "line"
        return Place(str(self.path), f"sheet {excerpt(self.sheet)}, " * self.has_other_sheets + f"{unit} {number}")

    def error(self, number: int, cause: str) -> RecordError:
        return self.place(number).error(cause)

    def reading(self, note: str = "", /, **roles: Roles) -> str:
        """How the file is read, given the column or columns of each role."""
        layout = _FORMAT_NAMES[self.format] + f" ({excerpt(self.sheet)})" * self.has_other_sheets
        if self.separator or self.sheet:
            layout += " with a header" if self.header else " with no header"
        if self.skipped:
            layout += f", below {self.skipped} line(s) of titles or comments"
        counts = [f"{count:,} row(s) left out for {cause}" for cause, count in self.left_out.items() if count]
        return "; ".join(filter(None, [layout, self.describe(**roles), note, *counts]))

    def report(self, note: str = "", /, **roles: Roles) -> None:
        if self.format != "memory" or self.tests:
            report_reading(self.path, self.reading(note, **roles))


def _is_no_error(cell: str) -> bool:
    """A workbook that was made from a CSV holds its errors as text."""
    return not isinstance(cell, ErrorCell) and cell.strip() not in ERROR_TEXTS


@dataclass(frozen=True, kw_only=True)
class KeyedTable(Table):
    """JSON, or rows in memory. Each row names its own fields, and the header has the keys of the first rows."""

    gives_faults: bool = False
    """Whether a line that is not JSON is among the `values`, as its error, so that the rows after it can be read."""

    def as_fullest_row(self) -> Self:
        """The table with only the keys that its fullest row fills, as rows that differ may spell one field two ways."""
        fullest = min((cells for _, cells in self.top), key=lambda cells: cells.count(None), default=[])
        keys = zip(self.header or (), fullest, strict=True)
        return replace(self, header=["" if cell is None else key for key, cell in keys])

    def with_every_key(self) -> Self:
        rows: list[tuple[int, Any]] = []
        seen: set[str] = set()
        for at, row in self.values():
            if isinstance(row, dict) and (len(rows) < SAMPLE_ROWS or not seen.issuperset(row)):
                rows.append((at, row))
                seen.update(row)
        return self.sampled(rows)

    def sampled(self, rows: Iterable[tuple[int, Any]]) -> Self:
        """The table with these for its first rows."""
        records = {number: Record(row, self.place(number)) for number, row in rows if isinstance(row, dict)}
        keys: dict[str, str] = {}
        for name in chain.from_iterable(record.raw for record in records.values()):
            keys.setdefault(header_key(name), name)
        header = list(keys.values())
        # One list can be most of the file, as a relation's rows are in FewRel.
        top = [
            (at, [value[:1] if isinstance(value, list) else value for value in map(record.get, header)])
            for at, record in records.items()
        ]
        return replace(self, header=header, top=top)

    def _untested(self, wanted: Collection[int] | None, *, lenient: bool = False) -> Iterator[tuple[int, Any]]:
        if self.format == "jsonl":
            for at, text in (InputFile(self.path, "replace") if lenient else self.file).filled_lines():
                try:
                    yield at, parse_json(text, self.path, f"line {at}")
                except RecordError as error:
                    if not (lenient or self.gives_faults):
                        raise
                    if not lenient:
                        yield at, error
        elif self.format == "object":
            yield 1, read_json(self.path)
        elif self.format == "wrapped":
            yield from enumerate(read_json(self.path)["data"], 1)
        else:
            yield from enumerate(list_items(self.file) if self.format == "list" else self.held, 1)

    def _cell(self, values: Any, at: Any) -> Any:
        """A key with dots, such as meta.split, reaches into objects."""
        record = Record(values if isinstance(values, dict) else {}, Place("", ""))
        outer, _, inner = at.partition(".")
        return record.get(at) if record.find(at) or not inner else self._cell(record.get(outer), inner)

    def where(self, *conditions: Condition) -> Self:
        table = self.repeatable() if conditions else self
        unseen = {one.column for one in conditions if not self.matching([one.column])}
        # Few rows may have a key, as with a mark that is left off where it is false.
        for _, row in table._untested(None, lenient=True) if unseen else ():
            if not (unseen := {key for key in unseen if self._cell(row, key) is None}):
                break
        return table._tested([one for one in conditions if one.column not in unseen])

    def _resampled(self) -> Self:
        kept = (row for row in self._untested(None, lenient=True) if self.keeps(row[1]))
        return self.sampled(islice(kept, SAMPLE_ROWS))

    def rows(self) -> Iterator[Cells]:
        records = ((number, Record(row, self.place(number))) for number, row in self.values())
        return ((at, cells) for at, record in records if (cells := trimmed(map(record.get, self.header or ()))))

    def record(self, values: Any, place: Place, names: Mapping[str, int], *, ragged: bool = False) -> Record:
        """The row keeps its own keys, and gains these names."""
        record, keys = Record(values, place), self.header or []
        renamed = {name: values.get(keys[at], record.get(keys[at])) for name, at in names.items() if name != keys[at]}
        return Record(values | renamed, place) if renamed else record
