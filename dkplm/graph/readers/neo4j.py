"""The exports of Neo4j's APOC library, which hold nodes and relationships in one file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dkplm.core.errors import excerpt
from dkplm.core.progress import tracked
from dkplm.data.cells import cell_text
from dkplm.data.columns import Cells
from dkplm.data.rows import Table
from dkplm.data.tables import read_table
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import NEGATED, Facts
from dkplm.graph.readers.headers import apoc_columns, kind_of
from dkplm.graph.readers.name_columns import LABEL_KINDS, name_columns
from dkplm.graph.readers.value_columns import CLASS, ValueColumns, add_values, holds_values


def has_nodes(table: Table) -> bool:
    return bool(apoc_columns(table.header, "_id"))


def without_nodes(table: Table, facts: Facts, options: ReadOptions, places: list[int]) -> Iterator[Cells]:
    """The rows of relationships in a CSV export. Those of nodes give names and values."""
    at = apoc_columns(table.header, "_id")[-1]
    names = name_columns(table, at, (), "--columns", required=False, taken=places)
    values = ValueColumns(table, at, [*places, names.label, *names.aliases], options.bars)
    for number, cells in table.rows():
        if any(cells[place] for place in places if place < len(cells)) or not "".join(cells[at : at + 1]):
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
