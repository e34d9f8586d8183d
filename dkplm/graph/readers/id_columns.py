"""Columns of ids that a table says more about: the type within which an id is unique, and its name."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.cells import ERROR_TEXTS
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.rows import Table
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.headers import TRIPLE_WORDS, neo4j_parts, plain_key

_TYPE_WORDS = ("type", "kind", "category", "class", "namespace")
_GLOBAL_ID = re.compile(r"Q\d+|.*[:/].*")
"""Such an id names one thing, whatever types it is given."""
_SAME_KIND = "parent|child|broader|hypernym|manager|supervisor|friend|spouse|father|mother"


class SharedIdError(DkplmError):
    """Two things have one id, so the files must be read again with each id's type before it."""


@dataclass(frozen=True, kw_only=True)
class IdColumn:
    table: Table
    at: int
    space: str = ""
    """As Neo4j declares it, in `:ID(Ship)`."""
    stem: str = ""
    """What the header suggests, as `ship_id` does. It is taken for the type of numbers only."""
    type_at: int | None = None
    name_at: int | None = None

    @property
    def is_plain(self) -> bool:
        return not (self.space or self.stem) and self.type_at is self.name_at is None

    def type_of(self, identifier: str, cells: list[str]) -> str:
        if self.space or self.type_at is None:
            return self.space or self.stem * identifier.isdecimal()
        return "" if _GLOBAL_ID.fullmatch(identifier) else "".join(cells[self.type_at : self.type_at + 1])

    def entity(self, identifier: str, cells: list[str], facts: Facts) -> str:
        """The graph's id for one that is in this column of a row."""
        if facts.ids == "shared" or identifier in ERROR_TEXTS or not (kind := self.type_of(identifier, cells)):
            return identifier
        kind = facts.types.setdefault(kind.casefold(), kind)
        first = facts.first_types.setdefault(identifier, kind)
        if facts.ids == "typed":
            if (typed := f"{kind}:{identifier}") not in facts.entities and not identifier.isdecimal():
                facts.fallback_names.labels.add(typed, identifier)
            return typed
        if first == kind:
            return identifier
        question = f"the id {excerpt(identifier)} is of the types {excerpt(first)} and {excerpt(kind)}"
        if self.space or (self.type_at is not None and identifier.isdecimal()):
            raise SharedIdError(f"{self.table.path}: {question}")
        # A name may be one thing in two roles, and an `author_id` may be an `editor_id` too.
        first = next(filter(None, self.table.cells(self.at)), identifier)
        typed, plain = excerpt(f"TYPE:{first}"), excerpt(first)
        readings = {"--ids typed": f"having the id {typed}", "--ids shared": f"having the id {plain}"}
        raise AmbiguousFileError(self.table.path, f"{question}, so it could be two things or one", readings)

    def refuse_namesake(self, entity: str, cells: list[str], name_at: int | None, facts: Facts, among: str) -> None:
        """Raises if another file, column or type gives this number another name, as when each counts from 1."""
        if len(entity) > 5 or not entity.isdecimal() or facts.ids == "shared" or not self.table.header:
            return
        if name_at is not None and (name := "".join(cells[name_at : name_at + 1])):
            place = (self.table.path, self.at, self.type_of(entity, cells).casefold())
            first_place, first = facts.first_names.setdefault((among, entity), (place, name))
            if first_place != place and first.casefold() != name.casefold():
                raise DkplmError(
                    f"{self.table.path}: the id {entity} names both {excerpt(first)} and {excerpt(name)}. If those are "
                    "one thing, pass `--ids shared`. If not, give the triples columns head_type and tail_type."
                )

    def known_entity(self, cells: list[str], facts: Facts) -> str:
        """The id that a row of names is about, or "" if the triples give its id to a thing of another type."""
        if not (kind := self.type_of(identifier := cells[self.at], cells).casefold()):
            return identifier
        if facts.ids == "typed":
            return f"{facts.types.get(kind)}:{identifier}"
        return identifier if facts.first_types.get(identifier, kind).casefold() == kind else ""

    def within(self, facts: Facts) -> "IdColumn":
        """For a table of names, whose types count only if they are those of the triples."""
        kinds = {self.stem} if self.type_at is None else set(map(str.casefold, self.table.cells(self.type_at)))
        is_alike = facts.types and (self.space or not kinds.isdisjoint(facts.types))
        return self if is_alike else IdColumn(table=self.table, at=self.at)


def id_column_at(table: Table, at: int, taken: Collection[int] = ()) -> IdColumn:
    """Beside `x_id`, the column `x_type` holds its types and `x_name` its names."""
    if not table.header:
        return IdColumn(table=table, at=at)
    keys, (_, declared, space) = list(map(plain_key, table.header)), neo4j_parts(table.header[at])
    stem, number = re.sub("(id|index|idx)$", "", keys[at]), re.fullmatch(r"id(\d)", keys[at])

    def beside(*words: str) -> int | None:
        found = (place for word in words for place, key in enumerate(keys) if key == word)
        return next((place for place in found if place != at and place not in taken), None)

    name_at = beside(f"{stem}name", f"{stem}label", stem) if stem else None
    # Names seldom repeat, so a column that does holds classes. So may a label, beside ids that are names themselves.
    if name_at is not None and keys[name_at] != f"{stem}name":
        ids, names = set(table.cells(at)), set(table.cells(name_at))
        is_code = stem != keys[at] or all(re.search(r"[\d:]", one) for one in ids)
        name_at = name_at if is_code and 4 * len(names) > 3 * len(ids) else None
    is_telling = stem != keys[at] and stem not in (*TRIPLE_WORDS, "x", "y") and not declared
    return IdColumn(
        table=table,
        at=at,
        space=space,
        stem=re.sub(r"\d+$", "", stem) * is_telling,
        type_at=None if declared else beside(*(word + number[1] if number else stem + word for word in _TYPE_WORDS)),
        name_at=name_at,
    )


def id_columns(table: Table, places: Sequence[int], taken: Collection[int]) -> list[IdColumn]:
    """The columns of a head and its tails. Their headers suggest types only where they differ."""
    head, *tails = (id_column_at(table, at, taken) for at in places)
    is_apart = [
        head.stem and tail.stem and not (head.stem[:-1] == tail.stem[:-1] or re.search(_SAME_KIND, tail.stem))
        for tail in tails
    ]
    head = replace(head, stem=head.stem * any(is_apart))
    return [
        head,
        *(replace(tail, stem=tail.stem if apart else head.stem) for tail, apart in zip(tails, is_apart, strict=True)),
    ]
