"""A source of rows whose layout is settled. It is read from its first row of data each time that it is asked."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import dropwhile, islice
from typing import Any, Self

from dkplm.core.errors import RecordError, excerpt
from dkplm.data.cells import cell_text
from dkplm.data.columns import Cells, Columns, Roles, trimmed
from dkplm.data.delimited import Dialect
from dkplm.data.files import InputFile, parse_json, read_json
from dkplm.data.json_lists import list_items
from dkplm.data.readings import report_reading
from dkplm.data.records import Place, Record
from dkplm.data.typed_tables import parquet_rows, sheet_rows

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
        return replace(self, header=self.sample[at], above=self.top[: at + 1], top=self.top[at + 1 :], guessed=False)

    def without_header(self) -> Self:
        """The table with its header row, and any rows above that, for data."""
        return replace(self, header=None, above=[], top=self.above + self.top) if self.above else self

    def with_quote_marks(self) -> Self:
        """The table in which quote marks are text, even where they wrap a cell."""
        table = replace(self, dialect=replace(self.dialect, quotes=False))
        return replace(table, top=list(islice(table.values(), len(self.top))))

    def without_sample(self) -> Self:
        """The same rows and width in little memory, for keeping the tables of many files."""
        return replace(self, top=[(number, ["-"] * self.width) for number, _ in self.top[:1]])

    def stored(self, start: int = 1, wanted: Collection[int] | None = None) -> Iterator[tuple[int, Any]]:
        """The rows from number `start` on that are not empty, whatever their role. Only Parquet keeps its types."""
        if self.format == "parquet":
            rows = (row for row in enumerate(parquet_rows(self.path, wanted), 1) if row[1].count(None) < len(row[1]))
        elif self.format == "xlsx":
            numbered = enumerate(sheet_rows(self.path, self.sheet), 1)
            rows = ((at, list(map(cell_text, cells[:size]))) for at, cells in numbered if (size := len(trimmed(cells))))
        else:
            return self.dialect.rows(dropwhile(lambda line: line[0] < start, self.file.lines(whole=True)), self.path)
        return dropwhile(lambda row: row[0] < start, rows)

    def values(self, wanted: Collection[int] | None = None) -> Iterator[tuple[int, Any]]:
        """Each row of data, unaltered. Columns that are not `wanted` may be left unread."""
        return self.stored(self.top[0][0], wanted) if self.top else iter(())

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
        return Record({name: values[at] if at < len(values) else "" for name, at in names.items()}, place)

    def aligned(self, cells: list[str], at: int) -> list[str]:
        """Rejoins cell `at` if it holds the separator, as "1,000" does, and splits a line with spaces for its tabs."""
        if len(cells) == 1 < self.usual_width and self.separator == "\t":
            return cells[0].split()
        if (extra := len(cells) - self.usual_width) > 0 and self.separator not in ("\t", ""):
            return [*cells[:at], self.separator.join(cells[at : at + extra + 1]), *cells[at + extra + 1 :]]
        return cells

    def too_wide(self, cells: list[str], width: int) -> str:
        remedy = (
            f"Put quote marks around a cell that holds {self.separator!r}" if self.separator else "Name each column"
        )
        return f"found {len(cells)} cells, not {width}: {excerpt(cells)}. {remedy}."

    def place(self, number: int) -> Place:
        unit = "row" if self.format in ("parquet", "xlsx", "list", "memory") else "line"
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
        return "; ".join(filter(None, [layout, self.describe(**roles), note]))

    def report(self, note: str = "", /, **roles: Roles) -> None:
        if self.format != "memory":
            report_reading(self.path, self.reading(note, **roles))


@dataclass(frozen=True, kw_only=True)
class KeyedTable(Table):
    """JSON, or rows in memory. Each row names its own fields, and the header has the keys of the first rows."""

    held: Iterable[Any] = ()
    """The rows, if they are in memory. An iterator gives them only once."""

    def as_fullest_row(self) -> Self:
        """The table with only the keys that its fullest row fills, as rows that differ may spell one field two ways."""
        fullest = min((cells for _, cells in self.top), key=lambda cells: cells.count(None), default=[])
        keys = zip(self.header or (), fullest, strict=True)
        return replace(self, header=["" if cell is None else key for key, cell in keys])

    def values(self, wanted: Collection[int] | None = None) -> Iterator[tuple[int, Any]]:
        if self.format == "jsonl":
            return ((at, parse_json(text, self.path, f"line {at}")) for at, text in self.file.filled_lines())
        if self.format == "object":
            return iter([(1, read_json(self.path))])
        return enumerate(list_items(self.file) if self.format == "list" else self.held, 1)

    def rows(self) -> Iterator[Cells]:
        records = ((number, Record(row, self.place(number))) for number, row in self.values())
        return ((at, cells) for at, record in records if (cells := trimmed(map(record.get, self.header or ()))))

    def record(self, values: Any, place: Place, names: Mapping[str, int], *, ragged: bool = False) -> Record:
        """The row keeps its own keys, and gains these names."""
        record, keys = Record(values, place), self.header or []
        renamed = {name: values.get(keys[at], record.get(keys[at])) for name, at in names.items() if name != keys[at]}
        return Record(values | renamed, place) if renamed else record
