"""Tables that number the ids, as OpenKE, PyKEEN and DGL-KE write them, and OpenKE's triples of those numbers."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.core.progress import tracked
from dkplm.data.blocks import IdColumns, read_blocks
from dkplm.data.columns import Cells, names_among
from dkplm.data.files import plain_name, stored_as
from dkplm.data.readings import AmbiguousFileError, report_reading
from dkplm.data.rows import Table
from dkplm.data.tables import TableFormat, header_words, read_table
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import Facts

_NUMBER = re.compile(r"(\d{1,11})(\.0*)?")
"""Data frames write a whole number as 3.0 once its column has a gap."""
_NUMBER_WORDS = (("index", "idx", "number", "row"), ("id", "entityid", "relationid"))
_ID_WORDS = (("label", "name", "entity", "relation", "entityname", "relationname"), _NUMBER_WORDS[1])
_OPTION = "--id-columns"
_TRIPLE_FILES = ("train2id.txt", "triple2id.txt", "train2id.del")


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
    if not (rows := list(_below_count(table).rows())):
        raise table.fault("holds no ids. Name a file with an id on each row.")
    _check_count(table, len(rows))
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
        remedy = "Number them from 0, with no gaps. If each whole line is an id, give `--id-format lines`."
        raise table.fault(f"no id has the number {missing}. {remedy}")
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


def _below_count(table: Table) -> Table:
    """The table without the line that counts its rows, if it has one."""
    has_count = len(table.top) > 1 and len(table.first) == 1 < len(table.sample[1]) and table.first[0].isdecimal()
    return replace(table, top=table.top[1:]) if has_count else table


def _check_count(table: Table, found: int) -> None:
    """A wrong count is how a cut file shows."""
    if _below_count(table) is not table and (count := table.first[0]).lstrip("0") != str(found):
        cause = f"it announces {excerpt(count)} rows, and {found:,} follow. Check that it is whole."
        raise table.error(table.top[0][0], cause)


def is_openke(path: Path) -> bool:
    """Whether a file lies beside entity2id.txt, and has OpenKE's name for a split or its count line."""
    if not id_table(path, "entity").exists() or path in (id_table(path, "entity"), id_table(path, "relation")):
        return False
    top = read_table(path, spaces=True).sample[:2]
    has_count = [len(cells) for cells in top] == [1, 3] and all(map(str.isdecimal, [*top[0], *top[1]]))
    return has_count or plain_name(path).stem.endswith("2id")


def refuse_numbered_triples(table: Table) -> None:
    """Raises if a table with no header could be OpenKE's numbers, whose order is not that of plain triples."""
    path = Path(table.path)
    is_suggested = id_table(path, "entity").exists() or plain_name(path).stem.endswith("2id")
    if is_suggested and all(len(cells) == 3 and all(map(str.isdecimal, cells)) for cells in table.sample):
        readings = {
            "--format openke": f"{table.show(head=0, tail=1, relation=2)}, as numbered in the files *2id.txt",
            "--columns head,relation,tail": table.show(head=0, relation=1, tail=2),
        }
        raise AmbiguousFileError(path, "its numbers could be in OpenKE's layout, or be plain triples", readings)


def read_openke(path: Path, facts: Facts, options: ReadOptions) -> None:
    """Adds the triples, which are in the order head, tail, relation, and every id that the tables list."""
    if path.is_dir():
        if not (present := [file for name in _TRIPLE_FILES if (file := stored_as(path / name)).exists()]):
            raise DkplmError(f"{path}: is a folder with no train2id.txt (OpenKE) or MRREL.RRF (UMLS). Name its files.")
        path = present[0]
    entity = np.array([facts.add_entity(name) for name in read_numbered_ids(id_table(path, "entity"))], np.int32)
    relation = np.array([facts.relations[name] for name in read_numbered_ids(id_table(path, "relation"))], np.int32)
    heads, tails, kinds = _numbers(read_table(path, spaces=True), len(entity), len(relation)).T
    facts.add_numbered(np.stack([entity[heads], relation[kinds], entity[tails]], axis=1))
    report_reading(path, "OpenKE's numbers of a head, a tail and a relation")


def _numbers(table: Table, entities: int, relations: int) -> np.ndarray:
    numbers = array("i")

    def take(columns: IdColumns) -> bool:
        if fits := all(pc.all(pc.match_substring_regex(column, "^[0-9]{1,9}$")).as_py() for column in columns):
            block = np.stack([column.cast("int32").to_numpy() for column in columns], axis=1)
            if fits := bool((block < [entities, entities, relations]).all()):
                numbers.frombytes(block.tobytes())
        return fits

    for line, cells in tracked(read_blocks(_below_count(table), range(3), 3, take), f"Reading {table.path}", "triples"):
        row = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 12]
        if not (len(row) == len(cells) == 3 and max(row[:2]) < entities and row[2] < relations):
            wanted = f"a head and a tail (below {entities:,}) and then a relation (below {relations:,})"
            raise table.error(line, f"found {excerpt(cells)}, not the numbers of {wanted}. Correct the row.")
        numbers.extend(row)
    _check_count(table, len(numbers) // 3)
    return np.frombuffer(numbers, np.int32).reshape(-1, 3)
