"""Storing ids, labels, aliases and titles."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.ragged import starts_of
from dkplm.graph.arrays import IndexedStrings
from dkplm.graph.readers.facts import NamePairs, Names

log = logging.getLogger(__name__)


def write_strings(folder: Path, name: str, strings: pa.Array, *, indexed: bool = False) -> None:
    """Stores what `Strings`, or `IndexedStrings`, opens."""
    offsets = starts_of(pc.binary_length(strings).to_numpy())
    whole = pa.LargeListArray.from_arrays([0, len(strings)], strings.cast(pa.large_binary()))
    joined = pc.binary_join(whole, pa.scalar(b"", pa.large_binary()))[0]
    np.save(folder / f"{name}.offsets.npy", offsets)
    np.save(folder / f"{name}.bytes.npy", np.frombuffer(joined.as_buffer(), np.uint8))
    if indexed:
        IndexedStrings.write_index(folder, name)


def write_names(folder: Path, sources: Sequence[Names], entity_ids: pa.Array, relation_ids: pa.Array) -> None:
    """Stores the names of the graph's ids. An id's first label is its label, and its other labels are aliases."""
    rows, names = _resolve([source.relation_labels for source in sources], relation_ids)
    write_strings(folder, "relation_labels", _first_of_each(rows, names, len(relation_ids)))

    rows, names = _resolve([source.labels for source in sources], entity_ids)
    labels = _first_of_each(rows, names, len(entity_ids))
    write_strings(folder, "entity_labels", labels)

    alias_rows, aliases = _resolve([source.aliases for source in sources], entity_ids)
    rows, names = np.concatenate([rows, alias_rows]), pa.concat_arrays([names, aliases])
    differs = pc.not_equal(names, labels.take(rows)).to_numpy(zero_copy_only=False)
    _write_by_entity(folder, "aliases", rows, names, np.flatnonzero(differs))

    rows, names = _resolve([source.titles for source in sources], entity_ids)
    title = names.dictionary_encode().indices.to_numpy()
    first = np.unique(title, return_index=True)[1]
    if clashes := np.count_nonzero(rows != rows[first][title]):
        log.warning("%s titles name a second entity. Each keeps its first.", f"{clashes:,}")
    _write_by_entity(folder, "titles", rows, names, first)
    IndexedStrings.write_index(folder, "titles")


def _resolve(sources: list[NamePairs], ids: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The rows and names of the pairs whose id is among `ids`."""
    pairs = pa.concat_tables(source.table() for source in sources)
    if not len(pairs):
        return np.empty(0, np.int32), pa.array([], pa.large_string())
    rows = pc.index_in(pairs["id"], value_set=ids)
    return rows.drop_null().to_numpy(), pairs["name"].filter(rows.is_valid()).combine_chunks()


def _first_of_each(rows: np.ndarray, names: pa.Array, size: int) -> pa.Array:
    named, first = np.unique(rows, return_index=True)
    places = np.full(size, -1)
    places[named] = first
    return names.take(pa.array(places, mask=places < 0)).fill_null("")


def _write_by_entity(folder: Path, name: str, rows: np.ndarray, names: pa.Array, kept: np.ndarray) -> None:
    kept = kept[np.argsort(rows[kept], kind="stable")]
    write_strings(folder, name, names.take(kept))
    np.save(folder / f"{name}.entities.npy", rows[kept].astype(np.int32))
