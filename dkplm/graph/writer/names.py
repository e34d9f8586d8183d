"""Storing ids, labels, aliases and titles."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.atomic import save_array
from dkplm.core.ragged import starts_of
from dkplm.graph.arrays import IndexedStrings
from dkplm.graph.readers.facts import NamePairs, Names

log = logging.getLogger(__name__)


def write_strings(folder: Path, name: str, strings: pa.Array, *, indexed: bool = False) -> None:
    """Stores what `Strings`, or `IndexedStrings`, opens."""
    offsets = starts_of(pc.binary_length(strings).to_numpy())
    whole = pa.LargeListArray.from_arrays([0, len(strings)], strings.cast(pa.large_binary()))
    joined = pc.binary_join(whole, pa.scalar(b"", pa.large_binary()))[0]
    save_array(folder / f"{name}.offsets.npy", offsets)
    save_array(folder / f"{name}.bytes.npy", np.frombuffer(joined.as_buffer(), np.uint8))
    if indexed:
        IndexedStrings.write_index(folder, name)


def write_names(
    folder: Path, sources: Sequence[Names], fallback: Names, entity_ids: pa.Array, relation_ids: pa.Array
) -> None:
    """Stores the names of the graph's ids. An id's first label is its label, and its other labels are aliases.

    A label from `fallback` is used only for an id that has no other.
    """
    entity_names = [source.labels for source in sources], [source.aliases for source in sources]
    labels, rows, aliases = _labels_and_aliases(*entity_names, fallback.labels, entity_ids)
    write_strings(folder, "entity_labels", labels)
    _write_by_row(folder, "aliases", "entities", rows, aliases)
    write_relation_names(folder, "relation", sources, fallback, relation_ids)

    rows, names = _resolve([source.titles for source in sources], entity_ids)
    title = names.dictionary_encode().indices.to_numpy()
    first = np.unique(title, return_index=True)[1]
    if clashes := np.count_nonzero(rows != rows[first][title]):
        log.warning("%s titles name a second entity. Each keeps its first.", f"{clashes:,}")
    _write_by_row(folder, "titles", "entities", rows[first], names.take(first))
    IndexedStrings.write_index(folder, "titles")


def write_relation_names(folder: Path, kind: str, sources: Sequence[Names], fallback: Names, ids: pa.Array) -> None:
    """Stores the names and the descriptions that `RelationNames` opens."""
    names = [source.relation_labels for source in sources], [source.relation_aliases for source in sources]
    labels, rows, aliases = _labels_and_aliases(*names, fallback.relation_labels, ids)
    write_strings(folder, f"{kind}_labels", labels)
    _write_by_row(folder, f"{kind}_aliases", "relations", rows, aliases)
    rows, texts = _resolve([source.relation_descriptions for source in (*sources, fallback)], ids)
    write_strings(folder, f"{kind}_descriptions", _first_of_each(rows, texts, len(ids)))


def _labels_and_aliases(
    labels: list[NamePairs], aliases: list[NamePairs], fallback: NamePairs, ids: pa.Array
) -> tuple[pa.Array, np.ndarray, pa.Array]:
    """The label of each id, and then the row and the text of each other name, without repeats."""
    rows, names = _resolve(labels, ids)
    last_rows, last_names = _resolve([fallback], ids)
    chosen = _first_of_each(np.concatenate([rows, last_rows]), pa.concat_arrays([names, last_names]), len(ids))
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


def _first_of_each(rows: np.ndarray, names: pa.Array, size: int) -> pa.Array:
    named, first = np.unique(rows, return_index=True)
    places = np.full(size, -1)
    places[named] = first
    return names.take(pa.array(places, mask=places < 0)).fill_null("")


def _write_by_row(folder: Path, name: str, owners: str, rows: np.ndarray, names: pa.Array) -> None:
    order = np.argsort(rows, kind="stable")
    write_strings(folder, name, names.take(order))
    save_array(folder / f"{name}.{owners}.npy", rows[order].astype(np.int32))
