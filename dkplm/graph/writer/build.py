"""From users' files to a stored graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.atomic import new_folder, refuse_existing, save_array
from dkplm.core.errors import StrPath
from dkplm.core.integrity import checksums_of
from dkplm.data.files import check_readable
from dkplm.data.selection import refuse_unused
from dkplm.graph.options import BuildOptions
from dkplm.graph.readers import read_facts
from dkplm.graph.readers.facts import Facts, Names
from dkplm.graph.readers.labels import NameFiles, read_names
from dkplm.graph.store import FORMAT, Graph, stored_fingerprint
from dkplm.graph.writer.edges import distinct_triples, edge_lists
from dkplm.graph.writer.names import write_names, write_strings
from dkplm.graph.writer.values import with_unit_names, write_values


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


def write_graph(
    out: StrPath,
    triples: np.ndarray,
    declared: np.ndarray,
    entity_ids: pa.Array,
    relation_ids: pa.Array,
    names: Sequence[Names],
    fallback: Names,
    values: pa.Table,
    notes: dict[str, Any],
) -> Graph:
    """Stores [3, N] distinct triples of places among sorted ids. The `declared` entities need no triple."""
    edges = edge_lists(triples, len(entity_ids), len(relation_ids))
    counts = {"entities": len(entity_ids), "relations": len(relation_ids), "triples": triples.shape[1]}
    with new_folder(out) as folder:
        for name, array in zip(["offsets", "neighbours", "relations"], edges, strict=True):
            save_array(folder / f"{name}.npy", array)
        for name, ids in {"entity_ids": entity_ids, "relation_ids": relation_ids}.items():
            write_strings(folder, name, ids, indexed=True)
        if len(declared):
            save_array(folder / "declared.npy", np.bincount(declared, minlength=len(entity_ids)) > 0)
        write_names(folder, names, fallback, entity_ids, relation_ids)
        write_values(folder, values, names, fallback, entity_ids)
        checksums = checksums_of(folder, (file.name for file in folder.iterdir()))
        fields = {"fingerprint": stored_fingerprint(folder), **notes, "checksums": checksums}
        FORMAT.write(folder, counts | fields)
    return Graph(out)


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
