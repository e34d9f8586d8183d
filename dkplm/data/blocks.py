"""Reads large tables of ids with Arrow, as long as their rows are regular and unquoted."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, types

from dkplm.data.columns import Cells, cell_at
from dkplm.data.limits import MAX_LINE
from dkplm.data.rows import Table
from dkplm.data.typed_tables import open_parquet, parquet_classes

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
    header = pc.utf8_lower([cell_at(table.header or [], place) for place in places]).to_pylist()
    blocks = _parquet_blocks if table.format == "parquet" else _text_blocks
    for block in blocks(table, places) if is_regular else [[]]:
        may_repeat_header = table.above and all(map(_holds, map(pc.utf8_lower, block), header))
        if not block or any(map(_holds, block)) or may_repeat_header or not take(block):
            return islice(table.rows(), done, None)
        done += len(block[0])
    return iter(())


def _holds(column: pa.ChunkedArray, cell: str = "") -> bool:
    return bool(pc.any(pc.equal(column, cell)).as_py())


def _parquet_blocks(table: Table, places: Sequence[int]) -> Iterator[IdColumns]:
    with open_parquet(table.path) as (file, every):
        names = [every[place] for place in places]
        kinds = [file.schema_arrow.field(name).type for name in names]
        # Arrow spells these otherwise than `table.rows` does, and knows a class only by its number.
        is_odd = any(test(kind) for kind in kinds for test in (types.is_nested, types.is_floating, types.is_temporal))
        is_odd = is_odd or table.top[0][0] > 1 or any(parquet_classes(file, name) for name in names)
        for batch in file.iter_batches(PARQUET_ROWS, columns=names):
            texts = (pc.utf8_trim_whitespace(batch[name].cast(pa.large_string())).fill_null("") for name in names)
            yield [] if is_odd else [pa.chunked_array([text]) for text in texts]


def _text_blocks(table: Table, places: Sequence[int]) -> Iterator[IdColumns]:
    """A block that Arrow cannot read as `table.rows` would has no columns."""
    if not table.separator:
        yield []
        return
    names = [str(place) for place in range(len(table.first))]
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
            if table.separator == " " and not is_odd:
                is_odd = any(map(_holds, columns)) or not text.replace("\n", "").isprintable()
            if len(block):
                yield [] if is_odd else [columns[place] for place in places]
