"""The columns that a table has about an entity: its id, which may be unique only in its type, its names and values."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.cells import ERROR_TEXTS, cell_text, is_number, items_in, split_list, structured
from dkplm.data.columns import Roles, cell_at
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.rows import Table
from dkplm.graph.readers.facts import Facts, NamePairs
from dkplm.graph.readers.headers import TRIPLE_WORDS, columns_of, kind_of, neo4j_parts, plain_key
from dkplm.graph.readers.spelling import date_text, number_text

_TYPE_WORDS = ("type", "kind", "category", "class", "namespace")
_GLOBAL_ID = re.compile(r"Q\d+|.*[:/].*")
"""Such an id names one thing, whatever types it is given."""
_SAME_KIND = "parent|child|broader|hypernym|manager|supervisor|friend|spouse|father|mother"

LABEL_KINDS = ("name", "label", "other name", "title")
"""Best first. Beside a name, a column called "label" holds a class, as it does in a property graph."""
TITLE_KINDS = ("title", "name", "label", "other name")

CLASS = "type"
"""The attribute that holds what Neo4j calls a node's labels."""
_NOT_VALUES = re.compile(
    r"id|other id|alias|parent|description|lang(uage)?code|lang|(is)?(obsolete|deprecated)|ignore|index|(unnamed:?\d*)?"
    r"|.*(xrefs?|embedding|vector)|providedby|negated|qualifier"
)
GAPS = {"", "\\N", "N/A", "n/a", "NULL", "null", "None", "NaN", *ERROR_TEXTS}
"""What databases, data frames and spreadsheets write for nothing."""
_MISSING = {*GAPS, "NA", "nan", "NaT", "-"}
"""These are no values either, but could be ids, as a country's or a language's code."""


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
        return "" if _GLOBAL_ID.fullmatch(identifier) else cell_at(cells, self.type_at)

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
        if name := cell_at(cells, name_at):
            place = (self.table.path, self.at, self.type_of(entity, cells).casefold())
            first_place, first = facts.first_names.setdefault((among, entity), (place, name))
            if first_place != place and first.casefold() != name.casefold():
                raise self.table.fault(
                    f"the id {entity} names both {excerpt(first)} and {excerpt(name)}. If those are one thing, "
                    "pass `--ids shared`. If not, give the triples columns head_type and tail_type."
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
    type_at = None if declared else beside(*(word + number[1] if number else stem + word for word in _TYPE_WORDS))
    stem = re.sub(r"\d+$", "", stem) if is_telling else ""
    return IdColumn(table=table, at=at, space=space, stem=stem, type_at=type_at, name_at=name_at)


def id_columns(table: Table, places: Sequence[int], taken: Collection[int]) -> list[IdColumn]:
    """The columns of a head and its tails. Their headers suggest types only where they differ."""
    head, *tails = (id_column_at(table, at, taken) for at in places)
    others = [one for one in tails if head.stem and one.stem and one.stem[:-1] != head.stem[:-1]]
    apart = {one.at for one in others if not re.search(_SAME_KIND, one.stem)}
    return [one if one.at in apart else replace(one, stem=head.stem if apart else "") for one in (head, *tails)]


@dataclass(frozen=True, kw_only=True)
class NameColumns:
    id: int
    label: int | None
    aliases: Sequence[int] = ()
    split: Callable[[str], list[str]] = split_list
    """Gives the aliases in one cell."""
    open_from: int | None = None
    """Every cell from this column on holds aliases too."""
    spare: Sequence[int] = ()
    """Where a row with no label may have one, as a film has a `title` among people who have a `name`."""

    def add(self, identifier: str, cells: list[str], labels: NamePairs, aliases: NamePairs) -> bool:
        """Adds a row's names, and says whether it had any. If its label is empty, its first alias is the label."""
        label = cell_at(cells, self.label) or next(filter(None, (cell_at(cells, at) for at in self.spare)), "")
        if is_named := bool(label):
            labels.add(identifier, label)
        listed = [cell_at(cells, at) for at in self.aliases] if self.aliases else []
        if self.open_from is not None:
            listed += cells[self.open_from :]
        for cell in listed:
            for name in self.split(cell):
                (aliases if is_named else labels).add(identifier, name)
                is_named = True
        return is_named

    def roles(self, width: int) -> dict[str, Roles]:
        further = range(self.open_from or width, width)
        return {"id": self.id, "label": self.label, "aliases": [*self.aliases, *further]}


def name_columns(
    table: Table,
    id_column: int,
    asked: Sequence[str] = (),
    option: str = "--columns",
    *,
    kinds: Sequence[str] = LABEL_KINDS,
    required: bool = False,
    taken: Collection[int] = (),
) -> NameColumns:
    """The columns that name the ids, among those not `taken`. There may be none.

    `asked` is the user's choice of the label's column and any aliases', which follow the id's in `option`. Otherwise
    the label has the best of `kinds` or, if one is `required`, is in the only column left, whatever that is called.
    """
    chosen = [table.resolve(word, option) for word in asked]
    if not table.header and not chosen:
        return _without_header(table, id_column, option) if required else NameColumns(id=id_column, label=None)
    aliases = chosen[1:] or [at for at in columns_of(table.header, "alias") if at not in (id_column, *chosen, *taken)]
    others = [at for at in range(table.width) if at not in (id_column, *aliases, *taken)]
    candidates = (
        chosen[:1]
        or _named_candidates(table, id_column, kinds, others)
        or [at for at in others if required and not all(map(is_number, table.cells(at)))]
    )
    if not candidates and not aliases:
        if required and not others:
            raise table.fault(f"has ids and no names in {excerpt(table.header)}. Add a column of names.")
        return NameColumns(id=id_column, label=None)
    if not candidates and not columns_of([(table.header or [])[id_column]], "id", "other id"):
        candidates = [id_column]
    label = table.only("label", candidates, option, lambda at: [id_column, at]) if candidates else None
    table.refuse_nested(candidates, "Store one name a row there.")
    # Aliases may run on past the header's end, unless that shows a cell with an unquoted separator in it.
    runs_on = len(chosen) < 2 and table.header is not None and table.width - 1 in (label, *aliases)
    open_from = table.width if runs_on and (table.format == "tsv" or table.width - 1 in aliases) else None
    split = partial(items_in, marks="|;") if table.header else split_list
    spare = [] if chosen else [at for at in columns_of(table.header, "title") if at in others]
    return NameColumns(id=id_column, label=label, aliases=aliases, split=split, open_from=open_from, spare=spare)


def _named_candidates(table: Table, id_column: int, kinds: Sequence[str], others: list[int]) -> list[int]:
    header = table.header or []
    if kind_of(header[id_column]) in kinds[:1]:
        return [id_column]
    # `DiseaseName` names the ids under `DiseaseID`, and no others.
    name_of = {at: plain_key(header[at]).removesuffix("id") + "name" for at in columns_of(header, "id", "other id")}
    paired = [at for at in others if plain_key(header[at]) == name_of.get(id_column)]
    if paired and kinds != TITLE_KINDS:
        return paired
    others = [at for at in others if at in paired or plain_key(header[at]) not in {*name_of.values()} - {"name"}]
    found = next((found for kind in kinds if (found := [at for at in columns_of(header, kind) if at in others])), [])
    return found or ([id_column] if kind_of(header[id_column]) in kinds else [])


def _without_header(table: Table, id_column: int, option: str) -> NameColumns:
    """Rows of id, label and aliases, or of name and id."""
    if id_column:
        return NameColumns(id=id_column, label=0)
    if all(len(cells) > 2 for cells in table.sample):
        ids, second, third = (len(set(table.cells(at))) for at in range(3))
        # Names seldom repeat, so a column that does holds a class or a language.
        if ids >= 2 * min(second, third) and second != third:
            repeating, label = (1, 2) if second < third else (2, 1)
            readings = {
                f"{option} 1,{label + 1}": table.show(id=0, label=label),
                f"{option} 1,2,3": table.show(id=0, label=1, alias=2),
            }
            question = f"it has no header, and column {repeating + 1} repeats too much for names"
            raise AmbiguousFileError(table.path, question, readings)
    return NameColumns(id=0, label=1, open_from=2)


def holds_values(name: str) -> bool:
    """Names, prose and other databases' ids are no values."""
    # A word such as "hybrid" only looks like the header of ids.
    kind = plain_key(name) if re.fullmatch("[A-Za-z][a-z]{2,}id", name) else kind_of(name)
    return not (_NOT_VALUES.fullmatch(kind) or re.search(r"[a-z]I[dD]s$|[\s_](?i:ids)$", name))


class ValueColumns:
    def __init__(self, table: Table, id_at: int, taken: Collection[int | None], bars: str) -> None:
        self.columns: dict[int, tuple[str, str]] = {}
        """Each one's attribute, and the marks that separate the items of a cell."""
        ids = table.cells(id_at)
        for at, name in enumerate(table.header or ()):
            if at == id_at or at in taken or not holds_values(name):
                continue
            # Where an id has several rows, a column that differs among them is about the rows, and not the entity.
            filled = {(one, cell) for one, cell in zip(ids, table.cells(at), strict=True) if one and cell}
            if len(filled) > len(dict(filled)):
                continue
            attribute, field, _ = neo4j_parts(name)
            if name.lower() in ("_labels", "~label") or field == "LABEL":
                self.columns[at] = CLASS, ":;"
            else:
                marks = ";" if "[]" in name else "" if bars == "text" else "|"
                self.columns[at] = attribute or name, marks

    def add(self, entity: str, cells: list[str], facts: Facts) -> bool:
        """Adds a row's values, and says whether it had any."""
        filled = [(cells[at], *column) for at, column in self.columns.items() if at < len(cells) and cells[at]]
        for cell, attribute, marks in filled:
            add_values(facts, entity, attribute, structured(cell) if cell[0] in "[{" else split_list(cell, marks))
        return bool(filled)


def add_values(facts: Facts, entity: str, attribute: str, items: Any) -> None:
    """Adds a property, which is one value or a list of them."""
    for item in items if isinstance(items, list) else [items]:
        if (text := cell_text(item)) not in _MISSING and not isinstance(item, list | dict):
            # A plus sign may be a telephone number's.
            facts.add_value(entity, attribute, text if text[0] == "+" else date_text(number_text(text)))
