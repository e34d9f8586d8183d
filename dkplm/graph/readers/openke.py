"""OpenKE's layout: two tables that number the ids, and triples of numbers in the order head, tail, relation."""

from array import array
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.progress import progress
from dkplm.data.compression import plain_name, stored_as
from dkplm.data.readings import AmbiguousFileError, report_reading
from dkplm.data.tables import Table, read_table
from dkplm.graph.readers.bulk import read_plain
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.id_tables import counted, id_table, read_numbered_ids
from dkplm.graph.readers.options import ReadOptions

TRIPLE_FILES = ("train2id.txt", "triple2id.txt", "train2id.del")


def is_openke(path: Path) -> bool:
    """Whether a file lies beside entity2id.txt, and has OpenKE's name for a split or its count line."""
    if not id_table(path, "entity").exists() or path in (id_table(path, "entity"), id_table(path, "relation")):
        return False
    top = [cells for _, cells in read_table(path, spaces=True).sample[:2]]
    has_count = [len(cells) for cells in top] == [1, 3] and all(map(str.isdecimal, [*top[0], *top[1]]))
    return has_count or plain_name(path).stem.endswith("2id")


def refuse_numbered_triples(table: Table) -> None:
    """Raises if a table with no header could be OpenKE's numbers, whose order is not that of plain triples."""
    path = Path(table.path)
    is_suggested = id_table(path, "entity").exists() or plain_name(path).stem.endswith("2id")
    if is_suggested and all(len(cells) == 3 and all(map(str.isdecimal, cells)) for _, cells in table.sample):
        readings = {
            "--format openke": f"{table.show(head=0, tail=1, relation=2)}, as numbered in the files *2id.txt",
            "--columns head,relation,tail": table.show(head=0, relation=1, tail=2),
        }
        raise AmbiguousFileError(path, "its numbers could be in OpenKE's layout, or be plain triples", readings)


def read_openke(path: Path, facts: Facts, options: ReadOptions) -> None:
    """Adds the triples, and every id that the tables list, even if no triple uses it."""
    if path.is_dir():
        if not (present := [file for name in TRIPLE_FILES if (file := stored_as(path / name)).exists()]):
            raise DkplmError(f"{path}: is a folder with no train2id.txt (OpenKE) or MRREL.RRF (UMLS). Name its files.")
        path = present[0]
    entity = [facts.entities[name] for name in read_numbered_ids(id_table(path, "entity"))]
    relation = [facts.relations[name] for name in read_numbered_ids(id_table(path, "relation"))]
    if (triples := _plain_triples(path, [len(entity), len(entity), len(relation)])) is None:
        triples = _checked_triples(path, len(entity), len(relation))
    heads, tails, kinds = triples.T
    for_entity, for_relation = np.array(entity, np.int32), np.array(relation, np.int32)
    facts.add_numbered(np.stack([for_entity[heads], for_relation[kinds], for_entity[tails]], axis=1))
    report_reading(path, "OpenKE's numbers of a head, a tail and a relation")


def _plain_triples(path: Path, limits: list[int]) -> np.ndarray | None:
    """The [N, 3] numbers, quickly, if the file is just as OpenKE writes it."""
    table, blocks = read_table(path, spaces=True), []
    top = table.sample[:2]

    def take(columns: list[pa.ChunkedArray]) -> bool:
        if fit := all(pc.all(pc.match_substring_regex(column, "^[0-9]{1,9}$")).as_py() for column in columns):
            blocks.append(np.stack([column.cast(pa.int32()).to_numpy() for column in columns], axis=1))
        return fit and bool((blocks[-1] < limits).all())

    if [len(cells) for _, cells in top] != [1, 3] or not read_plain(path, top[1], table.separator, take):
        return None
    return np.concatenate(blocks) if top[0][1] == [str(sum(map(len, blocks)))] else None


def _checked_triples(path: Path, entities: int, relations: int) -> np.ndarray:
    numbers, table = array("i"), read_table(path, spaces=True)
    with progress(f"Reading {path}", unit=" triples") as bar:
        for line, cells in counted(table):
            row = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 12]
            if not (len(row) == len(cells) == 3 and max(row[:2]) < entities and row[2] < relations):
                raise table.error(
                    line,
                    f"found {excerpt(cells)}, not the numbers of a head and a tail (below {entities:,}) "
                    f"and then a relation (below {relations:,}). Correct the row.",
                )
            numbers.extend(row)
            bar.update()
    return np.frombuffer(numbers, np.int32).reshape(-1, 3)
