"""Reads large tables of ids with Arrow, as long as their rows are regular and unquoted."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dkplm.core.errors import excerpt
from dkplm.data.columns import Cells
from dkplm.data.limits import MAX_LINE
from dkplm.data.rows import Table
from dkplm.data.typed_tables import open_parquet

IdColumns = list[pa.ChunkedArray]
"""Some columns of many rows."""

BLOCK = 144 * 2**20
"""Characters parsed at once. The more, the fewer times that each id is looked up."""
PARQUET_ROWS = 2_000_000


def read_blocks(table: Table, places: Sequence[int], widest: int, take: Callable[[IdColumns], bool]) -> Iterator[Cells]:
    """Hands `take` these columns, trimmed, a block at a time. Gives the rest of `table.rows`, for the caller to check.

    The rest starts at a block that `take` declines, or that has a row wider than `widest`, an empty cell in one of
    the columns, or anything else that only `table.rows` can read.
    """
    done, is_regular = 0, max(places) < len(table.first) <= widest and not table.tests
    blocks = _parquet_blocks if table.format == "parquet" else _text_blocks
    for block in blocks(table, places) if is_regular else [[]]:
        if not block or any(map(_has_empty, block)) or not take(block):
            return islice(table.rows(), done, None)
        done += len(block[0])
    return iter(())


def _has_empty(column: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.equal(column, "")).as_py())


def _parquet_blocks(table: Table, places: Sequence[int]) -> Iterator[IdColumns]:
    with open_parquet(table.path) as (file, every):
        names = [every[place] for place in places]
        for name in names:
            if pa.types.is_nested(kind := file.schema_arrow.field(name).type):
                raise table.fault(f"column {excerpt(name)} holds {kind}. Store ids as text or numbers.")
        for batch in file.iter_batches(PARQUET_ROWS, columns=names):
            texts = (pc.utf8_trim_whitespace(batch[name].cast(pa.large_string())).fill_null("") for name in names)
            yield [pa.chunked_array([text]) for text in texts] if table.top[0][0] == 1 else []


def _text_blocks(table: Table, places: Sequence[int]) -> Iterator[IdColumns]:
    """A block that Arrow cannot read as `table.rows` would has no columns."""
    if not table.separator:
        yield []
        return
    names, is_spaced = [str(place) for place in range(len(table.first))], table.separator == " "
    with table.file.text() as stream:
        deque(islice(stream, table.top[0][0] - 1), maxlen=0)
        while text := stream.read(BLOCK) + stream.readline(MAX_LINE):
            try:
                block = csv.read_csv(
                    pa.BufferReader(text.encode()),
                    csv.ReadOptions(column_names=names, use_threads=False),
                    csv.ParseOptions(delimiter=table.separator, quote_char=False),
                    csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                )
            except ValueError:
                yield []
                return
            columns = [pc.utf8_trim_whitespace(column) for column in block.columns]
            is_odd = "\ufeff" in text or any(pc.any(pc.starts_with(column, '"')).as_py() for column in columns)
            # Where spaces separate, so do several together, and so does every other kind of white space.
            is_odd = is_odd or (
                is_spaced and (any(map(_has_empty, columns)) or not text.replace("\n", "").isprintable())
            )
            if len(block):
                yield [] if is_odd else [columns[place] for place in places]
