"""What the headers of graph tables call their columns, including those that Neo4j, KGTK and CTD write."""

import re
from collections.abc import Container, Iterable

from dkplm.data.records import header_key

ROLES = ("head", "relation", "tail")
INITIALS = ("hrt", "spo")
"""One of these letters could be an id, so they make a header only all together."""
_STEMS: dict[str, list[tuple[str, ...]]] = {
    "head": [("head", "subject", "subj", "node1", "entity1"), ("source", "src", "from", "start")],
    "relation": [
        ("relation", "predicate", "relationship", "rel", "pred"),
        ("property", "edge", "metaedge", "label", "type"),
    ],
    "tail": [("tail", "object", "obj", "node2", "entity2"), ("target", "dst", "destination", "to", "end")],
}
_ENDINGS = {role: ("id", "", *(("type",) if role == "relation" else ("entity", "node")), "name") for role in ROLES}
TIERS = {
    role: [
        [word for stem in stems if (word := stem + ending) != "edgeid"]
        for stems in _STEMS[role]
        for ending in _ENDINGS[role]
    ]
    for role in ROLES
}
"""Groups of header words for each part of a triple, best first."""
# In PrimeKG, an index is unique in the whole graph, and an id only in its source.
TIERS["head"] += [["xindex"], ["xid"], ["xname"]]
TIERS["tail"] += [["yindex"], ["yid"], ["yname"]]
TRIPLE_WORDS = [word for tiers in TIERS.values() for words in tiers for word in words]

_NEO4J = re.compile(
    # In small letters, a field must not look like `rdfs:label`.
    r"(?P<name>[^:]*):(?:(?P<field>ID|TYPE|LABEL|IGNORE|(?i:(?:START|END)_ID|ID(?=\()|(?<=^:)(?:ID|TYPE|LABEL)))"
    r"(?:\((?P<space>.*?)\))?"
    r"|(?i:string|char|boolean|byte|short|int|long|float|double|point|duration|(?:local)?(?:date|time|datetime))"
    r"(?:\[\])?)(?:\{.*\})?"
)
_THINGS = "(entity|relation|property|item|node|concept|term|wikidata)"
_KINDS = {
    "parent": r"(parent|broader|hypernym)s?(ids?)?|isa|subclassof|superclass(es)?",
    "alias": rf"{_THINGS}?(alias(es)?|(exact)?synonyms?|(alt|alternat(iv)?e|other)(label|name)s?)\d*|alsoknownas|aka",
    "id": rf"{_THINGS}(id|index)?|[qp]?id|identifier|[ui]ri|cui|curie|child(id)?",
    "name": rf"name|{_THINGS}(name|label)|pref(erred)?(name|label|term)",
    "label": "label",
    "description": rf"{_THINGS}?(description|definition)|desc|def|comment|gloss|abstract|summary|notes?",
    "title": r"(wikipedia|page)?title|page|article|anchor",
}
_ENDS_IN = {
    kind: re.compile(
        rf"(?!(?i:alt))(.+[\s_.-](?i:{word})|.*[a-z]{word.title()}|[A-Za-z]{{3,}}{word.upper()}|[a-z]{{3,}}{word})"
    )
    for kind, word in {"other id": "id", "other name": "name", "alias": "synonyms"}.items()
}
OTHER_WORDS = ("description", "type", "kind", "class", "category", "language", "obsolete")
"""Columns that hold no names, but whose titles show that a row is a header."""
KINDS = [*(kind for kind in _KINDS if kind != "description"), "other id", "other name"]


def plain_key(cell: str) -> str:
    """`header_key` without the marks of Neo4j (`:START_ID(Drug)`, `name:string`), SPARQL (`?s`) and Gremlin (`~to`)."""
    name, field, _ = neo4j_parts(cell)
    # To Neo4j, a label is a node's class and not its name.
    return "class" if field == "LABEL" else header_key((field or name).lstrip("?~"))


def neo4j_parts(cell: str) -> tuple[str, str, str]:
    """The property, the field and the id space in a header such as `code:ID(Ship)`. Any other is only a property."""
    match = _NEO4J.fullmatch(cell)
    return (match["name"], (match["field"] or "").upper(), match["space"] or "") if match else (cell, "", "")


def apoc_columns(header: list[str] | None, *more: str) -> list[int]:
    """The head's, the relation's, the tail's and any `more` columns, if this is APOC's export."""
    names, wanted = [cell.lower() for cell in header or ()], ("_start", "_type", "_end", *more)
    return list(map(names.index, wanted)) if set(wanted) <= set(names) else []


def kind_of(cell: str) -> str:
    """What a column holds in a table that has a row for each entity: one of `KINDS`, or else its plain key."""
    key = plain_key(cell)
    if kind := next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, key)), None):
        return kind
    return next((kind for kind, pattern in _ENDS_IN.items() if pattern.fullmatch(cell)), key)


def keys_of(cells: Iterable[str], words: Container[str]) -> set[str]:
    """What a row's cells would be called in a header: one of these plain keys, or else their kind."""
    return {key if (key := plain_key(cell)) in words else kind_of(cell) for cell in cells}


def columns_of(header: Iterable[str] | None, *kinds: str) -> list[int]:
    return [at for at, cell in enumerate(header or ()) if kind_of(cell) in kinds]
