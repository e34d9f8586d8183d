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
    facts, given = read_facts(triples, options), Names()
    for kind, paths, columns in [
        ("label", labels, options.label_columns),
        ("relation-label", relation_labels, options.relation_label_columns),
        ("title", titles, options.title_columns),
    ]:
        files = NameFiles(kind=kind, paths=list(map(Path, paths)), columns=columns)
        read_names(files, facts, given, replace(options, format=options.label_format))
    refuse_unused(options, facts.skipped, triples[0])

    names, fallback, skipped = [given, facts.names, facts.neutral_names], facts.fallback_names, facts.skipped
    entity_ids, entity_row = _sort_ids(facts.entities)
    relation_ids, relation_row = _sort_ids(facts.relations)
    asked = _between(facts, exclude_pairs)
    rows = np.empty((3, len(facts)), np.int32)
    for column, row_of in enumerate([entity_row, relation_row, entity_row]):
        rows[column] = row_of[facts.triples()[:, column]]
    values = with_unit_names(facts.values, names)
    del facts

    read = rows.shape[1]
    skipped["excluded"] = distinct_triples(rows[:, asked], len(entity_ids)).shape[1]
    rows = distinct_triples(rows[:, ~asked], len(entity_ids))
    skipped["repeated"] = read - rows.shape[1] - skipped["excluded"]
    edges = edge_lists(rows, len(entity_ids), len(relation_ids))
    counts = {"entities": len(entity_ids), "relations": len(relation_ids), "triples": rows.shape[1]}
    del rows

    with new_folder(out) as folder:
        for name, array in zip(["offsets", "neighbours", "relations"], edges, strict=True):
            save_array(folder / f"{name}.npy", array)
        for name, ids in {"entity_ids": entity_ids, "relation_ids": relation_ids}.items():
            write_strings(folder, name, ids, indexed=True)
        write_names(folder, names, fallback, entity_ids, relation_ids)
        write_values(folder, values, names, fallback, entity_ids)
        checksums = checksums_of(folder, (file.name for file in folder.iterdir()))
        fields = {"fingerprint": stored_fingerprint(folder), "skipped": dict(+skipped), "checksums": checksums}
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
