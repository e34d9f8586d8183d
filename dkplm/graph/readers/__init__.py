"""Chooses the reader of each of a graph's files: by its name or, where that leaves it open, by its first bytes."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.files import check_readable, plain_name
from dkplm.data.opening import JSON_SUFFIXES, Opening
from dkplm.data.tables import TableFormat
from dkplm.graph.options import GraphFormat, ReadOptions
from dkplm.graph.readers.entity_columns import SharedIdError
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.id_tables import is_openke, read_openke
from dkplm.graph.readers.nodes import read_neo4j_json
from dkplm.graph.readers.obo import read_obo, read_obographs
from dkplm.graph.readers.rdf import read_rdf
from dkplm.graph.readers.tabular import read_triple_table
from dkplm.graph.readers.umls import read_umls, rrf_files
from dkplm.graph.readers.wikidata import read_wikidata_json

log = logging.getLogger(__name__)

_BY_SUFFIX: dict[str, GraphFormat] = {
    ".nt": "ntriples",
    ".nq": "nquads",
    ".ttl": "turtle",
    ".trig": "trig",
    ".n3": "n3",
    ".jsonld": "jsonld",
    ".obo": "obo",
    ".rrf": "umls",
}
_BY_JSON_KEYS: dict[GraphFormat, str] = {
    "obographs": r'"graphs"\s*:',
    "jsonld": r'"@(context|graph|id)"\s*:',
    "neo4j": r'"type"\s*:\s*"(node|relationship)"',
    "wikidata": r'"(claims|sitelinks)"\s*:|"labels"\s*:\s*\{\s*"[\w-]+"\s*:\s*\{',
    "auto": r'(?i)"(tail|object|obj|target|dst|node2|[to]|name|label|title|parents?)(_?ids?)?"\s*:',
}
_READERS = {
    **dict.fromkeys(get_args(TableFormat), read_triple_table),
    "openke": read_openke,
    "wikidata": read_wikidata_json,
    "obo": read_obo,
    "obographs": read_obographs,
    "umls": read_umls,
    "neo4j": read_neo4j_json,
}


def detect_format(path: Path) -> GraphFormat:
    """The format, or "auto" for a table, which `read_table` looks into."""
    if path.is_dir():
        return "umls" if rrf_files(path) else "openke"
    opening = Opening(path)
    suffix, head = opening.suffix, opening.text
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if re.match("(MR|RXN)(REL|CONSO)", plain_name(path).name.upper()) and suffix not in (".csv", ".tsv"):
        return "umls"
    if suffix in JSON_SUFFIXES:
        return next((found for found, keys in _BY_JSON_KEYS.items() if re.search(keys, head)), "wikidata")
    if opening.xml_root == "RDF":
        return "rdfxml"
    is_xml = re.match(r"<(\?xml|!|rdf:RDF\b|Ontology\s)", head) is not None
    other_owl = r"<Ontology\s" if is_xml else r"^(Prefix|Ontology)(\(|: +(\w*: +)?<)"
    is_other_owl = re.search(other_owl, head, re.MULTILINE) and not re.search(r"<\S*RDF\b", head)
    if is_other_owl or suffix in (".owx", ".ofn", ".omn"):
        raise DkplmError(
            f"{path}: is OWL in its XML, functional or Manchester syntax, which cannot be read. "
            "Save it as RDF/XML or Turtle, with Protégé or `robot convert`."
        )
    if is_xml:
        if "22-rdf-syntax-ns#" not in head:
            raise DkplmError(f"{path}: is XML, but not RDF/XML. Save its triples as a table, or as RDF.")
        return "rdfxml"
    if re.match(r"(!.*\n\s*)*(format-version:|\[Term\])", head):
        return "obo"
    if suffix in (".owl", ".rdf", ".rdfs") or re.match(r"(#.*\n\s*)*@(prefix|base)\s", head):
        return "turtle"
    if re.match(r"(#.*\n\s*)*<[^<>\s]+>\s+<[^<>\s]+>\s+\S.*\.\s*$", head, re.MULTILINE):
        return "ntriples"
    return "openke" if is_openke(path) else "auto"


def read_file(path: Path, facts: Facts, options: ReadOptions) -> None:
    """Adds one file's triples and names."""
    found = detect_format(path) if options.format == "auto" else options.format
    _READERS.get(found, read_rdf)(path, facts, replace(options, format=found, language=options.language.lower()))


def read_facts(paths: Sequence[StrPath], options: ReadOptions | None = None) -> Facts:
    """The triples of all the files, and any names that come with them."""
    if not paths:
        raise DkplmError("no triples were given. Name at least one file.")
    for path in paths:
        check_readable(path)
    options = options or ReadOptions()
    try:
        facts = _read_files(paths, options)
    except SharedIdError as error:
        log.info("%s, so ids become TYPE:ID.", error)
        facts = _read_files(paths, replace(options, ids="typed"))
        if bare := next((one for one in facts.first_types if one in facts.entities), None):
            remedy = "Give each id its type, or pass `--ids shared` if an id names one thing."
            raise DkplmError(f"{error}, and {excerpt(bare)} also stands with no type. {remedy}") from None
    if not len(facts):
        found = ", ".join(f"{count:,} {cause}" for cause, count in (+facts.skipped).items()) or "nothing"
        remedy = "Add a file with some, or name a column of tails with --relation-columns."
        raise DkplmError(f"{paths[0]}: no statement joins two entities (skipped: {found}). {remedy}")
    return facts


def _read_files(paths: Sequence[StrPath], options: ReadOptions) -> Facts:
    facts = Facts(options.ids)
    for path in paths:
        before = facts.count_records()
        read_file(Path(path), facts, options)
        if facts.count_records() == before:
            raise DkplmError(f"{path}: holds no triples. Name a file with a head, a relation and a tail on each row.")
    return facts
