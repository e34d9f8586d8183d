"""Delimited tables, as programs and spreadsheets save them."""

import csv
import logging
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from dkplm.core.errors import RecordError, StrPath, excerpt
from dkplm.core.files import MAX_LINE, read_lines

log = logging.getLogger(__name__)

Line = tuple[int, str]
TableRow = tuple[int, list[str]]

SAMPLE_LINES = 200
"""Lines that decide the separator."""
MAX_TITLE_ROWS = 10
"""Rows that may stand above the header."""

_SEP_LINE = re.compile(r'"?sep=(.)"?[\t,;]*', re.IGNORECASE)
_QUOTED = re.compile(r'"(?>[^"]|"")*+"')
_SPACED = re.compile(rf"{_QUOTED.pattern}(?!\S)|\S+")
_OPEN = re.compile(r'"(?>[^"]|"")*+')


@dataclass(frozen=True, kw_only=True)
class Table:
    header: list[str] | None
    """The header's cells as the file spells them, or None if the file has no header with a known word."""
    rows: Iterator[TableRow]
    """Each row's first line number and its cells, once. Cells are stripped, and empty ones at the end are dropped."""
    separator: str

    def column(self, *words: str) -> int | None:
        """The column headed by the first of these words that the header has."""
        keys = [header_key(cell) for cell in self.header or ()]
        return next((keys.index(key) for key in map(header_key, words) if key in keys), None)


def header_key(word: str) -> str:
    """What spellings of one header word share: "Gold Label", "gold_label" and "goldLabel" are the same."""
    return re.sub(r"[\s_#-]+", "", word).casefold() or word


def read_table(path: StrPath, header_words: Iterable[str] = (), *, min_matches: int = 1, spaces: bool = False) -> Table:
    """Opens a table whose cells are separated by tabs, commas, semicolons or bars. Empty rows are skipped.

    Args:
        path: The file, plain or compressed.
        header_words: Words that the caller knows as column names, in any case.
        min_matches: How many of a row's cells must be such words for it to be the header.
        spaces: Split on white space where the file has no other separator. Otherwise it then has one column.
    """
    known = {header_key(word) for word in header_words}
    lines = read_lines(path)
    sample = list(islice((line for line in lines if line[1].strip()), 1))
    sample += islice(lines, SAMPLE_LINES)
    if sample and (declared := _SEP_LINE.fullmatch(sample[0][1])):
        separator, sample = declared[1], sample[1:]
    else:
        separator = _choose_separator(sample, known, min_matches, spaces)
    width = _usual_width(text.split("\t") for _, text in sample if '"' not in text and text.strip())
    rows = _rows(chain(sample, lines), separator, width, path)
    top = list(islice(rows, MAX_TITLE_ROWS + 1))
    at = _find_header([cells for _, cells in top], known, min_matches)
    if at is None:
        return Table(header=None, rows=chain(top, rows), separator=separator)
    if at:
        log.info("%s: the header is on line %d, so what stands above it is skipped.", path, top[at][0])
    return Table(header=top[at][1], rows=chain(top[at + 1 :], rows), separator=separator)


def _usual_width(rows: Iterable[list[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return widths.most_common(1)[0][0] if widths else 0


def _find_header(rows: list[list[str]], known: set[str], min_matches: int) -> int | None:
    """The header's place. Only narrower rows may precede it, unless every cell of it is a known word."""
    found, widest = None, 0
    for at, cells in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        matches = len(known.intersection(map(header_key, cells)))
        # A title can be one known word, such as "Sentiment". The real header below it is wider.
        could_be = found is None or (len(rows[found]) == 1 and len(cells) > 1)
        if could_be and matches >= min_matches and (len(cells) > widest or matches == len(cells) > 1):
            found = at
        widest = max(widest, len(cells))
    return found


def _choose_separator(sample: list[Line], known: set[str], min_matches: int, spaces: bool) -> str:
    """The separator that reveals a header, or else splits the sample most evenly."""
    texts = [text for _, text in sample if text.strip()]
    best, best_score = "\t", (False, 0.0)
    for separator in "\t;,|":
        rows = [cells for _, cells in _trial(sample, separator)]
        split = sum(len(cells) > 1 for cells in rows) / max(len(rows), 1)
        if separator == "\t":
            # A row whose last cell is a quoted, empty text has one cell, and was still split by its tab.
            split = max(split, sum("\t" in text.strip() for text in texts) / max(len(texts), 1))
        width = _usual_width(rows)
        even = sum(len(cells) == width for cells in rows) / max(len(rows), 1)
        at = _find_header(rows, known, min_matches)
        headed = at is not None and len(rows[at]) > 1
        # Texts often hold commas and seldom tabs, so a tab on most lines settles it.
        score = (headed, 3.0 if separator == "\t" and split > 0.5 else split + even)
        if (headed or split >= 0.5) and score > best_score:
            best, best_score = separator, score
    if not best_score[0] and min_matches == 1 and texts and header_key(texts[0].strip('" ')) in known:
        # One column under its header: commas are text, unless a CSV writer has quoted them all.
        if best == "\t" and best_score[1]:
            return best
        return "," if _is_one_csv_column(sample) else "\t"
    if spaces and not best_score[1]:
        return " "
    return best


def _is_one_csv_column(sample: list[Line]) -> bool:
    try:
        return all(len(cells) < 2 for cells in csv.reader((text for _, text in sample), strict=True))
    except csv.Error:
        return False


def _trial(sample: list[Line], separator: str) -> list[TableRow]:
    """The sample's rows, read leniently: a fault further down must not change the choice of separator."""
    if separator == "\t":
        return list(_rows(iter(sample), separator, 0, ""))
    rows: list[TableRow] = []
    with suppress(csv.Error):
        reader = csv.reader((text for _, text in sample), delimiter=separator, skipinitialspace=True)
        rows.extend((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    return rows


def _rows(lines: Iterator[Line], separator: str, width: int, path: StrPath) -> Iterator[TableRow]:
    ahead: deque[Line] = deque()
    split_on = None if separator == " " else separator
    for line in lines:
        ahead.append(line)
        while ahead:
            number, text = ahead.popleft()
            if '"' not in text:
                cells = text.split(split_on)
            elif separator == "\t":
                cells = _tabbed_cells(text, ahead, lines, width)
            elif separator == " ":
                cells = unquoted(_SPACED.findall(text))
            else:
                cells = _csv_cells(text, lines, separator, path, number)
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells


def _csv_cells(text: str, lines: Iterator[Line], separator: str, path: StrPath, number: int) -> list[str]:
    """One CSV record, which takes further lines while a quoted cell is open."""
    mark = re.escape(separator)
    cells = re.findall(f"{mark} *({_QUOTED.pattern}(?= *(?:{mark}|$))|{_OPEN.pattern}$|[^{mark}]*)", separator + text)
    if not _OPEN.fullmatch(cells[-1]):
        return unquoted(cells)
    csv.field_size_limit(MAX_LINE)
    source = (f"{part}\n" for part in chain([text], (more for _, more in lines)))
    try:
        return next(csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        raise RecordError(
            path,
            f"line {number}",
            f"a quote mark opens a cell and none closes it in {excerpt(text)}. "
            'Put quote marks around the whole cell, and double those inside it ("").',
        ) from None


def _tabbed_cells(text: str, ahead: deque[Line], lines: Iterator[Line], width: int) -> list[str]:
    """One tab-separated record. Quote marks are text, except where they wrap a whole cell as CSV's do.

    A quoted cell takes further lines only if it closes before the next tab, so it can never swallow a row.
    """
    cells = text.split("\t")
    while _OPEN.fullmatch(cells[-1]) and (rest := _closing_lines(ahead, lines)):
        end, *others = "\n".join(rest).split("\t")
        if not _QUOTED.fullmatch(cell := f"{cells[-1]}\n{end}") or (width and len(cells) + len(others) > width):
            break
        cells[-1:] = [cell, *others]
        for _ in rest:
            ahead.popleft()
    if width and len(cells) > width:
        with suppress(csv.Error):
            if len(merged := next(csv.reader(["\t".join(cells)], delimiter="\t", strict=True))) == width:
                return merged
    return unquoted(cells)


def unquoted(cells: list[str]) -> list[str]:
    """Undoes CSV's quoting where it wraps a whole cell."""
    return [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]


def _closing_lines(ahead: deque[Line], lines: Iterator[Line]) -> list[str]:
    """Peeks at the lines up to the first with a tab or a lone quote mark."""
    for count in range(SAMPLE_LINES):
        if count == len(ahead):
            ahead.extend(islice(lines, 1))
        if count == len(ahead):
            break
        if "\t" in (text := ahead[count][1]) or '"' in text.replace('""', ""):
            return [text for _, text in islice(ahead, count + 1)]
    return []
