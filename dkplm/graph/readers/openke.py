"""OpenKE's layout: two tables that number the ids, and triples of numbers in the order head, tail, relation."""

from array import array
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.progress import tracked
from dkplm.data.blocks import IdColumns, read_blocks
from dkplm.data.files import plain_name, stored_as
from dkplm.data.readings import AmbiguousFileError, report_reading
from dkplm.data.rows import Table
from dkplm.data.tables import read_table
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.id_tables import below_count, check_count, id_table, read_numbered_ids

TRIPLE_FILES = ("train2id.txt", "triple2id.txt", "train2id.del")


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
    """Adds the triples, and every id that the tables list, even if no triple uses it."""
    if path.is_dir():
        if not (present := [file for name in TRIPLE_FILES if (file := stored_as(path / name)).exists()]):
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

    for line, cells in tracked(read_blocks(below_count(table), range(3), 3, take), f"Reading {table.path}", "triples"):
        row = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 12]
        if not (len(row) == len(cells) == 3 and max(row[:2]) < entities and row[2] < relations):
            wanted = f"a head and a tail (below {entities:,}) and then a relation (below {relations:,})"
            raise table.error(line, f"found {excerpt(cells)}, not the numbers of {wanted}. Correct the row.")
        numbers.extend(row)
    check_count(table, len(numbers) // 3)
    return np.frombuffer(numbers, np.int32).reshape(-1, 3)
