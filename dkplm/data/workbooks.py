"""The sheets of an Excel workbook, with their cells as they look."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from xml.etree.ElementTree import ParseError

from dkplm.core.errors import DkplmError, StrPath, first_line
from dkplm.data.cells import ErrorCell, cell_text
from dkplm.data.files import open_bytes

_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")
"""How Excel stores a control character, such as a carriage return. openpyxl leaves it so."""
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")


@contextmanager
def open_sheets(path: StrPath) -> Iterator[dict[str, Any]]:
    """The workbook's sheets, by name."""
    import openpyxl

    with open_bytes(path) as stream:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            with closing(book):
                yield {sheet.title: sheet for sheet in book.worksheets}
        except (zipfile.BadZipFile, KeyError, ParseError, ValueError) as error:
            cause = first_line(error)
            raise DkplmError(f"{path}: cannot be read as a workbook ({cause}). Save it again as .xlsx.") from None


def sheet_rows(path: StrPath, name: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that show something. A formula gives the value that was saved with it.

    A merged cell's value is in each of its rows. It is in each of its columns too, unless it is a title or the column
    only widens the one before it.
    """
    with open_sheets(path) as sheets:
        # Some programs store a wrong size, and openpyxl would stop there.
        sheets[name].reset_dimensions()
        starting = _merged_ranges(sheets[name])
        used: set[int] = set()
        merged: list[tuple[range, int, int, str]] = []
        for number, row in enumerate(sheets[name].iter_rows(), 1):
            cells = {at: text for at, cell in enumerate(row) if _shows(text := _text(cell))}
            merged = [one for one in merged if one[2] >= number]
            merged += [(columns, number, last, cells.get(columns[0], "")) for columns, last in starting.pop(number, ())]
            for columns, first, _, _ in merged:
                cells = {at: text for at, text in cells.items() if at not in columns[first == number :]}
            if not cells:
                continue
            used.update(cells)
            cells |= {columns[0]: text for columns, _, _, text in merged if _shows(text)}
            for columns, _, _, text in merged if len(cells) > 1 else ():
                cells |= {at: text for at in used if at in columns and _shows(text)}
            yield number, [cells.get(at, "") for at in range(max(cells) + 1)]


def _text(cell: Any) -> str:
    if cell.data_type == "e":
        return ErrorCell()
    return _CONTROL.sub(lambda escape: chr(int(escape[1], 16)), cell_text(cell.value))


def _shows(text: str) -> bool:
    return bool(text.strip()) or isinstance(text, ErrorCell)


def _merged_ranges(sheet: Any) -> dict[int, list[tuple[range, int]]]:
    """The columns and the last row of each, by its first row. openpyxl gives them only if it loads every cell."""
    from openpyxl.utils import range_boundaries

    found, block, ranges = set(), b"", defaultdict(list)
    with sheet._get_source() as source:
        while more := source.read(2**22):
            found.update(_MERGED.findall(block := block[-100:] + more))
    for left, top, right, bottom in (range_boundaries(one.decode()) for one in sorted(found)):
        ranges[top].append((range(left - 1, right), bottom))
    return ranges
