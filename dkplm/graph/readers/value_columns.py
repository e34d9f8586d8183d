"""The columns of a table of nodes that hold neither ids nor names, and so hold values."""

import re
from collections.abc import Collection
from typing import Any

from dkplm.data.cells import ERROR_TEXTS, cell_text, structured
from dkplm.data.rows import Table
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.headers import kind_of, neo4j_parts, plain_key, split_list
from dkplm.graph.readers.literals import date_text, number_text

CLASS = "type"
"""The attribute that holds what Neo4j calls a node's labels."""
_NOT_VALUES = re.compile(
    r"id|other id|alias|parent|description|lang(uage)?code|lang|(is)?(obsolete|deprecated)|ignore|index|(unnamed:?\d*)?"
    r"|.*(xrefs?|embedding|vector)|providedby|negated|qualifier"
)
_MISSING = {"\\N", "NA", "N/A", "n/a", "NULL", "null", "None", "NaN", "nan", "NaT", "-", *ERROR_TEXTS}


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
        if (text := cell_text(item)) and text not in _MISSING and not isinstance(item, list | dict):
            # A plus sign may be a telephone number's.
            facts.add_value(entity, attribute, text if text[0] == "+" else date_text(number_text(text)))
