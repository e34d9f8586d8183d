"""Edge tables in which a row's tail may be a literal, such as a name. KGTK writes its graphs and labels so."""

import re
from collections.abc import Iterator, Sequence

from dkplm.data.rows import Table
from dkplm.graph.readers.facts import Facts, Triple
from dkplm.graph.readers.headers import kind_of
from dkplm.graph.readers.wikidata import EVERY_LANGUAGE

_TEXT = re.compile(r"""(['"])(?P<text>.*)\1(?:@(?P<language>[\w-]+))?""", re.DOTALL)
_VALUE = re.compile(r"[+-]?\.?\d[\d.]*(?:[eE][+-]?\d+)?(?:\[.*\])?(?:Q\d+)?|\^[+-]?\d.*|@[+-]?\d.*/.*|True|False")
_ITEM = re.compile(r"(?:[^|\\]|\\.)+")


def is_kgtk(table: Table) -> bool:
    return table.format == "tsv" and {"node1", "label", "node2"} <= set(table.header or ())


def with_quote_marks(table: Table) -> Table:
    """In KGTK they tell a string from an id, unless a CSV writer has quoted every cell, as the header then shows."""
    as_text = table.with_quote_marks()
    return table if table.above and '"node1"' in next(as_text.stored(table.above[-1][0]))[1] else as_text


def without_literals(triples: Iterator[Triple], facts: Facts, language: str) -> Iterator[Triple]:
    """The triples between entities. Rows that give a label or an alias are added to the names."""
    for head, relation, tail in triples:
        if _TEXT.fullmatch(tail) or (_VALUE.fullmatch(tail) and not head.isdecimal()):
            facts.skipped["literals"] += 1
            add_name(facts, (head, relation, tail), language)
        else:
            yield head, relation, tail


def add_name(facts: Facts, row: Sequence[str], language: str) -> None:
    """Takes the names from a row such as (Q90, label, 'Paris'@en). Rows of other relations give none."""
    thing, relation, value = row
    if (kind := kind_of(re.split("[:#/]", relation)[-1])) not in ("label", "name", "alias"):
        return
    for item in _ITEM.findall(value):
        text, tag = (match["text"], match["language"]) if (match := _TEXT.fullmatch(item)) else (item, None)
        if (tag := (tag or "").lower()) in (language, EVERY_LANGUAGE, ""):
            names = facts.names if tag == language else facts.neutral_names
            names.add(thing, re.sub(r"\\(['\"|\\])", r"\1", text), is_label=kind != "alias")
