"""Reads large tables with Arrow, as long as their rows are regular and unquoted. `core.tables` reads the rest."""

from collections import deque
from collections.abc import Callable
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dkplm.core.errors import StrPath
from dkplm.data.delimited import TableRow
from dkplm.data.files import MAX_LINE, open_text

BLOCK = 144 * 2**20
"""Characters parsed at once. The more, the fewer times that each id is looked up."""


def read_plain(path: StrPath, first: TableRow, separator: str, take: Callable[[list[pa.ChunkedArray]], bool]) -> bool:
    """Hands `take` the stripped columns of a table's rows from `first` on, a block at a time.

    Returns whether it reached the end. It stops at a block that `take` declines, or that has a quoted cell or a row
    of another width than `first`.
    """
    line, cells = first
    names = [str(place) for place in range(len(cells))]
    with open_text(path) as stream:
        deque(islice(stream, line - 1), maxlen=0)
        while text := stream.read(BLOCK) + stream.readline(MAX_LINE):
            # Where spaces separate, so does every other kind of white space.
            if separator == " " and not text.replace("\n", "").isprintable():
                return False
            try:
                block = csv.read_csv(
                    pa.BufferReader(text.encode()),
                    csv.ReadOptions(column_names=names, use_threads=False),
                    csv.ParseOptions(delimiter=separator, quote_char=False),
                    csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                )
            except ValueError:
                return False
            if not len(block):
                continue
            columns = [pc.utf8_trim_whitespace(column) for column in block.columns]
            if any(pc.any(pc.starts_with(column, '"')).as_py() for column in columns):
                return False
            if (separator == " " and any(map(has_empty, columns))) or not take(columns):
                return False
    return True


def has_empty(column: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.equal(column, "")).as_py())
