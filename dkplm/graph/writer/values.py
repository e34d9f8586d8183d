"""Storing literal values, by entity and by value."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.atomic import save_array
from dkplm.core.ragged import starts_of
from dkplm.graph.readers.facts import Names
from dkplm.graph.writer.edges import distinct_triples
from dkplm.graph.writer.names import write_relation_names, write_strings


def write_values(
    folder: Path, statements: pa.Table, names: Sequence[Names], fallback: Names, entity_ids: pa.Array
) -> None:
    """Stores what `Values` opens, from columns of "id", "attribute" and "text". Unknown ids are left out."""
    if not len(statements) or (holders := pc.index_in(statements["id"], entity_ids)).null_count == len(holders):
        return
    known = holders.is_valid()
    attribute_ids, attributes = _numbered(statements["attribute"].filter(known))
    texts, rows = _numbered(statements["text"].filter(known))
    write_strings(folder, "value_texts", texts, indexed=True)
    write_strings(folder, "attribute_ids", attribute_ids, indexed=True)
    write_relation_names(folder, "attribute", names, fallback, attribute_ids)
    triples = np.stack([holders.drop_null().to_numpy(), attributes, rows])
    for prefix, ends, size in [("", "rows", len(entity_ids)), ("holder_", "holders", len(texts))]:
        triples = distinct_triples(triples, size)
        save_array(folder / f"values.{prefix}offsets.npy", starts_of(np.bincount(triples[0], minlength=size)))
        save_array(folder / f"values.{prefix}attributes.npy", triples[1])
        save_array(folder / f"values.{ends}.npy", triples[2])
        triples = triples[::-1]


def _numbered(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct strings in order, and each cell's place among them."""
    column = column.cast(pa.large_string())
    distinct = column.unique().sort()
    return distinct, pc.index_in(column, distinct).to_numpy()
