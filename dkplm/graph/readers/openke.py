"""OpenKE's layout: two tables that number the ids, and triples of numbers in the order head, tail, relation."""

import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.compression import plain_name, stored_as
from dkplm.core.errors import DkplmError, RecordError, StrPath, excerpt
from dkplm.core.files import read_lines
from dkplm.core.progress import progress
from dkplm.core.tables import TableRow, read_table
from dkplm.graph.readers.bulk import read_plain
from dkplm.graph.readers.facts import Facts

TRIPLE_FILES = ("train2id.txt", "triple2id.txt", "train2id.del")
_NUMBER = re.compile(r"(\d{1,11})(\.0*)?")
"""Data frames write a whole number as 3.0 once its column has a gap."""
_HEADER_WORDS = ("id", "index", "label", "name", "entity", "relation")


def id_table(beside: Path, kind: str) -> Path:
    """The folder's entity2id.txt or relation2id.txt, which may be absent."""
    return stored_as(beside.with_name(f"{kind}2id.txt"))


def is_openke(path: Path) -> bool:
    """Whether this is a folder, or one split in an OpenKE folder, such as valid2id.txt."""
    return path.is_dir() or (plain_name(path).stem.endswith("2id") and id_table(path, "entity").exists())


def read_openke(path: Path, facts: Facts) -> None:
    """Adds the triples, and every id that the tables list, even if no triple uses it."""
    if path.is_dir():
        if not (present := [file for name in TRIPLE_FILES if (file := stored_as(path / name)).exists()]):
            raise DkplmError(f"{path}: a folder must be in OpenKE's layout, with a train2id.txt. Otherwise name files.")
        path = present[0]
    entity = [facts.entities[name] for name in read_numbered_ids(id_table(path, "entity"))]
    relation = [facts.relations[name] for name in read_numbered_ids(id_table(path, "relation"))]
    if (triples := _plain_triples(path, [len(entity), len(entity), len(relation)])) is None:
        triples = _checked_triples(path, len(entity), len(relation))
    heads, tails, kinds = triples.T
    for_entity, for_relation = np.array(entity, np.int32), np.array(relation, np.int32)
    facts.add_numbered(np.stack([for_entity[heads], for_relation[kinds], for_entity[tails]], axis=1))


def _plain_triples(path: Path, limits: list[int]) -> np.ndarray | None:
    """The [N, 3] numbers, quickly, if the file is just as OpenKE writes it."""
    table, blocks = read_table(path, spaces=True), []
    top = list(islice(table.rows, 2))

    def take(columns: list[pa.ChunkedArray]) -> bool:
        if fit := all(pc.all(pc.match_substring_regex(column, "^[0-9]{1,9}$")).as_py() for column in columns):
            blocks.append(np.stack([column.cast(pa.int32()).to_numpy() for column in columns], axis=1))
        return fit and bool((blocks[-1] < limits).all())

    if [len(cells) for _, cells in top] != [1, 3] or not read_plain(path, top[1], table.separator, take):
        return None
    return np.concatenate(blocks) if top[0][1] == [str(sum(map(len, blocks)))] else None


def _checked_triples(path: Path, entities: int, relations: int) -> np.ndarray:
    numbers = array("i")
    with progress(f"Reading {path}", unit=" triples") as bar:
        for line, cells in _counted(path, read_table(path, spaces=True).rows):
            row = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 12]
            if not (len(row) == len(cells) == 3 and max(row[:2]) < entities and row[2] < relations):
                raise RecordError(
                    path,
                    f"line {line}",
                    f"found {excerpt(cells)}, not the numbers of a head and a tail (below {entities:,}) "
                    f"and then a relation (below {relations:,}). Mend the row.",
                )
            numbers.extend(row)
            bar.update()
    return np.frombuffer(numbers, np.int32).reshape(-1, 3)


def _numbered(path: StrPath) -> Iterator[tuple[int, str, int]]:
    """Each id's line, spelling and number."""
    table = read_table(path, _HEADER_WORDS, min_matches=2, spaces=True)
    rows = _counted(path, table.rows)
    top = list(islice(rows, 100))
    numbers = {at: sum(len(cells) > 1 and bool(_NUMBER.fullmatch(cells[at])) for _, cells in top) for at in (-1, 0)}
    number_at = max(numbers, key=numbers.__getitem__)
    # An id may hold spaces and commas, but a tab always begins another column.
    is_tabbed = table.separator == "\t" and any(len(cells) > 1 for _, cells in top)
    if top and 2 * numbers[number_at] <= len(top) and not is_tabbed:
        texts = read_lines(path)
        for place, (line, cells) in enumerate(chain(top, rows)):
            yield line, cells[0] if len(cells) == 1 else next(text.strip() for at, text in texts if at == line), place
        return
    for line, cells in chain(top, rows):
        if len(cells) < 2 or not (number := _NUMBER.fullmatch(cells[number_at])):
            raise RecordError(path, f"line {line}", f"found {excerpt(cells)}, not an id and its number. Mend the row.")
        del cells[number_at]
        yield line, " ".join(cells), int(number[1])


def read_numbered_ids(path: StrPath) -> list[str]:
    """The ids in the order of their numbers, from rows of id and number (either way round), or from one id a line."""
    ids: dict[int, str] = {}
    lines: dict[str, int] = {}
    for line, name, number in _numbered(path):
        if earlier := lines.get(name) or (number in ids and lines[ids[number]]):
            raise RecordError(path, f"line {line}", f"it repeats the id or the number of line {earlier}. Remove one.")
        ids[number], lines[name] = name, line
    if not ids or max(ids) >= len(ids):
        missing = next(number for number in range(len(ids) + 1) if number not in ids)
        raise DkplmError(f"{path}: no id has the number {missing}. Number them from 0, with no gaps.")
    return [ids[number] for number in range(len(ids))]


def _counted(path: StrPath, rows: Iterator[TableRow]) -> Iterator[TableRow]:
    """The rows after the count line, if there is one. A wrong count is how a cut file shows."""
    top = list(islice(rows, 2))
    if len(top) < 2 or len(top[0][1]) > 1 or len(top[1][1]) == 1 or not top[0][1][0].isdecimal():
        yield from chain(top, rows)
        return
    found = 0
    for row in chain(top[1:], rows):
        found += 1
        yield row
    line, (count,) = top[0]
    if count.lstrip("0") != str(found):
        cause = f"it announces {excerpt(count)} rows, and {found:,} follow. Check that the file is whole."
        raise RecordError(path, f"line {line}", cause)
