"""Reads the files of `graph update`, whose cells may be ids or names, in terms of a stored graph's ids."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, product
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.tables import TableFormat, read_table
from dkplm.graph.arrays import IndexedStrings, RelationNames, Strings
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers import detect_format, read_file
from dkplm.graph.readers.facts import Facts, Names, Triple
from dkplm.graph.store import Graph
from dkplm.graph.writer.build import with_unit_names

log = logging.getLogger(__name__)

SHOWN = 5
Named = tuple[Strings, np.ndarray]
"""Some names, and the row that each belongs to."""


class Changes(NamedTuple):
    triples: list[Triple]
    values: list[Triple]
    """Each one's entity, attribute and text."""
    entities: list[str]
    """Those that are listed for themselves."""


def listed(items: Sequence[object]) -> str:
    more = f" and {len(items) - SHOWN:,} more" * (len(items) > SHOWN)
    return ", ".join(excerpt(item, 200) for item in items[:SHOWN]) + more


class _WithStored(defaultdict[str, int]):
    """Numbers the ids of some files, and tells their readers that a graph's ids are known too."""

    stored: IndexedStrings

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or self.stored.find([str(key)])[0] >= 0


def _folded(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.utf8_lower(texts), "_", " ")


def _stored_ids(
    cells: Iterable[str], ids: IndexedStrings, names: Sequence[Named], labelled: set[str]
) -> dict[str, str]:
    """The id of each cell that is one, or else that is a name: as it is written, or else in another case.

    A cell that the files have `labelled` is an id, whatever it spells.
    """
    cells = list(dict.fromkeys(cells))
    found = {cell: cell for cell, row in zip(cells, ids.find(cells), strict=True) if row >= 0}
    for folds, (stored, rows) in product([False, True], names):
        if not (asked := [cell for cell in cells if cell not in found and cell not in labelled]):
            break
        keys = pa.array([" ".join(unicodedata.normalize("NFC", cell).split()) for cell in asked], pa.large_string())
        texts, keys = (_folded(stored.arrow()), _folded(keys)) if folds else (stored.arrow(), keys)
        matches = pc.is_in(texts, keys)
        owners = defaultdict(set)
        for text, row in zip(texts.filter(matches).to_pylist(), rows[np.asarray(matches)].tolist(), strict=True):
            owners[text].add(ids[row])
        for cell, key in zip(asked, keys.to_pylist(), strict=True):
            if len(owners[key]) > 1:
                raise DkplmError(
                    f"{excerpt(cell)} could be any of {listed(sorted(owners[key]))}. Write its id instead."
                )
            found.update((cell, owner) for owner in owners[key])
    return found


def _entities(graph: Graph, cells: Iterable[str], labelled: set[str], *, removes: bool) -> dict[str, str]:
    """A new id may differ from a stored one in case alone, as "crash" may from "Crash". One to remove cannot be new."""
    every = np.arange(graph.num_entities)
    names: list[Named] = [
        (graph.labels, every),
        (graph.titles, graph.title_entities),
        (graph.aliases, graph.alias_entities),
    ]
    names += [(graph.entity_ids, every)] * removes
    return _stored_ids(cells, graph.entity_ids, names, labelled)


def _relations(stored: RelationNames, cells: Iterable[str], labelled: set[str]) -> dict[str, str]:
    every = np.arange(len(stored.ids))
    names: list[Named] = [(stored.labels, every), (stored.ids, every), (stored.aliases, stored.owners)]
    return _stored_ids(cells, stored.ids, names, labelled)


def _one_column(graph: Graph, path: Path, options: ReadOptions) -> list[str]:
    """The cells of a list of entities, and none for any other file."""
    if (found := detect_format(path) if options.format == "auto" else options.format) not in get_args(TableFormat):
        return []
    table = read_table(path, ("id", "entity", "name", "label"), format=found, select=options)
    if table.width > 1 and not table.guessed:
        return []
    cells = [cells[0] for _, cells in (read_table(path, format="lines") if table.guessed else table).rows()]
    # A name may hold a comma, and a line of three words may be a triple.
    could_be_triples = table.width > 2 or all(len(cell.split()) == 3 for cell in cells)
    return [] if could_be_triples and not _entities(graph, cells, set(), removes=True) else cells


def read_changes(graph: Graph, paths: Sequence[StrPath], options: ReadOptions, *, removes: bool) -> Facts:
    """The readers are told what the graph holds, which settles their doubts about a small file."""
    facts = Facts("typed" if graph.id_types and options.ids == "auto" else options.ids)
    facts.types, entities = {kind.casefold(): kind for kind in graph.id_types}, _WithStored(count().__next__)
    facts.entities, entities.stored = entities, graph.entity_ids
    for stored in (graph.stored_relations, graph.values.stored_attributes):
        for relation in (*stored.ids, *stored.labels):
            facts.relations[relation]

    def size() -> int:
        return len(facts) + len(facts.values) if removes else facts.count_records() - facts.skipped.total()

    for path in map(Path, paths):
        before = size()
        if removes and (cells := _one_column(graph, path, options)):
            # An empty relation stands for all of an entity's facts.
            facts.add((cell, "", cell) for cell in cells)
        else:
            read_file(path, facts, options)
        if size() == before:
            raise DkplmError(f"{path}: holds no facts. Name a file with a head, a relation and a tail on each row.")
    return facts


def resolve(graph: Graph, facts: Facts, names: Sequence[Names], *, removes: bool) -> Changes:
    """Puts ids in the place of names."""
    cells, kinds = list(facts.entities), list(facts.relations)
    triples = [(cells[head], kinds[kind], cells[tail]) for head, kind, tail in facts.triples().tolist()]
    values = list(zip(*with_unit_names(facts.values, names).to_pydict().values(), strict=True))
    used, labelled = {kind for _, kind, _ in (*triples, *values)} - {""}, labelled_ids(names, "relation_labels")
    relations = _relations(graph.stored_relations, used, labelled)
    attributes = _relations(graph.values.stored_attributes, used, labelled)

    def is_value(kind: str, tail: str) -> bool:
        """In a table, only the graph can tell that a row gives a value. One id may be a relation's too."""
        return kind in attributes and (kind not in relations or not _entities(graph, [tail], set(), removes=removes))

    values += [(head, kind, " ".join(tail.split())) for head, kind, tail in triples if is_value(kind, tail)]
    entities = [head for head, kind, _ in triples if not kind] if removes else [cells[at] for at in facts.declared]
    triples = [(head, kind, tail) for head, kind, tail in triples if kind and not is_value(kind, tail)]
    asked = {*entities, *(head for head, _, _ in values), *(end for triple in triples for end in triple[::2])}
    ids = _entities(graph, sorted(asked), labelled_ids(names, "labels"), removes=removes)
    if read_as := [f"{cell} = {one}" for cell, one in (ids | attributes | relations).items() if cell != one]:
        log.info("Names were read as ids: %s.", listed(read_as))
    return Changes(
        [(ids.get(head, head), relations.get(kind, kind), ids.get(tail, tail)) for head, kind, tail in triples],
        [(ids.get(head, head), attributes.get(kind, kind), text) for head, kind, text in values],
        [ids.get(cell, cell) for cell in entities],
    )


def labelled_ids(names: Sequence[Names], kind: str) -> set[str]:
    return {one for source in names for one in getattr(source, kind).table()["id"].to_pylist()}
