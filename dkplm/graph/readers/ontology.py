"""What OBO and RDF files have in common, so that every form of an ontology gives the same graph."""

import re
from collections.abc import Mapping

import numpy as np

from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import NEGATED, Facts, Triple
from dkplm.graph.readers.spelling import EQUIVALENT_TO, INSTANCE_OF, IS_A, OBO_IN_OWL, OWL, RDF, RDFS, SHACL, XSD

ALTERNATIVE_TERM = "IAO:0000118"
PROPERTY_AXIOMS = {"subPropertyOf", "inverseOf", "equivalentProperty"}
PROPERTY_AXIOMS |= {"domain", "range", "domainIncludes", "rangeIncludes"}
"""Only a property is the subject of one of these."""

BUILT_IN = (OWL, RDF, RDFS, XSD, "owl:", "rdf:", "rdfs:", "xsd:")
"""These vocabularies hold no entities, but the likes of `owl:Thing`, `rdfs:Resource` and `xsd:string`."""
_NOTES = (OWL, RDFS, OBO_IN_OWL, SHACL, "IAO:", "OMO:", "owl:", "rdfs:", "oboInOwl:", "oio:")
_EDITORIAL = re.compile(
    r"(http://purl\.org/(dc|pav)/.*|(dc|dce|dct|dcterms|terms|pav):.*|seeAlso|created_by|creation_date)"
)
_STANDARD_LABELS = {IS_A: "is a", INSTANCE_OF: "instance of", EQUIVALENT_TO: "equivalent to"}


def _words_in(iri: str) -> str:
    """The words that end an IRI such as http://example.org/pizza#hasTopping, or "" if it ends in a code."""
    match = re.search(r"(?:^|[/#])([^\W\d]+)$", iri)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", match[1]).replace("_", " ") if match else ""


def why_not_a_fact(qualifiers: Mapping[str, str]) -> str:
    """The cause to leave out a relation of a class that has these OBO qualifiers, or "" if every member has it."""
    zero = {key: not value.strip("+0. ") for key, value in qualifiers.items() if key.endswith("ardinality")}
    marks = {key for key, value in qualifiers.items() if value.lower() == "true"}
    if zero.get("cardinality") or zero.get("maxCardinality") or "negated" in marks:
        return NEGATED
    exists = "all_some" in marks or not (zero.get("cardinality", True) and zero.get("minCardinality", True))
    # A relation with a `gci_filler` holds only for some of the class's members.
    is_partial = "gci_filler" in qualifiers or (not exists and (zero or "all_only" in marks))
    return "class expressions" if is_partial else ""


class Ontology:
    """One file's statements, held until its end, where it is known which terms are obsolete or are only schema."""

    def __init__(self, facts: Facts, options: ReadOptions) -> None:
        self.facts, self.options = facts, options
        self.terms: set[str] = set()
        """Declared terms, which are entities even if no triple uses them."""
        self.obsolete: set[str] = set()
        self.schema: set[str] = set()
        """Things that are not entities, such as properties and the ontology itself."""
        self.annotations: set[str] = set()
        """Properties whose statements are notes and not facts."""
        self.relation_ids: dict[str, str] = {}
        """The standard id of each relation that the file calls by a shorter one."""
        self.denied: set[Triple] = set()
        """Statements that the file makes, and elsewhere marks as untrue."""
        self._links = Facts()

    def link(self, head: str, relation: str, tail: str, qualifiers: Mapping[str, str] | None = None) -> None:
        if qualifiers and (cause := why_not_a_fact(qualifiers)):
            self.facts.skipped[cause] += 1
        elif not (tail.startswith(BUILT_IN) or head.startswith(BUILT_IN)):
            self._links.add([(head, relation, tail)])

    def value(self, thing: str, attribute: str, text: str, *, is_annotation: bool = True) -> None:
        """Notes for an ontology's editors are no values. Dublin Core's terms are such notes only as annotations."""
        is_note = attribute.startswith(_NOTES) or (is_annotation and _EDITORIAL.fullmatch(attribute))
        self.facts.add_value(thing, attribute, "" if is_note else text)

    def describe(self, thing: str, text: str, *, in_language: bool = False) -> None:
        is_relation = thing in self.schema or thing in self._links.relations
        if is_relation or not (thing in self.terms or thing in self._links.entities):
            self.facts.describe(thing, text, in_language=in_language)

    def name(self, thing: str, text: str, *, is_label: bool, in_language: bool = False) -> None:
        (self.facts.names if in_language else self.facts.neutral_names).add(thing, text, is_label=is_label)

    def synonym(self, thing: str, text: str, *, exact: bool, in_language: bool = False) -> None:
        """Broader, narrower and related synonyms name something else, so they are aliases only on request."""
        if exact or self.options.synonyms == "all":
            self.name(thing, text, is_label=False, in_language=in_language)
        else:
            self.facts.skipped["inexact synonyms"] += 1

    def finish(self) -> None:
        """Adds what remains to the graph's facts."""
        facts, links = self.facts, self._links
        triples = links.triples()
        if self.denied:
            number = links.entities.get
            denied = {(number(head), links.relations.get(kind), number(tail)) for head, kind, tail in self.denied}
            triples = triples[[tuple(triple) not in denied for triple in triples.tolist()]]
            facts.skipped[NEGATED] += len(denied)
        for cause, entities, relations in [
            ("obsolete", self.obsolete, self.obsolete),
            ("schema and annotations", self.schema, self.annotations),
        ]:
            dropped = np.isin(triples[:, ::2], _numbers_of(entities, links.entities)).any(axis=1)
            dropped |= np.isin(triples[:, 1], _numbers_of(relations, links.relations))
            facts.skipped[cause] += int(dropped.sum())
            triples = triples[~dropped]
        facts.skipped["obsolete terms"] += len(self.obsolete)
        relation_ids = [self.relation_ids.get(relation, relation) for relation in links.relations]
        facts.add_renumbered(triples, list(links.entities), relation_ids)

        for term in self.terms - self.obsolete - self.schema:
            if not term.startswith(BUILT_IN):
                facts.add_entity(term)
                facts.fallback_names.labels.add(term, _words_in(term))
        for relation in (*relation_ids, *facts.values.attributes):
            label = _STANDARD_LABELS.get(relation) or _words_in(relation).lower()
            facts.fallback_names.relation_labels.add(relation, label)


def _numbers_of(ids: set[str], numbers: dict[str, int]) -> list[int]:
    return [numbers[one] for one in ids if one in numbers]
