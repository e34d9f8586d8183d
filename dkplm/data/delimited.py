"""Splits delimited text into cells, with the quoting that programs and spreadsheets use, and finds its separator."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, tee

from dkplm.core.errors import RecordError, StrPath, excerpt
from dkplm.data.cells import is_number
from dkplm.data.columns import Cells
from dkplm.data.files import Line, bare, content_suffix
from dkplm.data.limits import MAX_LINE
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.records import Place, header_key

SEPARATORS = {"tsv": "\t", "semicolons": ";", "csv": ",", "bars": "|", "spaces": " "}

_LINES_WITH_HEADER = 5
_MAX_LINES_IN_TABBED_CELL = 200
_FEW_WORDS = 20
"""A column with no more is likely one of labels, where another word is a surprise."""
_QUOTED = re.compile(r'"(?>[^"]|"")*+"')
_SPACED = re.compile(rf"{_QUOTED.pattern}(?!\S)|\S+")
_WRAPPED = re.compile(rf'(?<![^\t\n])(?!"[\t\n]){_QUOTED.pattern}(?![^\t\n])')
_FENCE = re.compile(r"```\w*")
"""What stands above and below a table that was copied from Markdown."""
_OPEN = re.compile(r'"(?>[^"]|"")*+')


@dataclass(frozen=True)
class Dialect:
    separator: str
    """Empty for lines that are one cell each."""
    width: int = 0
    """The usual number of tab-separated cells, or 0 if that is unknown."""
    quotes: bool = True
    """Whether quote marks around a cell are CSV's, and no part of it."""
    padded: bool = False
    """Whether spaces after a separator belong to it, as in a table that was typed."""
    words: tuple[frozenset[str], ...] = ()
    """For each tab-separated column that the first rows all have, its cells if each is one word."""

    def rows(self, lines: Iterator[Line], path: StrPath = "") -> Iterator[Cells]:
        """The rows that are not empty, without the empty cells at their ends. Quoted cells keep their line endings."""
        [lines] = tee(lines, 1)
        separator, quotes, padded = self.separator or "\n", self.quotes, self.padded
        for number, whole in lines:
            text = bare(whole)
            if padded and ('"' not in text or separator == "\t"):
                text = re.sub(f"(?<=[{separator}]) +", "", text)
            if separator == " ":
                cells = _spaced_cells(text) if quotes else re.findall(r"[^ \t]+", text)
            elif not (quotes and '"' in text):
                cells = text.split(separator)
            elif separator == "\t":
                cells = self._long_record(text + _ending(whole), lines, Place(str(path), f"line {number}"))
                cells = cells or _tabbed_cells(text, _ending(whole), lines, self.width)
            elif not (cells := self._csv_cells(text, _ending(whole), lines)):
                cause = f"a quote mark opens a cell and none closes it in {excerpt(text)}."
                remedy = 'Put quote marks around the whole cell, and double those inside it ("").'
                raise RecordError(path, f"line {number}", f"{cause} {remedy}")
            while cells and not cells[-1].strip():
                cells.pop()
            if cells and not (len(cells) == 1 and self.separator and _FENCE.fullmatch(cells[0])):
                yield number, cells

    def _long_record(self, first: str, lines: Iterator[Line], place: Place) -> list[str]:
        """A record of several lines with a tab inside a quoted cell, or nothing if those lines are rows.

        A quotation that runs over several rows looks the same, so the other columns' cells decide.
        """
        if not self.width or first.count('"') % 2 == 0 or '"' in bare(first).split("\t"):
            return []
        csv.field_size_limit(MAX_LINE)
        reader, cells = csv.reader(chain([first], _ahead(lines)), delimiter="\t", strict=True), []
        with suppress(csv.Error):
            cells = next(reader)
        at = next((at for at, cell in enumerate(cells) if "\t" in cell), None)
        is_word = at is not None and len(self.words) > at and len(self.words[at]) > _FEW_WORDS
        if len(cells) != self.width or reader.line_num == 1 or at is None or is_word:
            return []
        texts = [first, *islice(_ahead(lines), reader.line_num - 1)]
        rows = [bare(text).split("\t") for text in texts if text.strip()]
        by_row = [list(self._strangers(row, cells)) for row in rows]
        odd = list(chain(*by_row)) if by_row.count([]) <= 1 else []
        is_misfit = any(" " in cell or (not is_number(cell) and _are_numbers(words)) for cell, words in odd)
        is_uneven = min(map(len, rows)) < len(self.words) or (odd and max(map(len, rows)) > self.width)
        if is_misfit or is_uneven or '"' in cells[at]:
            deque(islice(lines, len(texts) - 1), maxlen=0)
            return cells
        if self.width == len(self.words) and any(len(words) <= _FEW_WORDS for _, words in odd):
            cause = "a quote mark here could be text, or open a cell that holds a tab and a line break."
            raise place.error(f'{cause} Save the table as CSV, or if it is text, write the cell as """like this".')
        return []

    def _strangers(self, row: list[str], known: list[str]) -> Iterator[tuple[str, frozenset[str]]]:
        """The cells that stand in a column of words and are not among them, each with those words."""
        for cell, words in zip(map(str.strip, row), self.words, strict=False):
            if words and cell not in words and cell not in known and '"' not in cell:
                yield cell, words

    def _csv_cells(self, text: str, ending: str, lines: Iterator[Line]) -> list[str]:
        """One record, which takes further lines while a quoted cell is open. Nothing if that is never closed."""
        # The csv module would drop the quote marks of a typed cell such as `"Best" reviews`, or else refuse it.
        mark, quoted = f"[{self.separator}]", f"{_QUOTED.pattern}(?= *(?:[{self.separator}]|$))|{_OPEN.pattern}$"
        start = f"{mark} *" if self.padded else f"{mark}(?: +(?={quoted}))?"
        cells = re.findall(f"{start}({quoted}|[^{self.separator}]*)", self.separator + text)
        if not _OPEN.fullmatch(cells[-1]):
            return unquoted(cells)
        csv.field_size_limit(MAX_LINE)
        source = chain([self.separator.join(cells) + ending], (more for _, more in lines))
        with suppress(csv.Error):
            return next(csv.reader(source, delimiter=self.separator, skipinitialspace=self.padded, strict=True))
        return []


def _are_numbers(words: frozenset[str]) -> bool:
    """One may be the header."""
    return sum(map(is_number, words)) >= max(len(words) - 1, 1)


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _spaced_cells(text: str) -> list[str]:
    return unquoted(_SPACED.findall(text)) if '"' in text else text.split()


def _tabbed_cells(text: str, ending: str, lines: Iterator[Line], width: int) -> list[str]:
    """One tab-separated record. Quote marks are text, except where they wrap a whole cell as CSV's do.

    Here a quoted cell takes further lines only if it closes before the next tab, so it can never swallow a row.
    """
    cells = text.split("\t")
    while _OPEN.fullmatch(cells[-1]) and (rest := _closing_lines(lines)):
        end, *others = (ending + "".join(rest)).rstrip("\r\n").split("\t")
        if not _QUOTED.fullmatch(cell := cells[-1] + end) or (width and len(cells) + len(others) > width):
            break
        cells[-1:], ending = [cell, *others], _ending(rest[-1])
        deque(islice(lines, len(rest)), maxlen=0)
    if width and len(cells) > width:
        with suppress(csv.Error):
            if len(merged := next(csv.reader(["\t".join(cells)], delimiter="\t", strict=True))) == width:
                return merged
    return unquoted(cells)


def unquoted(cells: list[str]) -> list[str]:
    """Undoes CSV's quoting where it wraps a whole cell."""
    return [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]


def _ahead(lines: Iterator[Line]) -> Iterator[str]:
    """The next lines, which stay unread. `lines` must have come from `tee`."""
    return (text for _, text in islice(tee(lines)[1], _MAX_LINES_IN_TABBED_CELL))


def _closing_lines(lines: Iterator[Line]) -> list[str]:
    """Looks ahead as far as the first line with a tab or a lone quote mark."""
    for count, text in enumerate(_ahead(lines), 1):
        if "\t" in text or '"' in text.replace('""', ""):
            return list(islice(_ahead(lines), count))
    return []


def tabbed_dialect(sample: list[Line]) -> Dialect:
    """Lines with a quote mark, or that could be inside a quoted cell, are no guide."""
    unwrapped = _WRAPPED.sub('"', "\n".join(text for _, text in sample)).split("\n")
    rows = [text.split("\t") for text in unwrapped if '"' not in text and "\t" in text]
    columns = ({cell.strip() for cell in cells} for cells in zip(*rows, strict=False))
    words = tuple(frozenset(() if any(" " in cell for cell in cells) else cells) for cells in columns)
    return Dialect("\t", _usual_width(rows), words=words)


def choose_format(
    path: StrPath, sample: list[Line], find_header: Callable[[list[Cells]], int | None], spaces: bool, option: str
) -> tuple[str, bool]:
    """A key of `SEPARATORS`, and whether nothing but the look of the lines speaks for it. See `read_table`."""
    trials = {name: trial(sample, SEPARATORS[name]) for name in ("tsv", "semicolons", "csv", "bars")}
    for name, rows in trials.items():
        if (at := find_header(rows)) is not None and len(rows[at][1]) > 1:
            return name, False
    # Texts often hold commas and seldom tabs, so a tab on most lines settles it.
    if _is_tabbed([text for _, text in sample if text.strip()]):
        return "tsv", False
    if find_header(trials["tsv"][:1]) is not None:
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


def looks_like_table(lines: list[str], header_words: Iterable[str]) -> bool:
    """Whether lines that could be prose have tabs between cells, a header, or a label at one end."""
    keys = set(map(header_key, header_words))
    for separator in "\t,;|":
        rows = [[cell.strip(' "') for cell in line.split(separator)] for line in lines]
        for at, cells in enumerate(rows[:_LINES_WITH_HEADER]):
            are_names = len(cells) > 1 and all(re.fullmatch(r"(\w+( \w+)?)?", cell) for cell in cells)
            below = [len(row) >= len(cells) for row in rows[at + 1 :]]
            if are_names and keys.intersection(map(header_key, cells)) and 2 * sum(below) > len(below):
                return True
        # In prose a space follows the mark, as in "Yes, it is".
        for at_an_end in (rf"^([\w-]+)[{separator}]\S", rf"[{separator}]([\w-]+)\s*$"):
            labels = [found and found[1] for found in (re.search(at_an_end, line) for line in lines)]
            if all(labels) and 1 < len(set(labels)) <= len(lines) / 2:
                return True
    return _is_tabbed(lines)


def _is_tabbed(lines: list[str]) -> bool:
    """Whether most of these lines have a tab between two cells."""
    return 2 * sum("\t" in line.strip() for line in lines) > len(lines)


def _evenness(rows: list[Cells]) -> float:
    """The share of rows that are split plus the share that have the usual width, or 0 if under half are split."""
    split, usual = sum(len(cells) > 1 for _, cells in rows), _usual_width(cells for _, cells in rows)
    return (split + sum(len(cells) == usual for _, cells in rows)) / len(rows) if 2 * split >= len(rows) > 0 else 0


def _usual_width(rows: Iterable[list[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return widths.most_common(1)[0][0] if widths else 0


def _is_one_csv_column(sample: list[Line]) -> bool:
    with suppress(csv.Error):
        return all(len(cells) < 2 for cells in csv.reader((text for _, text in sample), strict=True))
    return False


def trial(sample: list[Line], separator: str) -> list[Cells]:
    """The sample's rows, read leniently: a fault further down must not change the choice of separator."""
    if separator in "\t ":
        return list(Dialect(separator).rows(iter(sample)))
    rows: list[Cells] = []
    with suppress(csv.Error):
        reader = csv.reader((text for _, text in sample), delimiter=separator, skipinitialspace=True)
        rows.extend((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    return rows
