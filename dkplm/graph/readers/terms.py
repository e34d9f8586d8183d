"""Tables with a row for each entity, where a column such as CTD's `ParentIDs` lists the tails of one relation."""

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.progress import tracked
from dkplm.data.rows import Table
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import IS_A, Facts
from dkplm.graph.readers.headers import columns_of, split_list
from dkplm.graph.readers.name_columns import name_columns


def read_terms(table: Table, facts: Facts, options: ReadOptions) -> None:
    """Adds each row's entity with its names, an `is_a` triple for each parent, and those of --relation-columns."""
    relations = dict.fromkeys(columns_of(table.header, "parent"), IS_A)
    for column, _, relation in (word.partition("=") for word in options.relation_columns):
        at = table.resolve(column, "--relation-columns")
        if not (table.header or relation):
            cause = "has no header to name the relation"
            raise DkplmError(f"{table.path}: {cause}. Give --relation-columns {column}=NAME.")
        relations[at] = relation or relations.get(at) or (table.header or [])[at]
    head = table.resolve(options.columns[0], "--columns") if options.columns else _id_column(table, relations)
    # --columns ID,LABEL,ALIAS... names them all, as --label-columns does.
    names = name_columns(table, head, options.columns[1:], "--columns", required=False, taken=relations)
    tails = {f"tails of {relation}": at for at, relation in relations.items()}
    table.report("a row for each entity", **names.roles(table.width), **tails)

    if IS_A in relations.values():
        facts.fallback_names.relation_labels.add(IS_A, "is a")
    obsolete, marks = table.column("obsolete", "is_obsolete", "deprecated"), "" if options.bars == "text" else "|;"
    for number, cells in tracked(table.rows(), f"Reading {table.path}", "rows"):
        if len(cells) > table.width:
            raise table.error(number, table.too_wide(cells, table.width))
        cells += [""] * (table.width - len(cells))
        if not (entity := cells[head]):
            raise table.error(number, f"{excerpt(cells)} has no id in column {head + 1}. Fill it in, or remove it.")
        if obsolete is not None and cells[obsolete].lower() in ("true", "yes", "1"):
            facts.skipped["obsolete terms"] += 1
            continue
        facts.add_entity(entity)
        facts.add((entity, kind, tail) for at, kind in relations.items() for tail in split_list(cells[at], marks))
        names.add(cells, facts.names.labels, facts.names.aliases)


def _id_column(table: Table, relations: dict[int, str]) -> int:
    for candidates in (columns_of(table.header, "id"), columns_of(table.header, "other id"), range(table.width)):
        if found := [at for at in candidates if at not in relations]:
            return table.only("id", found, "--columns")
    raise DkplmError(f"{table.path}: has no column left for the heads. Name fewer in --relation-columns.")
