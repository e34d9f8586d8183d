"""Files with a row for each entity: tables such as CTD's, whose `ParentIDs` lists a relation's tails, and Neo4j's."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dkplm.core.errors import excerpt
from dkplm.core.progress import tracked
from dkplm.data.cells import ERROR_TEXTS, cell_text, items_in
from dkplm.data.columns import Cells, cell_at
from dkplm.data.rows import Table
from dkplm.data.tables import read_table
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.entity_columns import (
    CLASS,
    GAPS,
    LABEL_KINDS,
    ValueColumns,
    add_values,
    holds_values,
    id_columns,
    name_columns,
)
from dkplm.graph.readers.facts import NEGATED, Facts
from dkplm.graph.readers.headers import apoc_columns, columns_of, kind_of, neo4j_parts
from dkplm.graph.readers.marks import refuse_total, without_untrue
from dkplm.graph.readers.spelling import IS_A


def read_terms(table: Table, facts: Facts, options: ReadOptions) -> None:
    """Adds each row's entity, names and values, an `is_a` triple for each parent, and those of --relation-columns."""
    table = table.with_every_key()
    relations = dict.fromkeys(columns_of(table.header, "parent"), IS_A)
    for column, _, relation in (word.partition("=") for word in options.relation_columns):
        at = table.resolve(column, "--relation-columns")
        if not (table.header or relation):
            raise table.fault(f"has no header to name the relation. Give --relation-columns {column}=NAME.")
        relations[at] = relation or relations.get(at) or (table.header or [])[at]
    at = table.resolve(options.columns[0], "--columns") if options.columns else _id_column(table, relations)
    # Beside parents alone, a column such as `excluded` is about the entity, and not about a statement.
    table = without_untrue(table, facts, options, [at, *relations] if options.relation_columns else [at], [at])
    head, *tails = id_columns(table, [at, *relations], [at, *relations])
    # --columns ID,LABEL,ALIAS... names them all, as --label-columns does.
    names = name_columns(table, at, options.columns[1:], taken=relations)
    of_tails = [place for tail in tails for place in (tail.at, tail.type_at, tail.name_at)]
    values = ValueColumns(table, at, [names.label, *names.aliases, *of_tails], options.bars)
    roles = {f"tails of {relation}": place for place, relation in relations.items()}
    table.report("a row for each entity", **names.roles(table.width), **roles, values=list(values.columns))

    if IS_A in relations.values():
        facts.fallback_names.relation_labels.add(IS_A, "is a")
    # A parent's row gives its type, which its children's rows do not.
    head = replace(head, type_at=None) if any(tail.type_at is None for tail in tails) else head
    marks = "" if options.bars == "text" else "|;"
    gaps = GAPS.difference(cell_at(cells, at) for _, cells in table.rows())
    # Data frames write a whole number as 3.0 once its column has a gap, as that of parents does at the root.
    is_numbered = all(map(str.isdecimal, table.cells(at)))
    filled = {place: set(table.cells(place)) - GAPS for place in relations if is_numbered}
    blurred = [place for place, cells in filled.items() if all(re.fullmatch(r"\d+\.0", cell) for cell in cells)]
    for number, cells in tracked(table.rows(), f"Reading {table.path}", "rows"):
        if len(cells) > table.width:
            raise table.error(number, table.too_wide(cells, table.width))
        cells = ["" if cell in ERROR_TEXTS else cell for cell in cells] + [""] * (table.width - len(cells))
        if not cells[at]:
            raise table.error(number, f"{excerpt(cells)} has no id in column {at + 1}. Fill it in, or remove it.")
        refuse_total(table, options, at, (number, cells))
        facts.add_entity(entity := head.entity(cells[at], cells, facts))
        for place in blurred:
            cells[place] = cells[place].removesuffix(".0")
        for tail in tails:
            found = (tail.entity(one, cells, facts) for one in items_in(cells[tail.at], marks) if one not in gaps)
            facts.add((entity, relations[tail.at], one) for one in found)
        head.refuse_namesake(entity, cells, names.label, facts, among="nodes")
        names.add(entity, cells, facts.names.labels, facts.names.aliases)
        values.add(entity, cells, facts)


def declared_ids(header: list[str]) -> list[int]:
    return [at for at, cell in enumerate(header) if neo4j_parts(cell)[1] == "ID"]


def is_node_table(header: list[str]) -> bool:
    """Whether a header is Neo4j's for nodes, or has names and a single column of ids."""
    # Without a mark before "id", a first triple such as (madrid, name, Madrid) would be a header.
    ids = [at for at in columns_of(header, "id", "other id") if not re.fullmatch("[A-Za-z][a-z]{2,}id", header[at])]
    return bool(declared_ids(header) or (len(ids) == 1 and columns_of(header, "name", "other name", "title")))


def _id_column(table: Table, relations: dict[int, str]) -> int:
    header, every = table.header or [], range(table.width)
    for candidates in (declared_ids(header), columns_of(header, "id"), columns_of(header, "other id"), every):
        if found := [at for at in candidates if at not in relations]:
            return table.only("id", found, "--columns")
    raise table.fault("has no column left for the heads. Name fewer in --relation-columns.")


def without_nodes(table: Table, facts: Facts, options: ReadOptions, places: list[int]) -> Iterator[Cells]:
    """The rows of relationships in APOC's CSV export. Those of nodes give names and values."""
    at = apoc_columns(table.header, "_id")[-1]
    names = name_columns(table, at, taken=places)
    values = ValueColumns(table, at, [*places, names.label, *names.aliases], options.bars)
    for number, cells in table.rows():
        if any(cell_at(cells, place) for place in places) or not cell_at(cells, at):
            yield number, cells
        else:
            facts.add_entity(cells[at])
            names.add(cells[at], cells, facts.names.labels, facts.names.aliases)
            values.add(cells[at], cells, facts)


def read_neo4j_json(path: Path, facts: Facts, options: ReadOptions) -> None:
    table = read_table(path, format="json")
    for number, row in tracked(table.values(), f"Reading {path}", "records"):
        try:
            for record in [*row["nodes"], *row["rels"]] if "rels" in row else [row]:
                _add_record(record, facts)
        except (KeyError, TypeError, AttributeError):
            raise table.error(number, f"{excerpt(row)} is no node or relationship. Export it again.") from None
    table.report("Neo4j's nodes and relationships")


def _add_record(record: dict[str, Any], facts: Facts) -> None:
    properties = record.get("properties") or {}
    if record["type"] == "relationship":
        if cell_text(properties.get("negated")).lower() == "true":
            facts.skipped[NEGATED] += 1
        else:
            facts.add([(str(record["start"]["id"]), str(record["label"]), str(record["end"]["id"]))])
        return
    facts.add_entity(entity := str(record["id"]))
    kinds = {key: kind_of(key) for key in properties}
    label = next((key for kind in LABEL_KINDS for key in properties if kinds[key] == kind), None)
    add_values(facts, entity, CLASS, record.get("labels"))
    for key, value in properties.items():
        if key == label or kinds[key] == "alias":
            for name in value if isinstance(value, list) else [value]:
                (facts.names.labels if key == label else facts.names.aliases).add(entity, cell_text(name))
        elif holds_values(key):
            add_values(facts, entity, key, value)
