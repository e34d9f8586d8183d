"""Edge tables in which a row's tail may be a literal, such as a name. KGTK writes its graphs and labels so."""

import re
from collections.abc import Iterator, Sequence

from dkplm.data.rows import Table
from dkplm.graph.readers.facts import Facts, Triple
from dkplm.graph.readers.headers import kind_of
from dkplm.graph.readers.spelling import EVERY_LANGUAGE, date_text, last_word, number_text

_TEXT = re.compile(r"""(['"])(?P<text>.*)\1(?:@(?P<language>[\w-]+))?""", re.DOTALL)
_VALUE = re.compile(
    r"(?P<number>[+-]?\.?\d[\d.]*(?:[eE][+-]?\d+)?)(?:\[.*\])?(?P<unit>Q\d+)?"
    r"|\^(?P<date>[+-]?\d.*?)(?:/(?P<precision>\d\d?))?|@[+-]?\d.*/.*|True|False"
)
_ITEM = re.compile(r"(?:[^|\\]|\\.)+")


def is_kgtk(table: Table) -> bool:
    return {"node1", "label", "node2"} <= {cell.lower() for cell in table.header or ()}


def with_quote_marks(table: Table) -> Table:
    """In KGTK they tell a string from an id, unless a CSV writer has quoted every cell, as the header then shows."""
    if table.format != "tsv":
        return table
    as_text = table.with_quote_marks()
    return table if table.above and '"node1"' in next(as_text.stored(table.above[-1][0]))[1] else as_text


def without_literals(triples: Iterator[Triple], facts: Facts, language: str) -> Iterator[Triple]:
    """The triples between entities. The other rows give names and values."""
    for head, relation, tail in triples:
        if _TEXT.fullmatch(tail) or (_VALUE.fullmatch(tail.partition("|")[0]) and not head.isdecimal()):
            add_literals(facts, (head, relation, tail), language)
        else:
            yield head, relation, tail


def add_literals(facts: Facts, row: Sequence[str], language: str) -> None:
    """Takes the names, values or description from a row such as (Q90, label, 'Paris'@en)."""
    thing, relation, cell = row
    kind = kind_of(last_word(relation))
    for item in _ITEM.findall(cell):
        text, tag = (match["text"], match["language"]) if (match := _TEXT.fullmatch(item)) else (item, None)
        text, tag = re.sub(r"\\(['\"|\\])", r"\1", text), (tag or "").lower()
        if tag not in (language, EVERY_LANGUAGE, ""):
            facts.skipped["literals"] += 1
        elif kind in ("label", "name", "alias"):
            (facts.names if tag == language else facts.neutral_names).add(thing, text, is_label=kind != "alias")
        elif kind == "description":
            facts.describe(thing, text, in_language=tag == language)
        elif match:
            facts.add_value(thing, relation, text)
        elif value := _VALUE.fullmatch(item):
            facts.add_value(thing, relation, _value_text(value), value["unit"] or "")


def _value_text(value: re.Match[str]) -> str:
    if value["date"]:
        return date_text(value["date"], int(value["precision"]) if value["precision"] else None)
    return number_text(value["number"] or "") or value[0].removeprefix("@").replace("/", ", ")
