"""Tables that give each id a number, as OpenKE, PyKEEN and DGL-KE write beside their triples and vectors."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.columns import Cells, names_among
from dkplm.data.files import plain_name, stored_as
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.rows import Table
from dkplm.data.tables import TableFormat, header_words, read_table

_NUMBER = re.compile(r"(\d{1,11})(\.0*)?")
"""Data frames write a whole number as 3.0 once its column has a gap."""
_NUMBER_WORDS = (("index", "idx", "number", "row"), ("id", "entityid", "relationid"))
_ID_WORDS = (("label", "name", "entity", "relation", "entityname", "relationname"), _NUMBER_WORDS[1])
_OPTION = "--id-columns"


def id_table(beside: Path, kind: str) -> Path:
    """The folder's entity2id.txt or relation2id.txt, which may be absent."""
    return stored_as(beside.with_name(f"{kind}2id.txt"))


def read_numbered_ids(path: StrPath, *, format: TableFormat = "auto", columns: Sequence[str] = ()) -> list[str]:
    """The ids in the order of their numbers, from rows of id and number (either way round), or from one id a line.

    `columns` is the user's choice of the id's column and the number's. With only the first, rows count from 0.
    """
    named = names_among(columns)
    known = header_words([*chain(*_NUMBER_WORDS, *_ID_WORDS), *named], 1 if len(columns) == len(named) == 1 else 2)
    table = read_table(path, known, format=format, spaces=True, format_option="--id-format")
    if not (rows := list(below_count(table).rows())):
        raise DkplmError(f"{path}: holds no ids. Name a file with an id on each row.")
    check_count(table, len(rows))
    if table.separator and not (columns or table.header or format != "auto" or _has_numbers(table, rows)):
        # Ids may hold spaces and commas, so such lines are taken whole.
        whole = dict((table := read_table(path, format="lines")).rows())
        rows = [(line, cells if len(cells) == 1 else whole.get(line, cells)) for line, cells in rows]
    id_column, number_column = _choose(table, rows, columns)
    ids: dict[int, str] = {}
    lines: dict[str, int] = {}
    for place, (line, cells) in enumerate(rows):
        name, number = _parse(table, line, cells, id_column, number_column, strict=not (columns or table.header))
        number = place if number is None else number
        if earlier := lines.get(name) or (number in ids and lines[ids[number]]):
            raise table.error(line, f"it repeats the id or the number of {table.place(earlier).where}. Remove one.")
        ids[number], lines[name] = name, line
    if max(ids) >= len(ids):
        missing = next(number for number in range(len(ids) + 1) if number not in ids)
        raise DkplmError(
            f"{path}: no id has the number {missing}. Number them from 0, with no gaps. "
            "If each whole line is an id, give `--id-format lines`."
        )
    table.report("ids in the order of the rows" * (number_column is None), id=id_column, number=number_column)
    return [ids[number] for number in range(len(ids))]


def _numeric_share(rows: list[Cells], column: int) -> float:
    return sum(len(cells) > 1 and bool(_NUMBER.fullmatch(cells[column])) for _, cells in rows[:100]) / len(rows[:100])


def _has_numbers(table: Table, rows: list[Cells]) -> bool:
    """Whether rows have a second column. A tab always begins one, and another separator only before a number."""
    if table.format == "tsv":
        return any(len(cells) > 1 for _, cells in rows[:100])
    return max(_numeric_share(rows, 0), _numeric_share(rows, -1)) > 0.5


def _choose(table: Table, rows: list[Cells], columns: Sequence[str]) -> tuple[int, int | None]:
    """The id's column and the number's."""
    if columns:
        return table.resolve(columns[0], _OPTION), table.resolve(columns[1], _OPTION) if columns[1:] else None
    if len(table.header or ()) < 2 and all(len(cells) == 1 for _, cells in rows[:100]):
        return 0, None
    if table.header:
        number = table.require("number", *_NUMBER_WORDS, option=f"{_OPTION} ID,NUMBER")
        tiers = _ID_WORDS if number in table.matching(_NUMBER_WORDS[1]) else _ID_WORDS[::-1]
        return table.require("id", *tiers, option=f"{_OPTION} ID,NUMBER", taken=[number]), number
    first, last = _numeric_share(rows, 0), _numeric_share(rows, -1)
    if first < 1 or last < 1 or plain_name(table.path).stem.endswith("2id"):
        return (1, 0) if first > last else (0, 1)
    # The ids are numbers too. The column that counts the rows from 0 gives their places.
    places = [str(place) for place in range(len(rows))]
    fitting = [at for at in (1, 0) if {cells[-at].partition(".")[0] for _, cells in rows} == set(places)]
    pairs = {tuple(cells) for _, cells in rows}
    if len(fitting) == 2 and (odd := next((cells for _, cells in rows if tuple(cells[::-1]) not in pairs), None)):
        readings = {
            f"{_OPTION} {2 - at},{at + 1}": f"id={rows[0][1][1 - at]!r}, number={rows[0][1][at]}" for at in fitting
        }
        raise AmbiguousFileError(table.path, f"it has no header, and either cell of {odd} could be the id", readings)
    return (1, 0) if fitting == [0] else (0, 1)


def _parse(
    table: Table, line: int, cells: list[str], id_column: int, number_column: int | None, *, strict: bool
) -> tuple[str, int | None]:
    """A row's id and number. `strict` refuses further cells, which nothing has said may be ignored."""
    if strict and table.format == "spaces" and len(cells) > 2:
        cells = [cells[0], " ".join(cells[1:])] if number_column == 0 else [" ".join(cells[:-1]), cells[-1]]
    last = max(id_column, number_column or 0)
    if len(cells) > last and cells[id_column] and not (strict and len(cells) > last + 1):
        if number_column is None:
            return cells[id_column], None
        if number := _NUMBER.fullmatch(cells[number_column]):
            return cells[id_column], int(number[1])
    raise table.error(line, f"found {excerpt(cells)}, not an id and its number. Correct the row, or give {_OPTION}.")


def below_count(table: Table) -> Table:
    """The table without the line that counts its rows, if it has one."""
    has_count = len(table.top) > 1 and len(table.first) == 1 < len(table.sample[1]) and table.first[0].isdecimal()
    return replace(table, top=table.top[1:]) if has_count else table


def check_count(table: Table, found: int) -> None:
    """A wrong count is how a cut file shows."""
    if below_count(table) is not table and (count := table.first[0]).lstrip("0") != str(found):
        cause = f"it announces {excerpt(count)} rows, and {found:,} follow. Check that it is whole."
        raise table.error(table.top[0][0], cause)
