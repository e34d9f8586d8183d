"""Triples in delimited tables and in Parquet."""

import logging
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, islice
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dkplm.core.errors import DkplmError, RecordError, StrPath, excerpt, first_line
from dkplm.core.files import open_bytes
from dkplm.core.progress import progress
from dkplm.core.tables import TableRow, header_key, read_table
from dkplm.graph.readers.bulk import has_empty, read_plain
from dkplm.graph.readers.facts import Facts, Triple

log = logging.getLogger(__name__)

ROLES = ("head", "relation", "tail")
_STEMS = (
    ("head", "subject", "source", "subj", "src", "from", "start", "node1", "entity1"),
    ("relation", "predicate", "property", "relationship", "rel", "pred", "edge", "metaedge", "label", "type"),
    ("tail", "object", "target", "obj", "dst", "destination", "to", "end", "node2", "entity2"),
)
_ENDINGS = ("id", "", "entity", "node", "type", "name")
WORDS = [[stem + ending for ending in _ENDINGS for stem in stems] for stems in _STEMS]
"""The header words for each role, best first."""
INITIALS = ("hrt", "spo")
"""One of these letters could be an id, so they make a header only all together."""
PARQUET_BATCH = 2_000_000


def choose_columns(path: StrPath, header: list[str] | None, columns: Sequence[str]) -> list[int]:
    """The places of the head, the relation and the tail.

    `columns` is empty, or the words head, relation and tail in the file's order (with `_` for a column to skip), or
    the header names of those three columns, or their numbers from 1.
    """
    keys = [header_key(cell) for cell in header or ()]
    asked = [header_key(word) for word in columns]
    by_header = [keys.index(word) for words in WORDS for word in islice((w for w in words if w in keys), 1)]
    by_header = by_header or [keys.index(letter) for word in INITIALS if set(word) <= set(keys) for letter in word]
    if sorted(word for word in asked if word != "_") == sorted(ROLES):
        return [(keys if set(ROLES) <= set(keys) else asked).index(role) for role in ROLES]
    if not asked and (header is None or len(by_header) == 3):
        return by_header or [0, 1, 2]
    if len(set(asked)) == len(asked) == 3:
        if set(asked) <= set(keys):
            return [keys.index(word) for word in asked]
        if all(word.isdecimal() and int(word) > 0 for word in asked):
            return [int(word) - 1 for word in asked]
    found = f"its header is {excerpt(header, 120)}" if header else "it has no header"
    problem = (
        f"--columns {excerpt(','.join(columns))} does not pick three columns" if asked else "its columns are unclear"
    )
    raise DkplmError(
        f"{path}: {problem}, as {found}. Give --columns the names of the head, relation and tail columns, "
        "or their order, as in `--columns head,tail,relation`."
    )


def read_delimited(path: StrPath, facts: Facts, columns: Sequence[str]) -> None:
    named = [word for word in columns if word != "_" and not word.isdecimal()]
    table = read_table(path, chain(named, *WORDS), min_matches=2, spaces=True)
    header, top, before = table.header, list(islice(table.rows, 1)), len(facts)
    if header is None and top and any(set(word) <= set(map(header_key, top[0][1])) for word in INITIALS):
        header = top.pop()[1]
    places = choose_columns(path, header, columns)
    if header is None and top and len(top[0][1]) == 1 and not top[0][1][0].isdecimal():
        cause = f"found only {excerpt(top[0][1][0])}. If that is a title, remove it, or put a header row below it."
        raise RecordError(path, f"line {top[0][0]}", f"{cause} If it is a triple, put tabs between its three parts.")
    # Without a header or --columns, nothing says that a fourth column may be ignored.
    widest = len(header) if header else None if columns else 3
    with progress(f"Reading {path}", unit=" triples") as bar:

        def take(block: list[pa.ChunkedArray]) -> bool:
            picked = [block[place] for place in places]
            if fit := not any(map(has_empty, picked)):
                facts.add_columns(*picked)
                bar.update(len(picked[0]))
            return fit

        regular = top and max(places) < len(top[0][1]) <= (widest or len(top[0][1]))
        if not (regular and read_plain(path, top[0], table.separator, take)):
            triples = _checked(path, islice(chain(top, table.rows), len(facts) - before, None), places, widest)
            while batch := list(islice(triples, 1000)):
                facts.add(batch)
                bar.update(len(batch))
    if top and header is None and not columns:
        _check_guess(path, top[0], facts.triples()[before:])


def _checked(path: StrPath, rows: Iterator[TableRow], places: list[int], widest: int | None) -> Iterator[Triple]:
    pick, narrowest = itemgetter(*places), max(places) + 1
    for line, cells in rows:
        if len(cells) >= narrowest and (widest is None or len(cells) <= widest) and all(triple := pick(cells)):
            yield triple
        elif len(cells) == 1 and cells[0].isdecimal():
            cause = f"found only the number {excerpt(cells[0])}. OpenKE's layout needs entity2id.txt beside it."
            raise RecordError(path, f"line {line}", cause)
        elif widest and len(cells) > widest:
            cause = f"found {len(cells)} cells, not {widest}: {excerpt(cells)}. Mend the row, or pick with --columns."
            raise RecordError(path, f"line {line}", cause)
        else:
            cause = f"found {excerpt(cells)}, but a triple needs a head, a relation and a tail. Mend or remove the row."
            raise RecordError(path, f"line {line}", cause)


def _check_guess(path: StrPath, first: TableRow, triples: np.ndarray) -> None:
    """Looks for signs that a table with no known header was not plain rows of head, relation and tail."""
    heads, relations, tails = (np.bincount(column) for column in triples.T)
    distinct = [int(np.count_nonzero(uses)) for uses in (heads, relations, tails)]
    head, relation, tail = triples[0]
    if (
        len(triples) >= 5 * distinct[1]
        and relations[relation] == 1
        and not any(letter.isdigit() or letter in "/:" for letter in "".join(first[1]))
        and not any((triples[1:, ::2] == entity).any() for entity in (head, tail))
    ):
        raise RecordError(
            path,
            f"line {first[0]}",
            f"{excerpt(first[1])} looks like a header, as none of its words recurs. If it is, give --columns its names "
            "for the head, the relation and the tail. If it is a triple, give `--columns head,relation,tail`.",
        )
    if distinct[1] > max(100, 2 * min(distinct)):
        log.warning(
            "%s: column 2 has %s distinct values and column %d only %s. If those are the relations, use --columns.",
            *(path, f"{distinct[1]:,}", distinct.index(min(distinct)) + 1, f"{min(distinct):,}"),
        )


def read_parquet(path: StrPath, facts: Facts, columns: Sequence[str]) -> None:
    try:
        with open_bytes(path) as stream:
            file = pq.ParquetFile(stream, pre_buffer=False)
            header = file.schema_arrow.names
            # pandas names the columns of a table that had no header by their places.
            unnamed = header == ["0", "1", "2"]
            places = choose_columns(path, None if unnamed else header, columns)
            if max(places) >= len(header):
                raise DkplmError(f"{path}: has only the columns {excerpt(header, 120)}. Pick three with --columns.")
            names, done = [header[place] for place in places], 0
            with progress(f"Reading {path}", file.metadata.num_rows, " triples") as bar:
                for batch in file.iter_batches(PARQUET_BATCH, columns=names):
                    filled = _filled(path, {name: _ids(path, name, batch[name]) for name in names}, done)
                    if len(filled[0]):
                        facts.add_columns(*filled)
                    done += len(batch)
                    bar.update(len(batch))
    except pa.ArrowException as error:
        raise DkplmError(f"{path}: cannot be read as Parquet ({first_line(error)}). Check that it is whole.") from None


def _ids(path: StrPath, name: str, column: pa.Array) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        raise DkplmError(f"{path}: column {excerpt(name)} holds {column.type}. Store each id as text or a number.")
    return pa.chunked_array([pc.utf8_trim_whitespace(column.cast(pa.large_string())).fill_null("")])


def _filled(path: StrPath, columns: dict[str, pa.ChunkedArray], done: int) -> list[pa.ChunkedArray]:
    """The columns without the rows that are empty in all of them, as a spreadsheet's are."""
    is_filled = reduce(pc.or_, (pc.not_equal(ids, "") for ids in columns.values()))
    for name, ids in columns.items():
        if (row := pc.index(pc.and_(is_filled, pc.equal(ids, "")), True).as_py()) >= 0:
            cause = f"column {excerpt(name)} is empty. Fill it in, or remove the row."
            raise RecordError(path, f"row {done + 1 + row}", cause)
    return [ids.filter(is_filled) for ids in columns.values()]
