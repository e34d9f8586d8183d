"""Which RDF statements give names, also where a name is a node of its own, as in SKOS-XL and OntoLex."""

import re
from collections import defaultdict
from collections.abc import Iterator

from pyoxigraph import Literal

from dkplm.graph.readers.ontology import ALTERNATIVE_TERM
from dkplm.graph.readers.spelling import OBO_IN_OWL, RDF, RDFS, SKOS

SCHEMA_ORG = ("http://schema.org/", "https://schema.org/")
SKOS_XL, ONTOLEX = "http://www.w3.org/2008/05/skos-xl#", "http://www.w3.org/ns/lemon/ontolex#"
_LEMON = (ONTOLEX, "http://lemon-model.net/lemon#", "http://www.monnet-project.eu/lemon#")
_WORDNET = "http://www.w3.org/2006/03/wn/wn20/schema/"

LABEL, ALIAS, INEXACT, OTHER = range(4)
"""How well a predicate names its subject. The last is a label only for what has none, and otherwise an alias."""
_NAMES = {
    **dict.fromkeys([f"{RDFS}label", f"{SKOS}prefLabel", f"{SKOS_XL}prefLabel"], LABEL),
    **{f"{site}{word}": kind for site in SCHEMA_ORG for word, kind in [("name", LABEL), ("alternateName", ALIAS)]},
    **{f"{skos}{word}Label": ALIAS for skos in (SKOS, SKOS_XL) for word in ("alt", "hidden")},
    **dict.fromkeys([f"{OBO_IN_OWL}hasExactSynonym", f"{OBO_IN_OWL}shorthand", ALTERNATIVE_TERM], ALIAS),
    **{f"{OBO_IN_OWL}has{scope}Synonym": INEXACT for scope in ("", "Related", "Broad", "Narrow")},
}
_OTHER_NAMES = re.compile(r"(.*[/#:](name|fn|authoritativeLabel)|http://purl\.org/dc/.*/title)")
_TEXTS = {f"{SKOS_XL}literalForm", f"{_WORDNET}lexicalForm", *(f"{lemon}writtenRep" for lemon in _LEMON)}
_DOWN = ("canonicalForm", "lexicalForm", "isSenseOf", "lexicalizedSense", "isReferenceOf", "isEvokedBy", "isDenotedBy")
_TO_NAME = {
    **{f"{lemon}{word}": LABEL for lemon in _LEMON for word in _DOWN},
    **{f"{lemon}otherForm": ALIAS for lemon in _LEMON},
    **dict.fromkeys([f"{_WORDNET}containsWordSense", f"{_WORDNET}word"], LABEL),
    **_NAMES,
}
_FROM_NAME = {
    f"{lemon}{word}" for lemon in _LEMON for word in ("sense", "isLexicalizedSenseOf", "reference", "evokes", "denotes")
}
_STEPS = 3
"""From a concept to a sense, its entry, and the entry's form."""


def name_kind(predicate: str) -> int | None:
    return _NAMES.get(predicate, OTHER if _OTHER_NAMES.fullmatch(predicate) else None)


class NameNodes:
    """The nodes that stand between things and the texts of their names."""

    def __init__(self) -> None:
        self._below: dict[str, dict[str, int]] = defaultdict(dict)
        self._texts: dict[str, list[Literal]] = defaultdict(list)
        self._reached: set[str] = set()

    def take_link(self, head: str, predicate: str, tail: str) -> bool:
        if predicate in _FROM_NAME:
            head, tail = tail, head
        elif predicate not in _TO_NAME:
            return False
        self._below[head][tail] = _TO_NAME.get(predicate, LABEL)
        self._reached.add(tail)
        return True

    def take_text(self, node: str, predicate: str, literal: Literal) -> bool:
        could_be = node in self._reached or node.startswith("_:") or "genid" in node
        if is_taken := predicate in _TEXTS or (could_be and predicate in (f"{RDFS}label", f"{RDF}value")):
            self._texts[node].append(literal)
        return is_taken

    def nodes(self) -> set[str]:
        """They are no entities."""
        return {node for node in self._reached if node in self._texts or node in self._below}

    def names(self) -> Iterator[tuple[str, int, Literal]]:
        """Each thing, with the kind and the text of a name."""
        for thing in [node for node in self._below | self._texts if node not in self._reached]:
            level = {thing: LABEL}
            for _ in range(_STEPS + 1):
                yield from ((thing, kind, text) for node, kind in level.items() for text in self._texts.get(node, ()))
                steps = ((step, kind) for node, kind in level.items() for step in self._below.get(node, {}).items())
                level = {node: max(kind, own) for (node, own), kind in steps}
