"""Settles which columns of a table hold an entity's label and its aliases."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.cells import is_number
from dkplm.data.columns import Roles
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.rows import Table
from dkplm.graph.readers.facts import NamePairs
from dkplm.graph.readers.headers import columns_of, kind_of, plain_key, split_list

LABEL_KINDS = ("name", "label", "other name", "title")
"""Best first. Beside a name, a column called "label" holds a class, as it does in a property graph."""
TITLE_KINDS = ("title", "name", "label", "other name")


@dataclass(frozen=True, kw_only=True)
class NameColumns:
    id: int
    label: int | None
    aliases: Sequence[int] = ()
    list_marks: str = "|"
    """What separates the aliases in one cell."""
    open_from: int | None = None
    """Every cell from this column on holds aliases too."""
    spare: Sequence[int] = ()
    """Where a row with no label may have one, as a film has a `title` among people who have a `name`."""

    def add(self, identifier: str, cells: list[str], labels: NamePairs, aliases: NamePairs) -> bool:
        """Adds a row's names, and says whether it had any. If its label is empty, its first alias is the label."""
        width = len(cells)
        if is_named := self.label is not None and self.label < width and cells[self.label] != "":
            labels.add(identifier, cells[self.label])
        elif spare := [cells[at] for at in self.spare if at < width and cells[at]]:
            labels.add(identifier, spare[0])
            is_named = True
        listed = [cells[at] for at in self.aliases if at < width] if self.aliases else []
        if self.open_from is not None and width > self.open_from:
            listed += cells[self.open_from :]
        for cell in listed:
            for name in split_list(cell, self.list_marks):
                (aliases if is_named else labels).add(identifier, name)
                is_named = True
        return is_named

    def roles(self, width: int) -> dict[str, Roles]:
        further = range(self.open_from or width, width)
        return {"id": self.id, "label": self.label, "aliases": [*self.aliases, *further]}


def name_columns(
    table: Table,
    id_column: int,
    asked: Sequence[str],
    option: str,
    *,
    kinds: Sequence[str] = LABEL_KINDS,
    required: bool = True,
    taken: Collection[int] = (),
) -> NameColumns:
    """The columns of the names. There may be none, unless they are `required`.

    Args:
        table: The table.
        id_column: The column of the ids.
        asked: The user's choice of the label's column and of any aliases' columns.
        option: The flag that takes the id's column and then those.
        kinds: The kinds of column that can be the label, best first.
        required: Whether to take the only column that is left, whatever it is called.
        taken: Columns that have another role.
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
            raise DkplmError(f"{table.path}: has ids and no names in {excerpt(table.header)}. Add a column of names.")
        return NameColumns(id=id_column, label=None)
    if not candidates and not columns_of([(table.header or [])[id_column]], "id", "other id"):
        candidates = [id_column]
    label = table.only("label", candidates, option, lambda at: [id_column, at]) if candidates else None
    # Aliases may run on past the header's end, unless that shows a cell with an unquoted separator in it.
    runs_on = len(chosen) < 2 and table.header is not None and table.width - 1 in (label, *aliases)
    open_from = table.width if runs_on and (table.format == "tsv" or table.width - 1 in aliases) else None
    marks = "|;" if table.header else "|"
    spare = [] if chosen else [at for at in columns_of(table.header, "title") if at in others]
    return NameColumns(id=id_column, label=label, aliases=aliases, list_marks=marks, open_from=open_from, spare=spare)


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
