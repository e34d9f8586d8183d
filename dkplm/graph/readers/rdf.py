"""RDF in any of its syntaxes: Wikidata's dumps, OWL ontologies, SKOS vocabularies and plain statements."""

import io
import re
from codecs import BOM_UTF8
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers import expat

import pyoxigraph
from pyoxigraph import BlankNode, Literal, NamedNode, Quad, RdfFormat, Triple

from dkplm.core.errors import DkplmError, first_line
from dkplm.core.progress import tracked
from dkplm.data.files import open_bytes, open_text
from dkplm.data.limits import ShallowTerms, checked_json, checked_xml
from dkplm.data.readings import report_reading
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import NEGATED, Facts
from dkplm.graph.readers.ontology import PROPERTY_AXIOMS, Ontology, why_not_a_fact
from dkplm.graph.readers.rdf_names import INEXACT, LABEL, ONTOLEX, OTHER, SCHEMA_ORG, SKOS_XL, NameNodes, name_kind
from dkplm.graph.readers.spelling import (
    EQUIVALENT_TO,
    EVERY_LANGUAGE,
    INSTANCE_OF,
    IS_A,
    OBO_IN_OWL,
    OWL,
    RDF,
    RDFS,
    SHACL,
    SKOS,
    SWRL,
    XSD,
    literal_text,
    short_id,
)
from dkplm.graph.readers.wikidata import warn_of_language
from dkplm.graph.store import normalise_title

_SYNTAXES = {
    "ntriples": RdfFormat.N_TRIPLES,
    "nquads": RdfFormat.N_QUADS,
    "turtle": RdfFormat.TURTLE,
    "trig": RdfFormat.TRIG,
    "n3": RdfFormat.N3,
    "rdfxml": RdfFormat.RDF_XML,
    "jsonld": RdfFormat.JSON_LD,
}
_BASE = "relative:/"
"""Stands in for a missing base IRI, so that ids do not depend on where the file is."""

_DUBLIN_CORE = ("http://purl.org/dc/terms/", "http://purl.org/dc/elements/1.1/")
_DESCRIPTIONS = {f"{RDFS}comment", f"{SKOS}definition", "IAO:0000115"}
_DESCRIPTIONS |= {f"{site}description" for site in (*SCHEMA_ORG, *_DUBLIN_CORE)}
_PROSE = re.compile(r".*([/#](abstract|description|definition|comment|example|note)|skos/core#\w+Note|/wikiPage\w+)")
_RENAMED = {f"{RDFS}subClassOf": IS_A, f"{OWL}equivalentClass": EQUIVALENT_TO}
_TERM_TYPES = {f"{OWL}Class", f"{RDFS}Class", f"{OWL}NamedIndividual", f"{OWL}Thing", f"{RDFS}Resource"}
_TERM_TYPES |= {f"{SKOS}Concept", f"{ONTOLEX}LexicalConcept"}
_SCHEMA_TYPES = (OWL, RDF, RDFS, SWRL, SKOS_XL, f"{SKOS}ConceptScheme", "http://www.w3.org/ns/lemon/lime#Lexicon")
_ABOUT_PROPERTIES = {f"{space}{word}" for space in (RDFS, OWL, *SCHEMA_ORG) for word in PROPERTY_AXIOMS}
_SCHEMA_RELATIONS = (OWL, OBO_IN_OWL, SHACL, SWRL, f"{SKOS}inScheme", f"{SKOS}topConceptOf", f"{SKOS}hasTopConcept")
_OBSOLETE_TYPES = {f"{OWL}DeprecatedClass", f"{OWL}DeprecatedProperty", f"{OBO_IN_OWL}ObsoleteClass"}
_SKOS_RELATIONS = {f"{SKOS}broader", f"{SKOS}narrower", f"{SKOS}related"}
"""These hold a thesaurus together, even where it declares them as annotations."""
_FILLERS = (f"{OWL}someValuesFrom", f"{OWL}hasValue", f"{OWL}onClass")
_BOUNDS = {f"{OWL}qualifiedCardinality": "cardinality", f"{OWL}cardinality": "cardinality"}
_BOUNDS |= {f"{OWL}{end}{kind}Cardinality": f"{end}Cardinality" for end in ("min", "max") for kind in ("Qualified", "")}
_REIFIED = (f"{RDF}subject", f"{RDF}predicate", f"{RDF}object")
_AXIOMS = {f"{OWL}onProperty", f"{RDF}subject", f"{RDF}reifies"}
_PARTS = {*_AXIOMS, f"{OWL}intersectionOf", f"{OWL}complementOf", f"{RDF}first", f"{RDF}rest"}
_PARTS |= {*_FILLERS, *_BOUNDS, *_REIFIED}
"""What we need to know of a class expression, a list, or a node that stands for a statement."""


def read_rdf(path: Path, facts: Facts, options: ReadOptions) -> None:
    """Adds the statements between IRIs, the relations that OWL writes as restrictions, the names and the values."""
    syntax = _SYNTAXES[options.format]
    statements = _statements(path, syntax)
    top = list(islice(statements, 1000))
    hosts = [re.match(r"<https?://(www\.wikidata\.org|wikiba\.se)/", str(quad.subject)) for quad in top]
    is_wikidata = any(host and host[1] == "wikiba.se" for host in hosts) or 2 * sum(map(bool, hosts)) > len(top)
    reader = _Reader(Ontology(facts, options), is_wikidata)
    for quad in chain(top, statements):
        reader.add(quad)
    reader.finish()
    warn_of_language(path, options.language, reader.languages)
    kept = "Wikidata's direct statements between items" if is_wikidata else f"with {options.synonyms} synonyms"
    report_reading(path, f"{syntax.name}, {kept}")


def _statements(path: Path, syntax: RdfFormat) -> Iterator[Quad]:
    if syntax == RdfFormat.JSON_LD:
        with open_text(path) as text:
            deque(checked_json(text, path), maxlen=0)
    with open_bytes(path) as stream:
        try:
            source: Any = ShallowTerms(_as_utf8(stream, path, syntax), path)
            quads = pyoxigraph.parse(source, syntax, base_iri=_BASE, lenient=True)
            yield from tracked(quads, f"Reading {path}", "statements")
        except MemoryError as error:
            if "buffer" not in str(error):
                raise
            raise DkplmError(f"{path}: a term is longer than the limit of {2**24:,} bytes. Shorten it.") from None
        except SyntaxError as error:
            detail = re.sub(r"^Parser error [^:]*: ", "", first_line(error))
            cause = f"not valid {syntax.name} ({detail[:200]}). Correct it, or name its syntax with --format."
            raise DkplmError(f"{path}{f', line {error.lineno}' if error.lineno else ''}: {cause}") from None


def _as_utf8(stream: IO[bytes], path: Path, syntax: RdfFormat) -> IO[bytes]:
    """pyoxigraph reads only UTF-8 with no byte-order mark, and few DTDs. Python's parser rewrites other XML."""
    if syntax == RdfFormat.RDF_XML:
        is_odd: list[bool] = []
        # This pass also refuses a file that was cut short, which pyoxigraph takes for a whole one.
        parser = expat.ParserCreate()
        parser.XmlDeclHandler = lambda _, encoding, __: is_odd.append((encoding or "utf-8").lower() != "utf-8")
        parser.StartDoctypeDeclHandler = lambda *_: is_odd.append(True)
        deque(checked_xml(stream, path, parser), maxlen=0)
        stream.seek(0)
        if any(is_odd):
            return io.BytesIO(ElementTree.canonicalize(from_file=io.BytesIO(stream.read())).encode())
    stream.seek(3 if stream.read(3) == BOM_UTF8 else 0)
    return stream


def _id(node: Any) -> str:
    return f"_:{node.value}" if isinstance(node, BlankNode) else short_id(node.value).removeprefix(_BASE)


class _Reader:
    def __init__(self, ontology: Ontology, is_wikidata: bool) -> None:
        self.ontology, self.is_wikidata = ontology, is_wikidata
        self.facts, self.language = ontology.facts, ontology.options.language
        self.languages: set[str] = set()
        self._article = f"https://{self.language}.wikipedia.org/wiki/"
        self._name_nodes, self._name_kind = NameNodes(), cache(name_kind)
        self._parts: dict[object, dict[str, Any]] = defaultdict(dict)
        self._negated: list[object] = []
        self._described: list[tuple[str, str, BlankNode]] = []
        """Each term that is a subclass or an instance of a class expression, which of the two, and the expression."""

    def add(self, quad: Quad) -> None:
        subject, predicate, target = quad.subject, _id(quad.predicate), quad.object
        if self.ontology.options.format == "n3" and isinstance(quad.graph_name, BlankNode):
            # A formula quotes its statements, as a rule's condition or a falsehood does.
            self.facts.skipped["quoted"] += 1
        elif predicate in _PARTS:
            self._parts[subject][predicate] = target
        elif isinstance(target, Literal):
            self._add_literal(subject, predicate, target)
        elif isinstance(target, Triple):
            self.facts.skipped["blank nodes"] += 1
        elif self._name_nodes.take_link(head := _id(subject), predicate, tail := _id(target)):
            pass
        elif tail == f"{OWL}NegativePropertyAssertion":
            self.facts.skipped[NEGATED] += 1
            self.ontology.schema.add(head)
        elif isinstance(subject, NamedNode) and isinstance(target, NamedNode):
            self._add_link(head, _RENAMED.get(predicate, predicate), tail)
        elif isinstance(subject, NamedNode) and isinstance(target, BlankNode) and predicate in (*_RENAMED, INSTANCE_OF):
            self._described.append((head, INSTANCE_OF if predicate == INSTANCE_OF else IS_A, target))
        else:
            self.facts.skipped["blank nodes"] += 1

    def _add_literal(self, subject: object, predicate: str, literal: Literal) -> None:
        thing, is_true = _id(subject), literal.value.lower() in ("true", "1")
        if is_true and predicate == f"{OWL}deprecated":
            self.ontology.obsolete.add(thing)
        elif is_true and predicate.endswith("negated"):
            self._negated.append(subject)
        elif self._name_nodes.take_text(thing, predicate, literal):
            pass
        elif isinstance(subject, BlankNode) or (self.is_wikidata and "/" in thing):
            self.facts.skipped["literals"] += 1
        elif (kind := self._name_kind(predicate)) is not None:
            self._add_name(thing, kind, literal)
        elif not self._is_readable(literal) or predicate in _DESCRIPTIONS or _PROSE.fullmatch(predicate):
            self.facts.skipped["literals"] += 1
            if predicate in _DESCRIPTIONS and self._is_readable(literal):
                self.ontology.describe(thing, literal.value, in_language=literal.language == self.language)
        elif not self.is_wikidata:
            text = literal_text(literal.value, literal.datatype.value)
            self.ontology.value(thing, predicate, text, is_annotation=predicate in self.ontology.annotations)
        else:
            self.facts.add_value(thing, predicate, _wikidata_text(literal) if predicate.startswith("P") else "")

    def _is_readable(self, literal: Literal) -> bool:
        tag = (literal.language or "").lower()
        # Wikidata's regional names, such as those in "en-gb", repeat its own for the language.
        is_regional = not self.is_wikidata and tag.partition("-")[0] == self.language
        return tag in (self.language, EVERY_LANGUAGE, "") or is_regional

    def _add_name(self, thing: str, kind: int, literal: Literal) -> None:
        tag, is_readable = (literal.language or "").lower(), self._is_readable(literal)
        self.languages.add(tag if tag in ("", EVERY_LANGUAGE) or not is_readable else self.language)
        if not is_readable:
            self.facts.skipped["literals"] += 1
        elif kind == LABEL:
            self.ontology.name(thing, literal.value, is_label=True, in_language=tag == self.language)
        else:
            self.ontology.synonym(thing, literal.value, exact=kind != INEXACT, in_language=tag == self.language)
            if kind == OTHER:
                self.facts.fallback_names.add(thing, literal.value, is_label=True)

    def _add_link(self, head: str, relation: str, tail: str) -> None:
        ontology = self.ontology
        if relation == "http://schema.org/about" and head.startswith(self._article):
            self.facts.names.titles.add(tail, normalise_title(unquote(head.removeprefix(self._article))))
        elif self.is_wikidata:
            # A dump also describes itself, its pages and its statements, and none of that belongs in the graph.
            if head[:1] + relation[:1] + tail[:1] == "QPQ":
                self.facts.add([(head, relation, tail)])
            else:
                self.facts.skipped["not between items"] += 1
        elif relation in (INSTANCE_OF, IS_A) and tail in _OBSOLETE_TYPES:
            ontology.obsolete.add(head)
            ontology.schema.add(tail)
        elif relation == INSTANCE_OF and tail in _TERM_TYPES:
            ontology.terms.add(head)
        elif relation == INSTANCE_OF and tail.startswith(_SCHEMA_TYPES):
            ontology.schema.add(head)
            if tail == f"{OWL}AnnotationProperty" and head not in _SKOS_RELATIONS:
                ontology.annotations.add(head)
        elif relation in _ABOUT_PROPERTIES or (relation.startswith(SKOS) and _PROSE.fullmatch(relation)):
            ontology.schema.add(head if relation in _ABOUT_PROPERTIES else tail)
            self.facts.skipped["schema and annotations"] += 1
        elif (relation.startswith(_SCHEMA_RELATIONS) and relation != f"{OWL}sameAs") or tail.startswith(SHACL):
            self.facts.skipped["schema and annotations"] += 1
        else:
            ontology.link(head, relation, tail)

    def finish(self) -> None:
        ontology = self.ontology
        for term, relation, expression in self._described:
            for relation_and_tail in (implied := list(self._implied(expression, relation))):
                ontology.link(term, *relation_and_tail)
            if not implied:
                parts = self._parts[expression]
                is_negated = f"{OWL}complementOf" in parts or why_not_a_fact(_bounds(parts)) == NEGATED
                self.facts.skipped[NEGATED if is_negated else "class expressions"] += 1
        for parts in map(self._parts.__getitem__, self._negated):
            statement = list(parts.get(f"{RDF}reifies") or map(parts.get, _REIFIED))
            if all(isinstance(part, NamedNode) for part in statement):
                head, relation, tail = map(_id, statement)
                ontology.denied.add((head, _RENAMED.get(relation, relation), tail))
        for thing, kind, literal in self._name_nodes.names():
            if not thing.startswith("_:"):
                self._add_name(thing, kind, literal)
        # A statement or a restriction may have an IRI.
        named = (node for node in self._parts if isinstance(node, NamedNode))
        axioms = {_id(node) for node in named if self._parts[node].keys() & _AXIOMS}
        ontology.schema |= self._name_nodes.nodes() | (axioms - ontology.terms)
        if ontology.terms:
            ontology.annotations |= {f"{RDFS}seeAlso", f"{RDFS}isDefinedBy"}
        ontology.finish()

    def _implied(self, expression: object, relation: str) -> Iterator[tuple[str, str]]:
        """The relation and the tail of each fact that holds for whatever has `relation` to this class expression.

        A union, a complement, an "only" restriction and one that allows zero imply none.
        """
        waiting, seen = [(expression, relation)], set()
        while waiting:
            node, relation = step = waiting.pop()
            if isinstance(node, NamedNode) and node.value != f"{RDF}nil":
                yield relation, _id(node)
            elif isinstance(node, BlankNode) and step not in seen:
                seen.add(step)
                parts = self._parts[node]
                waiting += [(parts.get(key), relation) for key in (f"{OWL}intersectionOf", f"{RDF}first", f"{RDF}rest")]
                bounds, on = _bounds(parts), parts.get(f"{OWL}onProperty")
                exists = f"{OWL}onClass" not in parts or (bounds and not why_not_a_fact(bounds))
                if exists and relation in (IS_A, INSTANCE_OF) and isinstance(on, NamedNode):
                    waiting += [(parts.get(filler), _id(on)) for filler in _FILLERS]


def _bounds(parts: dict[str, Any]) -> dict[str, str]:
    """A restriction's cardinalities, as OBO's qualifiers."""
    return {_BOUNDS[key]: part.value for key, part in parts.items() if key in _BOUNDS and isinstance(part, Literal)}


def _wikidata_text(literal: Literal) -> str:
    """Direct statements do not tell strings from other databases' ids, nor a year from its first of January."""
    text = "" if literal.datatype.value == f"{XSD}string" else literal_text(literal.value, literal.datatype.value)
    if point := re.fullmatch(r"Point\((\S+) (\S+)\)", text):
        return f"{point[2]}, {point[1]}"
    return text if literal.language else text.replace("-01-01", "")
