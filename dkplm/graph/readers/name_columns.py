"""Settles which columns of a table hold an entity's label and its aliases."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.readings import AmbiguousFileError
from dkplm.core.tables import Table
from dkplm.graph.readers.facts import NamePairs
from dkplm.graph.readers.headers import columns_of, kind_of, plain_key, split_list

LABEL_KINDS = ("name", "label", "other name", "title")
"""Best first. Beside a name, a column called "label" holds a class, as it does in a property graph."""
TITLE_KINDS = ("title", "name", "label", "other name")


@dataclass(frozen=True, kw_only=True)
class NameColumns:
    id: int
    label: int
    aliases: Sequence[int] = ()
    list_marks: str = "|"
    """What separates the aliases in one cell."""
    open_from: int | None = None
    """Every cell from this column on holds aliases too."""

    def add(self, cells: list[str], labels: NamePairs, aliases: NamePairs) -> bool:
        """Adds a row's names, and says whether it had any. If its label is empty, its first alias is the label."""
        listed = [cells[at] for at in self.aliases if at < len(cells)]
        if self.open_from is not None:
            listed += cells[self.open_from :]
        names = [name for name in cells[self.label : self.label + 1] if name]
        names += [name for cell in listed for name in split_list(cell, self.list_marks)]
        for at, name in enumerate(names):
            (aliases if at else labels).add(cells[self.id], name)
        return bool(names)

    def roles(self) -> dict[str, int | Sequence[int]]:
        return {"id": self.id, "label": self.label, "aliases": self.aliases}


def only_column(table: Table, role: str, candidates: Sequence[int], option: Callable[[int], str]) -> int:
    if len(candidates) > 1:
        readings = {option(at): table.show(**{role: at}) for at in candidates}
        raise AmbiguousFileError(table.path, f"{len(candidates)} columns could be the {role}", readings)
    return candidates[0]


def name_columns(
    table: Table,
    id_column: int,
    asked: Sequence[str],
    option: str,
    *,
    kinds: Sequence[str] = LABEL_KINDS,
    required: bool = True,
    taken: Collection[int] = (),
) -> NameColumns | None:
    """The columns of the names, or None if they are not `required` and no header word or option points to any.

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
        return _without_header(table, id_column, option) if required else None
    aliases = chosen[1:] or [at for at in columns_of(table.header, "alias") if at not in (id_column, *chosen, *taken)]
    others = [at for at in range(table.width) if at not in (id_column, *aliases, *taken)]
    candidates = chosen[:1] or _named_candidates(table, id_column, kinds, others) or (others if required else [])
    if not candidates and not aliases:
        if required:
            raise DkplmError(f"{table.path}: has ids and no names in {excerpt(table.header)}. Add a column of names.")
        return None
    label = only_column(table, "label", candidates or [id_column], lambda at: _option(table, option, id_column, at))
    # Aliases may run on past the header's end, unless that shows a cell with an unquoted separator in it.
    runs_on = len(chosen) < 2 and table.header is not None and table.width - 1 in (label, *aliases)
    open_from = table.width if runs_on and (table.format == "tsv" or table.width - 1 in aliases) else None
    marks = "|;" if table.header else "|"
    return NameColumns(id=id_column, label=label, aliases=aliases, list_marks=marks, open_from=open_from)


def _option(table: Table, option: str, *places: int) -> str:
    return f"{option} {','.join(map(table.name, places))}"


def _named_candidates(table: Table, id_column: int, kinds: Sequence[str], others: list[int]) -> list[int]:
    header = table.header or []
    if kind_of(header[id_column]) in kinds[:1]:
        return [id_column]
    # `DiseaseName` goes with `DiseaseID`, and `ChemicalName` does not.
    stem = plain_key(header[id_column]).removesuffix("id")
    if (
        stem
        and "title" not in kinds[:1]
        and (paired := [at for at in others if plain_key(header[at]) == f"{stem}name"])
    ):
        return paired
    found = next((found for kind in kinds if (found := [at for at in columns_of(header, kind) if at in others])), [])
    return found or ([id_column] if kind_of(header[id_column]) in kinds else [])


def _without_header(table: Table, id_column: int, option: str) -> NameColumns:
    """Rows of id, label and aliases, or of name and id."""
    if id_column:
        return NameColumns(id=id_column, label=0)
    rows = [cells for _, cells in table.sample if len(cells) > 2]
    labels, ids = {cells[1] for cells in rows}, {cells[0] for cells in rows}
    # Names seldom repeat, so a second column that does holds a class or a language.
    if (
        len(rows) == len(table.sample)
        and len(ids) >= max(2 * len(labels), 2)
        and len({cells[2] for cells in rows}) > len(labels)
    ):
        readings = {_option(table, option, 0, at): table.show(id=0, label=at) for at in (2, 1)}
        raise AmbiguousFileError(table.path, "it has no header, and column 2 repeats too much for names", readings)
    return NameColumns(id=0, label=1, aliases=range(2, table.width), open_from=max(table.width, 2))
