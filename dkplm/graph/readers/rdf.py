"""RDF in any of its syntaxes: Wikidata's dumps, OWL ontologies, SKOS vocabularies and plain statements."""

import io
import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers import expat

import pyoxigraph
from pyoxigraph import BlankNode, Literal, NamedNode, Quad

from dkplm.core.errors import DkplmError, RecordError, first_line
from dkplm.core.progress import tracked
from dkplm.data.files import open_bytes
from dkplm.data.readings import report_reading
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import IS_A, Facts
from dkplm.graph.readers.ontology import (
    ALTERNATIVE_TERM,
    EQUIVALENT_TO,
    INSTANCE_OF,
    OBO_IN_OWL,
    OWL,
    RDF,
    RDFS,
    SKOS,
    Ontology,
    short_id,
)
from dkplm.graph.readers.wikidata import EVERY_LANGUAGE, warn_of_language
from dkplm.graph.store import normalise_title

_SYNTAXES = {
    "ntriples": pyoxigraph.RdfFormat.N_TRIPLES,
    "nquads": pyoxigraph.RdfFormat.N_QUADS,
    "turtle": pyoxigraph.RdfFormat.TURTLE,
    "trig": pyoxigraph.RdfFormat.TRIG,
    "n3": pyoxigraph.RdfFormat.N3,
    "rdfxml": pyoxigraph.RdfFormat.RDF_XML,
    "jsonld": pyoxigraph.RdfFormat.JSON_LD,
}
_BASE = "relative:/"
"""Stands in for a missing base IRI, so that ids do not depend on where the file is."""

_SCHEMA_ORG = ("http://schema.org/", "https://schema.org/")
_LABELS = {f"{RDFS}label", f"{SKOS}prefLabel", *(f"{site}name" for site in _SCHEMA_ORG)}
_EXACT_SYNONYMS = {
    *(f"{SKOS}altLabel", f"{SKOS}hiddenLabel", f"{OBO_IN_OWL}hasExactSynonym", f"{OBO_IN_OWL}shorthand"),
    *(ALTERNATIVE_TERM, *(f"{site}alternateName" for site in _SCHEMA_ORG)),
}
_NAMES = _LABELS | _EXACT_SYNONYMS | {f"{OBO_IN_OWL}has{scope}Synonym" for scope in ("", "Related", "Broad", "Narrow")}
_RENAMED = {f"{RDFS}subClassOf": IS_A, f"{OWL}equivalentClass": EQUIVALENT_TO}
_TERM_TYPES = {f"{OWL}Class", f"{RDFS}Class", f"{OWL}NamedIndividual", f"{OWL}Thing", f"{SKOS}Concept"}
_OBSOLETE_TYPES = {f"{OWL}DeprecatedClass", f"{OWL}DeprecatedProperty", f"{OBO_IN_OWL}ObsoleteClass"}
_SKOS_RELATIONS = {f"{SKOS}broader", f"{SKOS}narrower", f"{SKOS}related"}
"""These hold a thesaurus together, even where it declares them as annotations."""
_FILLERS = (f"{OWL}someValuesFrom", f"{OWL}hasValue", f"{OWL}onClass")
_LOWER_BOUNDS = (f"{OWL}qualifiedCardinality", f"{OWL}minQualifiedCardinality")
_EXPRESSION_PARTS = {f"{OWL}onProperty", f"{OWL}intersectionOf", f"{RDF}first", f"{RDF}rest", *_FILLERS, *_LOWER_BOUNDS}


def read_rdf(path: Path, facts: Facts, options: ReadOptions) -> None:
    """Adds the statements between IRIs, the relations that OWL writes as restrictions, and the names."""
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


def _statements(path: Path, syntax: pyoxigraph.RdfFormat) -> Iterator[Quad]:
    with open_bytes(path) as stream:
        try:
            quads = pyoxigraph.parse(_as_utf8(stream, syntax), syntax, base_iri=_BASE, lenient=True)
            yield from tracked(quads, f"Reading {path}", "statements")
        except expat.ExpatError as error:
            cause = f"not valid XML ({expat.ErrorString(error.code)}). Check that the file is whole."
            raise RecordError(path, f"line {error.lineno}", cause) from None
        except SyntaxError as error:
            detail = re.sub(r"^Parser error [^:]*: ", "", first_line(error))
            cause = f"not valid {syntax.name} ({detail[:200]}). Correct it, or name its syntax with --format."
            raise DkplmError(f"{path}{f', line {error.lineno}' if error.lineno else ''}: {cause}") from None


def _as_utf8(stream: IO[bytes], syntax: pyoxigraph.RdfFormat) -> IO[bytes]:
    """pyoxigraph reads only UTF-8 with no byte-order mark. XML in another encoding goes through Python's parser."""
    declared: list[str] = []
    if syntax == pyoxigraph.RdfFormat.RDF_XML:
        # This pass also refuses a file that was cut short, which pyoxigraph takes for a whole one.
        parser = expat.ParserCreate()
        parser.XmlDeclHandler = lambda _version, encoding, _standalone: declared.append(encoding or "utf-8")
        parser.ParseFile(stream)
        stream.seek(0)
    if declared and declared[0].lower() != "utf-8":
        return io.BytesIO(ElementTree.canonicalize(from_file=io.BytesIO(stream.read())).encode())
    stream.seek(3 if stream.read(3) == BOM_UTF8 else 0)
    return stream


def _id(node: NamedNode) -> str:
    return short_id(node.value).removeprefix(_BASE)


class _Reader:
    def __init__(self, ontology: Ontology, is_wikidata: bool) -> None:
        self.ontology, self.is_wikidata = ontology, is_wikidata
        self.facts, self.language = ontology.facts, ontology.options.language
        self.languages: set[str] = set()
        self._article = f"https://{self.language}.wikipedia.org/wiki/"
        self._expressions: dict[BlankNode, dict[str, object]] = defaultdict(dict)
        self._described: list[tuple[str, str, BlankNode]] = []
        """Each term that is a subclass or an instance of a class expression, which of the two, and the expression."""

    def add(self, quad: Quad) -> None:
        subject, predicate, target = quad.subject, _id(quad.predicate), quad.object
        if isinstance(subject, BlankNode) and predicate in _EXPRESSION_PARTS:
            self._expressions[subject][predicate] = target
        elif isinstance(target, Literal):
            self.facts.skipped["literals"] += 1
            if isinstance(subject, NamedNode):
                self._add_literal(subject, predicate, target)
        elif isinstance(subject, NamedNode) and isinstance(target, NamedNode):
            self._add_link(_id(subject), _RENAMED.get(predicate, predicate), _id(target))
        elif isinstance(subject, NamedNode) and isinstance(target, BlankNode) and predicate in (*_RENAMED, INSTANCE_OF):
            self._described.append((_id(subject), INSTANCE_OF if predicate == INSTANCE_OF else IS_A, target))
        else:
            self.facts.skipped["blank nodes"] += 1

    def _add_literal(self, subject: NamedNode, predicate: str, literal: Literal) -> None:
        if predicate == f"{OWL}deprecated" and literal.value.lower() in ("true", "1"):
            self.ontology.obsolete.add(_id(subject))
        if predicate not in _NAMES:
            if literal.language in (None, self.language):
                self.facts.values.add(_id(subject), predicate, literal.value)
            return
        tag, thing = (literal.language or "").lower(), _id(subject)
        self.languages.add(tag)
        # Wikidata's regional names, such as those in "en-gb", repeat its own for the language.
        is_regional = not self.is_wikidata and tag.partition("-")[0] == self.language
        if not (tag in (self.language, EVERY_LANGUAGE, "") or is_regional) or (self.is_wikidata and "/" in thing):
            return
        self.languages.add(self.language if is_regional else tag)
        if predicate in _LABELS:
            self.ontology.name(thing, literal.value, is_label=True, in_language=tag == self.language)
        else:
            exact = predicate in _EXACT_SYNONYMS
            self.ontology.synonym(thing, literal.value, exact=exact, in_language=tag == self.language)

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
        elif relation == INSTANCE_OF and (tail.startswith((OWL, RDF, RDFS)) or tail == f"{SKOS}ConceptScheme"):
            ontology.schema.add(head)
            if tail == f"{OWL}AnnotationProperty" and head not in _SKOS_RELATIONS:
                ontology.annotations.add(head)
        elif relation.startswith((OWL, OBO_IN_OWL)) and relation != f"{OWL}sameAs":
            self.facts.skipped["schema and annotations"] += 1
        else:
            ontology.link(head, relation, tail)

    def finish(self) -> None:
        ontology = self.ontology
        for term, relation, expression in self._described:
            implied = list(self._implied(expression, relation, set()))
            self.facts.skipped["class expressions"] += not implied
            for relation_and_tail in implied:
                ontology.link(term, *relation_and_tail)
        if ontology.terms:
            ontology.annotations |= {f"{RDFS}seeAlso", f"{RDFS}isDefinedBy"}
        ontology.finish()

    def _implied(self, node: object, relation: str, seen: set[object]) -> Iterator[tuple[str, str]]:
        """The relation and the tail of each fact that holds for whatever has `relation` to this class expression.

        A union, a complement or an "only" restriction implies none.
        """
        if isinstance(node, NamedNode):
            yield relation, _id(node)
        if not isinstance(node, BlankNode) or node in seen:
            return
        parts, seen = self._expressions.get(node, {}), seen | {node}
        cell = parts.get(f"{OWL}intersectionOf")
        while isinstance(cell, BlankNode) and cell not in seen:
            seen.add(cell)
            yield from self._implied(self._expressions[cell].get(f"{RDF}first"), relation, seen)
            cell = self._expressions[cell].get(f"{RDF}rest")
        bounds = [bound.value for key in _LOWER_BOUNDS if isinstance(bound := parts.get(key), Literal)]
        exists = f"{OWL}onClass" not in parts or any(bound != "0" for bound in bounds)
        if exists and relation in (IS_A, INSTANCE_OF) and isinstance(on := parts.get(f"{OWL}onProperty"), NamedNode):
            for filler in _FILLERS:
                yield from self._implied(parts.get(filler), _id(on), seen)
