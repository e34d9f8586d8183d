"""Splits delimited text into cells, with the quoting that programs and spreadsheets use."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from dkplm.core.errors import RecordError, StrPath, excerpt
from dkplm.data.files import MAX_LINE

Line = tuple[int, str]
TableRow = tuple[int, list[str]]

_MAX_LINES_IN_TABBED_CELL = 200
_QUOTED = re.compile(r'"(?>[^"]|"")*+"')
_SPACED = re.compile(rf"{_QUOTED.pattern}(?!\S)|\S+")
_OPEN = re.compile(r'"(?>[^"]|"")*+')


def split_rows(lines: Iterator[Line], separator: str, width: int, path: StrPath) -> Iterator[TableRow]:
    """The rows that are not empty. `width` is the usual number of tab-separated cells, or 0 if that is unknown."""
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
    for count in range(_MAX_LINES_IN_TABBED_CELL):
        if count == len(ahead):
            ahead.extend(islice(lines, 1))
        if count == len(ahead):
            break
        if "\t" in (text := ahead[count][1]) or '"' in text.replace('""', ""):
            return [text for _, text in islice(ahead, count + 1)]
    return []
