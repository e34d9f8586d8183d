"""Settles which columns of a table hold the head, the relation and the tail."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.records import header_key
from dkplm.data.rows import Table
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.headers import INITIALS, ROLES, TIERS, TRIPLE_WORDS, apoc_columns, plain_key


def _gives_order(columns: Sequence[str]) -> bool:
    """Whether --columns lists the words head, relation and tail in the file's order, with `_` for other columns."""
    return sorted(header_key(word) for word in columns if word != "_") == sorted(ROLES)


def choose_columns(table: Table, columns: Sequence[str]) -> list[int]:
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
    raise DkplmError(
        f"{table.path}: {problem}. Give --columns the names or numbers of those three columns, or their order, as in "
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


def refuse_other_readings(table: Table, columns: Sequence[str], places: list[int], facts: Facts, first: int) -> None:
    """Raises if the triples from `first` on, which a table gave, show that it could be meant in another way."""
    if table.header is None and not _gives_order(columns):
        _refuse_unknown_header(table, places, facts.triples()[first:], facts.relations)
        if not columns:
            _refuse_other_order(table, facts.triples()[first:], facts.entities, facts.relations)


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


def _refuse_other_order(table: Table, triples: np.ndarray, entities: dict[str, int], relations: dict[str, int]) -> None:
    """Raises if the first or the last column of a table with no header looks more like relations than the middle."""
    is_used = [np.bincount(column, minlength=len(entities)) > 0 for column in triples.T[::2]]
    used_relations = np.flatnonzero(np.bincount(triples[:, 1]))
    names, middle = list(relations), len(used_relations)
    as_entities = [number for at in used_relations if (number := entities.get(names[at])) is not None]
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
