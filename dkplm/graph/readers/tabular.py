"""Tables with a triple on each row."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from operator import itemgetter
from pathlib import Path
from typing import Any

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.progress import progress, tracked
from dkplm.data.blocks import IdColumns, read_blocks
from dkplm.data.cells import ERROR_TEXTS
from dkplm.data.columns import Cells, names_among
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.rows import Table
from dkplm.data.tables import read_table
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers import kgtk, neo4j
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.headers import INITIALS, KINDS, ROLES, TRIPLE_WORDS, columns_of, keys_of, plain_key, split_list
from dkplm.graph.readers.id_columns import IdColumn, id_columns
from dkplm.graph.readers.marks import without_error_rows, without_untrue
from dkplm.graph.readers.openke import refuse_numbered_triples
from dkplm.graph.readers.terms import declared_ids, is_node_table, read_terms
from dkplm.graph.readers.triple_columns import by_header, choose_columns, refuse_other_readings


def read_triple_table(path: Path, facts: Facts, options: ReadOptions) -> None:
    table, columns = _open(path, options), options.columns
    facts.skipped.update(table.left_out)
    if not table.top:
        return
    if options.relation_columns or (columns_of(table.header, "parent") and len(columns) != 3 and not by_header(table)):
        read_terms(table, facts, options)
        return
    if is_node_table(header := table.header or []) and (declared_ids(header) or not (columns or by_header(table))):
        read_terms(table, facts, replace(options, columns=()))
        return
    places = choose_columns(table, columns)
    if table.header is None and len(table.first) == 1:
        only, remedy = table.first[0], "If it is a triple, put tabs between its three parts."
        cause = f"found only {excerpt(only)}. If that is a title, remove it, or put a header row below it. {remedy}"
        count = f"found only the number {excerpt(only)}. OpenKE's layout needs entity2id.txt beside it."
        raise table.error(table.top[0][0], count if only.isdecimal() else cause)
    if table.header is None and not columns:
        refuse_numbered_triples(table)
    table = without_error_rows(without_untrue(table, facts, options, places[::2]), facts, places)
    if not table.top:
        return
    before, known_ids = len(facts), (len(facts.entities), len(facts.relations))
    # Without a header or --columns, nothing says that a fourth column may be ignored.
    _add_triples(table, facts, options, places, len(table.header) if table.header else 2**31 if columns else 3)
    if error := next((one for one in sorted(ERROR_TEXTS) if one in facts.entities or one in facts.relations), None):
        raise DkplmError(f"{path}: a cell holds a spreadsheet's error. Leave it out with --where 'COLUMN!={error}'.")
    # A first row with a relation that is known already is no header, and shows the columns' order.
    if not (facts.triples()[before : before + 1, 1] < known_ids[1]).any():
        refuse_other_readings(table, columns, places, facts, before)
    if options.bars == "auto":
        _refuse_lists(path, facts, known_ids)
    names = [end.name_at for end in id_columns(table, places[::2], places) if end.name_at is not None]
    note = "KGTK's literals are not entities" * kgtk.is_kgtk(table)
    table.report(note, **dict(zip(ROLES, places, strict=True)), names=names)


def _open(path: Path, options: ReadOptions) -> Table:
    named = names_among([*options.columns, *(word.partition("=")[0] for word in options.relation_columns)])
    words = {*TRIPLE_WORDS, *(plain_key(word) for word in named if word != "_")}

    def known(cells: list[str]) -> int:
        """A header has two cells that are known or asked for, the roles' initials, or the columns of `read_terms`."""
        keys = keys_of(cells, words)
        if len(keys & words) > 1 or any(set(letters) <= keys for letters in INITIALS):
            return len(keys & {*words, *"".join(INITIALS)})
        count = len(keys & {*words, *KINDS})
        if options.relation_columns:
            return count if count > 1 or len(words) > len(TRIPLE_WORDS) else 0
        # In rows such as (page, parent, title), the words are ids.
        has_parents = "parent" in keys and keys & {"id", "other id"}
        return max(count, 1) if has_parents or is_node_table(cells) else 0

    return replace(read_table(path, known, format=options.format, spaces=True, select=options), key=plain_key)


def _add_triples(table: Table, facts: Facts, options: ReadOptions, places: list[int], widest: int) -> None:
    doing = f"Reading {table.path}"
    ends = id_columns(table, places[::2], places)
    if kgtk.is_kgtk(table):
        rows = kgtk.with_quote_marks(table).rows()
    elif neo4j.has_nodes(table):
        rows = neo4j.without_nodes(table, facts, options, places)
    elif options.bars == "lists" or not all(end.is_plain for end in ends):
        rows = _with_ends(table.rows(), ends, facts, options.bars == "lists")
    else:
        with progress(doing, unit=" triples") as bar:

            def take(block: IdColumns) -> bool:
                facts.add_columns(*block)
                bar.update(len(block[0]))
                return True

            rows = read_blocks(table, places, widest, take)
    triples = _checked(table, tracked(rows, doing, "triples"), places, widest)
    if kgtk.is_kgtk(table):
        triples = kgtk.without_literals(triples, facts, options.language)
    if options.bars == "lists":
        triples = (one for triple in triples for one in product(*map(split_list, triple)))
    facts.add(triples)


def _with_ends(rows: Iterator[Cells], ends: list[IdColumn], facts: Facts, has_lists: bool) -> Iterator[Cells]:
    """The rows with the graph's ids for their heads and tails, which get the names that stand beside them."""
    for number, cells in rows:
        for end in ends:
            if cell := "".join(cells[end.at : end.at + 1]):
                found = [end.entity(one, cells, facts) for one in split_list(cell, "|" * has_lists)]
                cells[end.at] = entity = "|".join(found)
                if end.name_at is not None and end.name_at < len(cells):
                    end.refuse_namesake(entity, cells, end.name_at, facts, among="ends")
                    if entity not in facts.entities:
                        facts.names.labels.add(entity, cells[end.name_at])
        yield number, cells


def _checked(table: Table, rows: Iterator[Cells], places: list[int], widest: int) -> Iterator[Any]:
    pick, narrowest = itemgetter(*places), max(places) + 1
    for number, cells in rows:
        if narrowest <= len(cells) <= widest and all(triple := pick(cells)):
            yield triple
        elif len(cells) > widest:
            raise table.error(number, table.too_wide(cells, widest) + " Or pick with --columns." * (not table.header))
        else:
            pairs = "For pairs, name their relation with `--relation-columns 2=NAME`."
            remedy = pairs if table.width == 2 else "Fill in the empty cell, or remove the row."
            cause = f"found {excerpt(cells)}, but a triple needs a head, a relation and a tail."
            raise table.error(number, f"{cause} {remedy}")


def _refuse_lists(path: Path, facts: Facts, known_ids: tuple[int, int]) -> None:
    """Raises if a new id holds a bar, and one of its parts occurs elsewhere too, so that it could be a list."""
    for numbers, known in zip((facts.entities, facts.relations), known_ids, strict=True):
        barred = [one for one in islice(numbers, known, None) if "|" in one]
        uses = Counter(part for one in barred for part in set(split_list(one)))
        if cell := next((one for one in barred if any(p in numbers or uses[p] > 1 for p in split_list(one))), None):
            readings = {
                "--bars lists": f"the ids {excerpt(split_list(cell))}",
                "--bars text": f"the id {excerpt(cell)}",
            }
            raise AmbiguousFileError(path, f"the cell {excerpt(cell)} could be one id or a list of ids", readings)
