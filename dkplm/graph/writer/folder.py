"""Writes the files that `Graph` opens: edges, ids, names and values."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.atomic import new_folder, save_array
from dkplm.core.errors import StrPath
from dkplm.core.integrity import checksums_of
from dkplm.core.ragged import starts_of
from dkplm.graph.arrays import Strings, first_of_each
from dkplm.graph.readers.facts import NamePairs, Names
from dkplm.graph.store import FORMAT, Graph, stored_fingerprint
from dkplm.graph.writer.edges import distinct_triples, edge_lists

log = logging.getLogger(__name__)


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
    with new_folder(out) as path:
        folder = _Folder(path, names, fallback)
        for name, array in zip(["offsets", "neighbours", "relations"], edges, strict=True):
            save_array(path / f"{name}.npy", array)
        if len(declared):
            save_array(path / "declared.npy", np.bincount(declared, minlength=len(entity_ids)) > 0)
        folder.write_entities(entity_ids)
        folder.write_relations("relation", relation_ids)
        folder.write_values(values, entity_ids)
        checksums = checksums_of(path, (file.name for file in path.iterdir()))
        FORMAT.write(path, {**counts, "fingerprint": stored_fingerprint(path), **notes, "checksums": checksums})
    return Graph(out)


@dataclass(frozen=True)
class _Folder:
    path: Path
    names: Sequence[Names]
    """An id's first label among these is its label, and its other labels are aliases."""
    fallback: Names
    """A label from here is used only for an id that has no other."""

    def write_entities(self, ids: pa.Array) -> None:
        self._write_strings("entity_ids", ids, indexed=True)
        given = [source.labels for source in self.names], [source.aliases for source in self.names]
        labels, rows, aliases = _labels_and_aliases(*given, self.fallback.labels, ids)
        self._write_strings("entity_labels", labels)
        self._write_by_row("aliases", "entities", rows, aliases)

        rows, titles = _resolve([source.titles for source in self.names], ids)
        title = titles.dictionary_encode().indices.to_numpy()
        first = np.unique(title, return_index=True)[1]
        if clashes := np.count_nonzero(rows != rows[first][title]):
            log.warning("%s titles name a second entity. Each keeps its first.", f"{clashes:,}")
        self._write_by_row("titles", "entities", rows[first], titles.take(first), indexed=True)

    def write_relations(self, kind: str, ids: pa.Array) -> None:
        """Stores what `RelationNames` opens."""
        self._write_strings(f"{kind}_ids", ids, indexed=True)
        given = [source.relation_labels for source in self.names], [source.relation_aliases for source in self.names]
        labels, rows, aliases = _labels_and_aliases(*given, self.fallback.relation_labels, ids)
        self._write_strings(f"{kind}_labels", labels)
        self._write_by_row(f"{kind}_aliases", "relations", rows, aliases)
        rows, texts = _resolve([source.relation_descriptions for source in (*self.names, self.fallback)], ids)
        self._write_strings(f"{kind}_descriptions", first_of_each(rows, texts, len(ids)).fill_null(""))

    def write_values(self, statements: pa.Table, entity_ids: pa.Array) -> None:
        """Stores what `Values` opens, from columns of "id", "attribute" and "text". Unknown ids are left out."""
        if not len(statements) or (holders := pc.index_in(statements["id"], entity_ids)).null_count == len(holders):
            return
        attribute_ids, attributes = _numbered(statements["attribute"].filter(holders.is_valid()))
        texts, rows = _numbered(statements["text"].filter(holders.is_valid()))
        self._write_strings("value_texts", texts, indexed=True)
        self.write_relations("attribute", attribute_ids)
        triples = np.stack([holders.drop_null().to_numpy(), attributes, rows])
        for prefix, ends, size in [("", "rows", len(entity_ids)), ("holder_", "holders", len(texts))]:
            triples = distinct_triples(triples, size)
            save_array(self.path / f"values.{prefix}offsets.npy", starts_of(np.bincount(triples[0], minlength=size)))
            save_array(self.path / f"values.{prefix}attributes.npy", triples[1])
            save_array(self.path / f"values.{ends}.npy", triples[2])
            triples = triples[::-1]

    def _write_strings(self, name: str, strings: pa.Array, *, indexed: bool = False) -> None:
        """Stores what `Strings`, or `IndexedStrings`, opens."""
        whole = pa.LargeListArray.from_arrays([0, len(strings)], strings.cast(pa.large_binary()))
        joined = pc.binary_join(whole, pa.scalar(b"", pa.large_binary()))[0]
        save_array(self.path / f"{name}.offsets.npy", starts_of(pc.binary_length(strings).to_numpy()))
        save_array(self.path / f"{name}.bytes.npy", np.frombuffer(joined.as_buffer(), np.uint8))
        if indexed:
            hashes = np.fromiter(map(crc32, Strings(self.path, name).encoded()), np.uint64, len(strings))
            save_array(self.path / f"{name}.index.npy", np.sort(hashes << 32 | np.arange(len(hashes), dtype=np.uint64)))

    def _write_by_row(
        self, name: str, owners: str, rows: np.ndarray, names: pa.Array, *, indexed: bool = False
    ) -> None:
        order = np.argsort(rows, kind="stable")
        self._write_strings(name, names.take(order), indexed=indexed)
        save_array(self.path / f"{name}.{owners}.npy", rows[order].astype(np.int32))


def _labels_and_aliases(
    labels: list[NamePairs], aliases: list[NamePairs], fallback: NamePairs, ids: pa.Array
) -> tuple[pa.Array, np.ndarray, pa.Array]:
    """The label of each id, and then the row and the text of each other name, without repeats."""
    rows, names = _resolve(labels, ids)
    last_rows, last_names = _resolve([fallback], ids)
    chosen = first_of_each(np.append(rows, last_rows), pa.concat_arrays([names, last_names]), len(ids)).fill_null("")
    alias_rows, alias_names = _resolve(aliases, ids)
    rows, names = np.concatenate([rows, alias_rows]), pa.concat_arrays([names, alias_names])
    differs = pc.not_equal(names, chosen.take(rows))
    rows, names = rows[differs.to_numpy(zero_copy_only=False)], names.filter(differs)
    pairs = rows.astype(np.int64) << 32 | names.dictionary_encode().indices.to_numpy()
    first = np.sort(np.unique(pairs, return_index=True)[1])
    return chosen, rows[first], names.take(first)


def _resolve(sources: list[NamePairs], ids: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The rows and names of the pairs whose id is among `ids`. An id that is a number is the row itself."""
    rows, names = [np.empty(0, np.int32)], [pa.array([], pa.large_string())]
    for pairs in filter(len, (source.table() for source in sources)):
        found = pairs["id"] if pa.types.is_integer(pairs["id"].type) else pc.index_in(pairs["id"], value_set=ids)
        rows.append(found.drop_null().to_numpy())
        names += pairs["name"].filter(found.is_valid()).chunks
    return np.concatenate(rows), pa.concat_arrays(names)


def _numbered(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct strings in order, and each cell's place among them."""
    column = column.cast(pa.large_string())
    distinct = column.unique().sort()
    return distinct, pc.index_in(column, distinct).to_numpy()
