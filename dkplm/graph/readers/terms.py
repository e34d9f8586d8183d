"""Tables with a row for each entity, where a column such as CTD's `ParentIDs` lists the tails of one relation."""

from collections.abc import Sequence

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.progress import progress
from dkplm.data.tables import Table
from dkplm.graph.readers.facts import IS_A, Facts
from dkplm.graph.readers.headers import columns_of, split_list
from dkplm.graph.readers.name_columns import NameColumns, name_columns, only_column
from dkplm.graph.readers.options import ReadOptions


def column_names(relation_columns: Sequence[str]) -> list[str]:
    return [word.partition("=")[0] for word in relation_columns]


def read_terms(table: Table, facts: Facts, options: ReadOptions) -> None:
    """Adds each row's entity with its names, an `is_a` triple for each parent, and those of --relation-columns."""
    relations = dict.fromkeys(columns_of(table.header, "parent"), IS_A)
    for word in options.relation_columns:
        column, _, relation = word.partition("=")
        at = table.resolve(column, "--relation-columns")
        if not (table.header or relation):
            raise DkplmError(
                f"{table.path}: has no header to name the relation. Give --relation-columns {column}=NAME."
            )
        relations[at] = relation or relations.get(at) or (table.header or [])[at]
    head = _head_column(table, options.columns, relations)
    # --columns ID,LABEL,ALIAS... names them all, as --label-columns does.
    names = name_columns(table, head, options.columns[1:], "--columns", required=False, taken=relations)
    tails = {f"tails of {relation}": at for at, relation in relations.items()}
    table.report("a row for each entity", **(names.roles(table.width) if names else {"id": head}), **tails)
    _add_rows(table, facts, head, relations, names, split=options.bars != "text")


def _head_column(table: Table, columns: Sequence[str], relations: dict[int, str]) -> int:
    if columns:
        return table.resolve(columns[0], "--columns")
    others = [at for at in range(table.width) if at not in relations]
    for candidates in (columns_of(table.header, "id"), columns_of(table.header, "other id"), others):
        if found := [at for at in candidates if at in others]:
            return only_column(table, "id", found, lambda at: f"--columns {table.name(at)}")
    raise DkplmError(f"{table.path}: has no column left for the heads. Name fewer in --relation-columns.")


def _add_rows(
    table: Table, facts: Facts, head: int, relations: dict[int, str], names: NameColumns | None, *, split: bool
) -> None:
    if IS_A in relations.values():
        facts.fallback_names.relation_labels.add(IS_A, "is a")
    obsolete = table.column("obsolete", "is_obsolete", "deprecated")
    with progress(f"Reading {table.path}", unit=" rows") as bar:
        for number, cells in table.rows:
            if len(cells) > table.width:
                cause = f"found {len(cells)} cells, not {table.width}. Quote any cell that holds the separator."
                raise table.error(number, cause)
            cells += [""] * (table.width - len(cells))
            if not (entity := cells[head]):
                raise table.error(number, f"{excerpt(cells)} has no id in column {head + 1}. Fill it in, or remove it.")
            if obsolete is not None and cells[obsolete].lower() in ("true", "yes", "1"):
                facts.skipped["obsolete terms"] += 1
                continue
            facts.add_entity(entity)
            for at, relation in relations.items():
                tails = split_list(cells[at], "|;") if split else filter(None, [cells[at]])
                facts.add((entity, relation, tail) for tail in tails)
            if names:
                names.add(cells, facts.names.labels, facts.names.aliases)
            bar.update()
