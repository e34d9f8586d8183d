"""Storing literal values, by entity and by value."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.atomic import save_array
from dkplm.core.ragged import starts_of
from dkplm.graph.readers.facts import Names, ValueRows
from dkplm.graph.writer.edges import distinct_triples
from dkplm.graph.writer.names import write_relation_names, write_strings

_UNITS = {
    **{"Q11573": "metre", "Q828224": "kilometre", "Q174728": "centimetre", "Q174789": "millimetre", "Q3710": "foot"},
    **{"Q712226": "square kilometre", "Q25343": "square metre", "Q11570": "kilogram", "Q41803": "gram"},
    **{"Q11574": "second", "Q7727": "minute", "Q25235": "hour", "Q573": "day", "Q577": "year", "Q11229": "percent"},
    **{"Q4917": "United States dollar", "Q4916": "euro", "Q25267": "degree Celsius"},
}
"""Wikidata's commonest, for a part of a dump that lacks their items."""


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

    chunks = [
        pa.DictionaryArray.from_arrays(
            chunk.indices, pa.array(map(named, chunk.dictionary.to_pylist()), "large_string")
        )
        for chunk in table["text"].chunks
    ]
    return table.set_column(2, "text", pa.chunked_array(chunks))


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
