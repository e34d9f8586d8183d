"""OpenKE's layout: two tables that number the ids, and triples of numbers in the order head, tail, relation."""

from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from dkplm.core.errors import DkplmError, RecordError, StrPath, excerpt
from dkplm.core.progress import progress
from dkplm.core.tables import Row, read_table
from dkplm.graph.facts import Facts

TRIPLE_FILES = ("train2id.txt", "triple2id.txt", "train2id.del")
_HEADER_WORDS = ("id", "index", "label", "name", "entity", "relation")


def is_openke(path: Path) -> bool:
    """Whether this is a folder, or one split in an OpenKE folder, such as valid2id.txt."""
    return path.is_dir() or (path.stem.endswith("2id") and path.with_name("entity2id.txt").exists())


def read_openke(path: Path, facts: Facts) -> None:
    """Adds the triples, and every id that the tables list, even if no triple uses it."""
    if path.is_dir():
        if not (present := [path / name for name in TRIPLE_FILES if (path / name).exists()]):
            raise DkplmError(f"{path}: a folder must be in OpenKE's layout, with a train2id.txt. Otherwise name files.")
        path = present[0]
    entity = [facts.entities[name] for name in read_numbered_ids(path.with_name("entity2id.txt"))]
    relation = [facts.relations[name] for name in read_numbered_ids(path.with_name("relation2id.txt"))]
    numbers = array("i")
    with progress(f"Reading {path}", unit=" triples") as bar:
        for line, cells in _counted(path, read_table(path, spaces=True).rows):
            try:
                if not "".join(cells).isdecimal():
                    raise ValueError
                head, tail, kind = map(int, cells)
                numbers.extend((entity[head], relation[kind], entity[tail]))
            except (ValueError, IndexError):
                raise RecordError(
                    path,
                    f"line {line}",
                    f"found {excerpt(cells)}, not the numbers of a head and a tail (below {len(entity):,}) "
                    f"and then a relation (below {len(relation):,}). Mend the row.",
                ) from None
            bar.update()
    facts.add_numbered(np.frombuffer(numbers, np.int32).reshape(-1, 3))


def read_numbered_ids(path: StrPath) -> list[str]:
    """The ids in the order of their numbers, from rows of id and number (either way round), or from one id a line."""
    rows = _counted(path, read_table(path, _HEADER_WORDS, min_matches=2, spaces=True).rows)
    top = list(islice(rows, 100))
    number_at = next((at for at in (-1, 0) if all(len(c) > 1 and c[at].isdecimal() for _, c in top[:2])), None)
    ids: dict[int, str] = {}
    lines: dict[str, int] = {}
    for line, cells in chain(top, rows):
        if number_at is None:
            number = len(ids)
        elif len(cells) > 1 and cells[number_at].isdecimal() and len(cells[number_at]) < 12:
            number = int(cells.pop(number_at))
        else:
            raise RecordError(path, f"line {line}", f"found {excerpt(cells)}, not an id and its number. Mend the row.")
        name = " ".join(cells)
        if earlier := lines.get(name) or (number in ids and lines[ids[number]]):
            raise RecordError(path, f"line {line}", f"it repeats the id or the number of line {earlier}. Remove one.")
        ids[number], lines[name] = name, line
    if not ids or max(ids) >= len(ids):
        missing = next(number for number in range(len(ids) + 1) if number not in ids)
        raise DkplmError(f"{path}: no id has the number {missing}. Number them from 0, with no gaps.")
    return [ids[number] for number in range(len(ids))]


def _counted(path: StrPath, rows: Iterator[Row]) -> Iterator[Row]:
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
