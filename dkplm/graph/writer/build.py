"""From users' files to a stored graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.atomic import refuse_existing
from dkplm.core.errors import StrPath
from dkplm.data.files import check_readable
from dkplm.data.selection import refuse_unused
from dkplm.graph.options import BuildOptions
from dkplm.graph.readers import read_facts
from dkplm.graph.readers.facts import Facts, Names, ValueRows
from dkplm.graph.readers.labels import NameFiles, read_names
from dkplm.graph.store import Graph
from dkplm.graph.writer.edges import distinct_triples
from dkplm.graph.writer.folder import write_graph

_UNITS = {
    **{"Q11573": "metre", "Q828224": "kilometre", "Q174728": "centimetre", "Q174789": "millimetre", "Q3710": "foot"},
    **{"Q712226": "square kilometre", "Q25343": "square metre", "Q11570": "kilogram", "Q41803": "gram"},
    **{"Q11574": "second", "Q7727": "minute", "Q25235": "hour", "Q573": "day", "Q577": "year", "Q11229": "percent"},
    **{"Q4917": "United States dollar", "Q4916": "euro", "Q25267": "degree Celsius"},
}
"""Wikidata's commonest, for a part of a dump that lacks their items."""


def build_graph(
    triples: Sequence[StrPath],
    out: StrPath,
    *,
    labels: Sequence[StrPath] = (),
    relation_labels: Sequence[StrPath] = (),
    titles: Sequence[StrPath] = (),
    exclude_pairs: Iterable[tuple[str, str]] = (),
    **keywords: Any,
) -> Graph:
    """Stores the union of some files' triples in a new folder. `keywords` are the fields of `BuildOptions`.

    The files of names take precedence over names that come with the triples. `exclude_pairs` are pairs of ids: every
    triple between the two is dropped, and its entities and relation are kept.
    """
    refuse_existing(out)
    options = BuildOptions(**keywords)
    for path in (*labels, *relation_labels, *titles):
        # A mistyped name should not wait for a long read of the triples.
        check_readable(Path(path))
    facts = read_facts(triples, options)
    names = read_all_names(facts, options, labels, relation_labels, titles)
    refuse_unused(options, facts.skipped, triples[0])
    fallback, skipped = facts.fallback_names, facts.skipped
    entity_ids, entity_row = _sort_ids(facts.entities)
    relation_ids, relation_row = _sort_ids(facts.relations)
    asked = _between(facts, exclude_pairs)
    rows = np.empty((3, len(facts)), np.int32)
    for column, row_of in enumerate([entity_row, relation_row, entity_row]):
        rows[column] = row_of[facts.triples()[:, column]]
    values = with_unit_names(facts.values, names)
    declared, types = entity_row[facts.declared], list(facts.types.values()) * (facts.ids == "typed")
    del facts

    read = rows.shape[1]
    skipped["excluded"] = distinct_triples(rows[:, asked], len(entity_ids)).shape[1]
    rows = distinct_triples(rows[:, ~asked], len(entity_ids))
    skipped["repeated"] = read - rows.shape[1] - skipped["excluded"]
    notes = {"skipped": dict(+skipped), "id_types": types}
    return write_graph(out, rows, declared, entity_ids, relation_ids, names, fallback, values, notes)


def read_all_names(facts: Facts, options: BuildOptions, *files: Sequence[StrPath]) -> list[Names]:
    """The names in the files of labels, relation labels and titles, and then those that came with the facts."""
    given, columns = Names(), (options.label_columns, options.relation_label_columns, options.title_columns)
    for kind, paths, chosen in zip(("label", "relation-label", "title"), files, columns, strict=True):
        named = NameFiles(kind=kind, paths=list(map(Path, paths)), columns=chosen)
        read_names(named, facts, given, replace(options, format=options.label_format))
    return [given, facts.names, facts.neutral_names]


def with_unit_names(values: ValueRows, names: Sequence[Names]) -> pa.Table:
    """The statements, with "8848 metre" for "8848 Q11573"."""
    table = values.table()
    if not values.units:
        return table
    labels = pa.concat_tables(source.labels.table() for source in names)
    found = labels.filter(pc.is_in(labels["id"], pa.array(values.units))).to_pylist()
    units = _UNITS | {row["id"]: row["name"] for row in reversed(found)}

    def named(text: str) -> str:
        amount, _, unit = text.partition(" ")
        return f"{amount} {units.get(unit, unit)}" if unit in values.units else text

    chunks = []
    for chunk in table["text"].chunks:
        texts = pa.array(map(named, chunk.dictionary.to_pylist()), pa.large_string())
        chunks.append(pa.DictionaryArray.from_arrays(chunk.indices, texts))
    return table.set_column(2, "text", pa.chunked_array(chunks))


def _sort_ids(numbers: dict[str, int]) -> tuple[pa.Array, np.ndarray]:
    """The ids in order, so that rows do not depend on the input's order, and the row that each number gets."""
    ids = pa.array(list(numbers), pa.large_string())
    order = pc.sort_indices(ids).to_numpy()
    rows = np.empty(len(ids), np.int32)
    rows[order] = np.arange(len(ids))
    return ids.take(order), rows


def _between(facts: Facts, pairs: Iterable[tuple[str, str]]) -> np.ndarray:
    """Which of the triples join one of the pairs, either way."""
    number = facts.entities
    known = [(number[one], number[other]) for one, other in pairs if one in number and other in number]
    keys = [one << 32 | other for one, other in known] + [other << 32 | one for one, other in known]
    if not keys:
        return np.zeros(len(facts), bool)
    heads, _, tails = facts.triples().T
    return pc.is_in(heads.astype(np.int64) << 32 | tails, value_set=pa.array(keys)).to_numpy(zero_copy_only=False)
