"""Tables with a triple on each row, and which of their columns hold the head, the relation and the tail."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from dkplm.core.errors import excerpt
from dkplm.core.progress import progress, tracked
from dkplm.data.blocks import IdColumns, read_blocks
from dkplm.data.cells import ERROR_TEXTS, items_in
from dkplm.data.columns import Cells, cell_at, names_among
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.records import header_key
from dkplm.data.rows import Table
from dkplm.data.tables import read_table
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers import kgtk
from dkplm.graph.readers.entity_columns import IdColumn, id_columns
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.headers import (
    INITIALS,
    KINDS,
    ROLES,
    TIERS,
    TRIPLE_WORDS,
    apoc_columns,
    columns_of,
    keys_of,
    plain_key,
)
from dkplm.graph.readers.id_tables import refuse_numbered_triples
from dkplm.graph.readers.marks import without_untrue
from dkplm.graph.readers.nodes import declared_ids, is_node_table, read_terms, without_nodes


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
    places = _choose_columns(table, columns)
    if table.header is None and len(table.first) == 1:
        only, remedy = table.first[0], "If it is a triple, put tabs between its three parts."
        cause = f"found only {excerpt(only)}. If that is a title, remove it, or put a header row below it. {remedy}"
        count = f"found only the number {excerpt(only)}. OpenKE's layout needs entity2id.txt beside it."
        raise table.error(table.top[0][0], count if only.isdecimal() else cause)
    if table.header is None and not columns:
        refuse_numbered_triples(table)
    table = without_untrue(table, facts, options, places[::2], places)
    if not table.top:
        return
    if options.bars == "auto":
        table.refuse_nested(places, "Pass `--bars lists` for lists of ids, or `--bars text` if each cell is one id.")
    before, known_ids = len(facts), (len(facts.entities), len(facts.relations))
    # Without a header or --columns, nothing says that a fourth column may be ignored.
    _add_triples(table, facts, options, places, len(table.header) if table.header else 2**31 if columns else 3)
    if error := next((one for one in sorted(ERROR_TEXTS) if one in facts.entities or one in facts.relations), None):
        raise table.fault(f"a cell holds a spreadsheet's error. Leave it out with --where 'COLUMN!={error}'.")
    # A first row with a relation that is known already is no header, and shows the columns' order.
    triples = facts.triples()[before:]
    if table.header is None and not _gives_order(columns) and not (triples[:1, 1] < known_ids[1]).any():
        _refuse_unknown_header(table, places, triples, facts.relations)
        if not columns:
            _refuse_other_order(table, triples, facts)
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
    elif apoc_columns(table.header, "_id"):
        rows = without_nodes(table, facts, options, places)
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
        triples = (one for triple in triples for one in product(*map(items_in, triple)))
    facts.add(triples)


def _with_ends(rows: Iterator[Cells], ends: list[IdColumn], facts: Facts, has_lists: bool) -> Iterator[Cells]:
    """The rows with the graph's ids for their heads and tails, which get the names that stand beside them."""
    named: set[str] = set()
    for number, cells in rows:
        for end in ends:
            if cell := cell_at(cells, end.at):
                found = [end.entity(one, cells, facts) for one in (items_in(cell) if has_lists else [cell])]
                cells[end.at] = entity = "|".join(found)
                if name := cell_at(cells, end.name_at):
                    end.refuse_namesake(entity, cells, end.name_at, facts, among="ends")
                    if entity not in named:
                        named.add(entity)
                        # An earlier row or file may have named it, or have left it with no name.
                        (facts.fallback_names if entity in facts.entities else facts.names).labels.add(entity, name)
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
    """Raises if a new id is spelled as a list, with bars or in brackets, and one of its parts occurs elsewhere."""
    for numbers, known in zip((facts.entities, facts.relations), known_ids, strict=True):
        marked = (one for one in islice(numbers, known, None) if "|" in one or "[" in one)
        lists = {one: parts for one in marked if (parts := items_in(one)) != [one]}
        uses = Counter(part for parts in lists.values() for part in set(parts))
        if cell := next((one for one, parts in lists.items() if any(p in numbers or uses[p] > 1 for p in parts)), None):
            readings = {"--bars lists": f"the ids {excerpt(lists[cell])}", "--bars text": f"the id {excerpt(cell)}"}
            raise AmbiguousFileError(path, f"the cell {excerpt(cell)} could be one id or a list of ids", readings)


def _gives_order(columns: Sequence[str]) -> bool:
    """Whether --columns lists the words head, relation and tail in the file's order, with `_` for other columns."""
    return sorted(header_key(word) for word in columns if word != "_") == sorted(ROLES)


def _choose_columns(table: Table, columns: Sequence[str]) -> list[int]:
    """The places of the head, the relation and the tail. `columns` is empty, an order, or three names or numbers."""
    if _gives_order(columns):
        order = [list(map(header_key, columns)).index(role) for role in ROLES]
        # The usual order is also how a user says that another file's first row is no header.
        if order == [0, 1, 2] or all(table.matching([role]) for role in ROLES):
            with suppress(AmbiguousFileError):
                return _by_role_names(table) or by_header(table) or order
        return order
    if columns:
        places = [table.resolve(word, "--columns") for word in columns]
        if len(set(places)) == len(places) == 3:
            return places
        problem = f"--columns {excerpt(','.join(columns))} does not pick three columns"
    elif table.header is None:
        return [0, 1, 2]
    elif places := by_header(table):
        return places
    else:
        problem = f"its header {excerpt(table.header, 120)} does not name a head, a relation and a tail"
    raise table.fault(
        f"{problem}. Give --columns the names or numbers of those three columns, or their order, as in "
        "`--columns head,tail,relation`. If a whole column holds the tails of one relation, use --relation-columns."
    )


def _by_role_names(table: Table) -> list[int]:
    """The columns headed head, relation and tail, or by their initials."""
    for names in (ROLES, *INITIALS):
        if all(named := [table.matching([name]) for name in names]):
            return [at[0] for at in named]
    return []


def by_header(table: Table) -> list[int]:
    """The three places, or none if the header does not name all three."""
    # A property may be called "type" or "start" too.
    if places := apoc_columns(table.header):
        return places
    found = [[at for words in TIERS[role] if (at := table.matching(words))] for role in ROLES]
    if not all(found):
        return _by_role_names(table)
    candidates = [tiers[0] for tiers in found]
    # A "relationship_id" that differs on every row may number the rows, and not name their relations.
    best = candidates[1][0]
    relations = table.cells(best)
    if table.key((table.header or [])[best]).endswith("id") and len(set(relations)) == len(relations) > 1:
        candidates[1] = [at for tier in found[1] for at in tier]
    places = [options[0] for options in candidates]
    for index, options in enumerate(candidates):
        if len(options) > 1:
            readings = [[*places[:index], at, *places[index + 1 :]] for at in options]
            choices = {f"--columns {table.name(one)}": _shown(table, one) for one in readings}
            raise AmbiguousFileError(table.path, f"{len(options)} columns could be the {ROLES[index]}", choices)
    return places


def _option(words: Sequence[str]) -> str:
    return f"--columns {shlex.quote(','.join(words))}"


def _shown(table: Table, places: Sequence[int]) -> str:
    return table.show(**dict(zip(ROLES, places, strict=True)))


def _in_order(table: Table, places: Sequence[int]) -> dict[str, str]:
    """The reading that takes every row as a triple, for an `AmbiguousFileError`."""
    roles = dict(zip(places, ROLES, strict=True))
    return {_option([roles.get(at, "_") for at in range(max(places) + 1)]): _shown(table, places)}


def _refuse_unknown_header(table: Table, places: Sequence[int], triples: np.ndarray, names: Iterable[str]) -> None:
    """Raises if the first of a table's [N, 3] triples could be a header, since none of its words comes again."""
    uses = np.bincount(triples[:, 1])
    if uses[triples[0, 1]] > 1 or np.isin(triples[1:, ::2], triples[0, ::2]).any():
        return
    relations = np.count_nonzero(uses)
    # In a small file, a relation that is used once is no surprise, unless the format is one that usually has a header.
    is_odd_one = table.stands_out(places[1]) and (relations == 2 or table.format not in ("tsv", "spaces"))
    has_known_word = any(plain_key(table.first[at]) in TRIPLE_WORDS for at in places)
    has_id = any(":" in table.first[at] or "/" in table.first[at] or table.is_numbered_alike(at) for at in places)
    # Nor is a long name that starts as another relation's does, such as "__film__film__genre", a column's.
    first = table.first[places[1]]
    has_id |= len(first) > 16 and any(one != first and one[:6] == first[:6] for one in names)
    if len(triples) > 1 and (has_known_word or is_odd_one or len(triples) >= 5 * relations) and not has_id:
        as_header = {_option([table.first[at] for at in places]): _shown(table.with_header(), places)}
        question = f"{table.place(table.top[0][0]).where} could be a header or a triple, as none of its words recurs"
        raise AmbiguousFileError(table.path, question, as_header | _in_order(table, places))


def _refuse_other_order(table: Table, triples: np.ndarray, facts: Facts) -> None:
    """Raises if the first or the last column of a table with no header looks more like relations than the middle."""
    is_used = [np.bincount(column, minlength=len(facts.entities)) > 0 for column in triples.T[::2]]
    used_relations = np.flatnonzero(np.bincount(triples[:, 1]))
    names, middle = list(facts.relations), len(used_relations)
    as_entities = [number for at in used_relations if (number := facts.entities.get(names[at])) is not None]
    for column, own, other in [(2, is_used[1], is_used[0]), (0, is_used[0], is_used[1])]:
        distinct = int(np.count_nonzero(own))
        is_apart = not (own & other).any() and not own[as_entities].any()
        holds_entities = 3 * np.count_nonzero(other[as_entities]) >= middle
        is_far_wider = column == 2 and middle >= max(5, 3 * distinct)
        # Relations that are numbered as the entities are do not stand apart from them.
        is_vast = middle > max(100, 2 * distinct) and (is_apart or "".join(table.first).isdecimal())
        if is_vast or (is_apart and distinct < middle and (holds_entities or is_far_wider)):
            question = f"it has no header, and column {column + 1} looks more like the relations than column 2 does"
            other_order = [0, 2, 1] if column == 2 else [1, 0, 2]
            raise AmbiguousFileError(table.path, question, _in_order(table, other_order) | _in_order(table, [0, 1, 2]))
