"""Rows that are in memory: lists of dicts or strings, data frames, Arrow tables and `datasets` objects."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.typed_tables import class_names, with_class_names
from dkplm.tasks.readers.records import Record
from dkplm.tasks.rows import Place

IN_MEMORY = "the input"
"""What messages call such rows."""


def memory_records(source: Any) -> Iterator[Record]:
    """A string is taken as a text."""
    for number, row in enumerate(_rows(source), 1):
        yield Record({"text": row} if isinstance(row, str) else _plain(row), Place(IN_MEMORY, f"row {number}"))


def _rows(source: Any) -> Iterator[Any]:
    """The libraries are known by their methods, so that none has to be installed or imported."""
    if hasattr(source, "itertuples"):  # pandas
        return (dict(zip(source.columns, row, strict=True)) for row in source.itertuples(index=False, name=None))
    if hasattr(source, "iter_rows"):  # Polars
        return source.iter_rows(named=True)
    if hasattr(source, "to_batches"):  # Arrow
        return (row for batch in source.to_batches(1024) for row in batch.to_pylist())
    if isinstance(source, Mapping):
        raise DkplmError(
            f"{IN_MEMORY}: is a mapping with the keys {excerpt(list(source), 100)}. Give one split, or a list of rows."
        )
    if hasattr(source, "with_format"):  # datasets
        features = source.features.to_dict() if source.features else {}
        names = {key: class_names(feature) for key, feature in features.items()}
        rows = source.with_format(None)
        return ({key: with_class_names(value, names.get(key, [])) for key, value in row.items()} for row in rows)
    return iter(source)


def _plain(value: Any) -> Any:
    """The value as JSON would give it. What a data frame uses for a missing value becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if type(value).__name__ in ("NAType", "NaTType") or value != value else value
