"""Triples in delimited text, Parquet and Excel workbooks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import islice, product
from operator import itemgetter
from pathlib import Path
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.progress import progress
from dkplm.data.delimited import TableRow
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.tables import Table, TableFormat, read_table
from dkplm.data.typed_tables import open_parquet, parquet_columns
from dkplm.graph.readers import kgtk
from dkplm.graph.readers.bulk import has_empty, read_plain
from dkplm.graph.readers.facts import Facts, Triple
from dkplm.graph.readers.headers import INITIALS, KINDS, ROLES, TRIPLE_WORDS, columns_of, kind_of, plain_key, split_list
from dkplm.graph.readers.openke import refuse_numbered_triples
from dkplm.graph.readers.options import ReadOptions
from dkplm.graph.readers.terms import column_names, read_terms
from dkplm.graph.readers.triple_columns import (
    by_header,
    choose_columns,
    gives_order,
    refuse_other_order,
    refuse_unknown_header,
)

PARQUET_BATCH = 2_000_000


def read_triple_table(path: Path, facts: Facts, options: ReadOptions) -> None:
    table, columns = _open(path, options), options.columns
    if not table.sample:
        return
    if options.relation_columns or (columns_of(table.header, "parent") and len(columns) != 3 and not by_header(table)):
        read_terms(table, facts, options)
        return
    places = choose_columns(table, columns)
    if table.header is None and len(table.first) == 1:
        cause = f"found only {excerpt(table.first[0])}. If that is a title, remove it, or put a header row below it."
        if str(table.first[0]).isdecimal():
            cause = f"found only the number {excerpt(table.first[0])}. OpenKE's layout needs entity2id.txt beside it."
            raise table.error(table.sample[0][0], cause)
        raise table.error(table.sample[0][0], f"{cause} If it is a triple, put tabs between its three parts.")
    if table.header is None and not columns:
        refuse_numbered_triples(table)
    before, known_ids = len(facts), (len(facts.entities), len(facts.relations))
    # Without a header or --columns, nothing says that a fourth column may be ignored.
    _add_triples(table, facts, options, places, len(table.header) if table.header else None if columns else 3)
    if table.header is None and not gives_order(columns):
        refuse_unknown_header(table, places, facts.triples()[before:])
        if not columns:
            refuse_other_order(table, facts.triples()[before:], facts.entities, facts.relations)
    if options.bars == "auto":
        _refuse_lists(path, facts, known_ids)
    table.report("KGTK's literals are not entities" * kgtk.is_kgtk(table), **dict(zip(ROLES, places, strict=True)))


def _open(path: Path, options: ReadOptions) -> Table:
    """The table, with a header if two cells are known or asked for, or if the cells are the roles' initials."""
    asked = [word for word in (*options.columns, *column_names(options.relation_columns)) if word != "_"]
    words = {*TRIPLE_WORDS, *(plain_key(word) for word in asked if not word.isdecimal())}

    def key(cell: str) -> str:
        return plain if (plain := plain_key(cell)) in words else kind_of(cell).replace(" ", "")

    def opened(known: set[str], min_matches: int) -> Table:
        format = cast(TableFormat, options.format)
        return read_table(path, known, format=format, min_matches=min_matches, spaces=True, key=key)

    table = opened(words, 2)
    if table.header is None:
        top = {key(cell) for _, cells in table.sample[:5] for cell in cells}
        if letters := next((set(letters) for letters in INITIALS if set(letters) <= top), None):
            lettered = opened(letters, 3)
            table = lettered if lettered.header else table
        elif options.relation_columns or "parent" in top:
            terms = opened(words | set(KINDS), 1 if options.relation_columns and len(words) > len(TRIPLE_WORDS) else 2)
            # In rows such as (page, parent, title), the words are ids.
            kinds = set(map(kind_of, terms.header or ()))
            table = terms if options.relation_columns or ("parent" in kinds and kinds & {"id", "other id"}) else table
    return replace(table, key=plain_key)


def _add_triples(table: Table, facts: Facts, options: ReadOptions, places: list[int], widest: int | None) -> None:
    before, is_kgtk, has_lists = len(facts), kgtk.is_kgtk(table), options.bars == "lists"
    with progress(f"Reading {table.path}", unit=" triples") as bar:

        def take(block: list[pa.ChunkedArray]) -> bool:
            picked = [block[place] for place in places]
            if fit := not any(map(has_empty, picked)):
                facts.add_columns(*picked)
                bar.update(len(picked[0]))
            return fit

        if table.format == "parquet" and not has_lists:
            for columns in _parquet_columns(table, places):
                facts.add_columns(*columns)
                bar.update(len(columns[0]))
            return
        is_plain = table.separator and not (is_kgtk or has_lists)
        is_regular = max(places) < len(table.first) <= (widest or len(table.first))
        if is_plain and is_regular and read_plain(table.path, table.sample[0], table.separator, take):
            return
        rows = kgtk.raw_rows(table) if is_kgtk else islice(table.rows, len(facts) - before, None)
        triples = _checked(table, rows, places, widest)
        if is_kgtk:
            triples = kgtk.without_literals(triples, facts, options.language)
        if has_lists:
            triples = (cast(Triple, one) for triple in triples for one in product(*map(split_list, triple)))
        while batch := list(islice(triples, 1000)):
            facts.add(batch)
            bar.update(len(batch))


def _checked(table: Table, rows: Iterator[TableRow], places: list[int], widest: int | None) -> Iterator[Triple]:
    pick, narrowest = itemgetter(*places), max(places) + 1
    for number, cells in rows:
        if len(cells) >= narrowest and (widest is None or len(cells) <= widest) and all(triple := pick(cells)):
            yield triple
        elif widest and len(cells) > widest:
            remedy = "Quote any cell that holds the separator" + ("" if table.header else ", or pick with --columns")
            raise table.error(number, f"found {len(cells)} cells, not {widest}: {excerpt(cells)}. {remedy}.")
        else:
            cause = f"found {excerpt(cells)}, but a triple needs a head, a relation and a tail."
            if table.width == 2:
                raise table.error(number, f"{cause} For pairs, name their relation with `--relation-columns 2=NAME`.")
            raise table.error(number, f"{cause} Fill in the empty cell, or remove the row.")


def _refuse_lists(path: Path, facts: Facts, known_ids: tuple[int, int]) -> None:
    """Raises if a new id holds a bar, and one of its parts occurs elsewhere too, so that it could be a list."""
    for numbers, known in zip((facts.entities, facts.relations), known_ids, strict=True):
        barred = [one for one in islice(numbers, known, None) if "|" in one]
        uses = Counter(part for one in barred for part in set(split_list(one)))
        if found := next((one for one in barred if any(p in numbers or uses[p] > 1 for p in split_list(one))), None):
            readings = {
                "--bars lists": f"the ids {excerpt(split_list(found))}",
                "--bars text": f"the id {excerpt(found)}",
            }
            raise AmbiguousFileError(path, f"the cell {excerpt(found)} could be one id or a list of ids", readings)


def _parquet_columns(table: Table, places: list[int]) -> Iterator[list[pa.ChunkedArray]]:
    """Blocks of the three columns as text, without the rows that are empty in all three."""
    every = parquet_columns(table.path)
    if max(places) >= len(every) or (table.header is None and len(every) > 3 and places == [0, 1, 2]):
        raise DkplmError(f"{table.path}: has the columns {excerpt(every, 120)}. Pick three with --columns.")
    names, done = [every[place] for place in places], 0
    with open_parquet(table.path) as file:
        for batch in file.iter_batches(PARQUET_BATCH, columns=names):
            columns = {name: _ids(table, name, batch[name]) for name in names}
            is_filled = reduce(pc.or_, (pc.not_equal(ids, "") for ids in columns.values()))
            for name, ids in columns.items():
                if (row := pc.index(pc.and_(is_filled, pc.equal(ids, "")), True).as_py()) >= 0:
                    raise table.error(
                        done + 1 + row, f"column {excerpt(name)} is empty. Fill it in, or remove the row."
                    )
            if pc.any(is_filled).as_py():
                yield [ids.filter(is_filled) for ids in columns.values()]
            done += len(batch)


def _ids(table: Table, name: str, column: pa.Array) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        raise DkplmError(f"{table.path}: column {excerpt(name)} holds {column.type}. Store ids as text or numbers.")
    return pa.chunked_array([pc.utf8_trim_whitespace(column.cast(pa.large_string())).fill_null("")])
