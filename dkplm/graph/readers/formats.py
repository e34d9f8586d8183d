"""Tells a graph file's format from its name and, where a suffix serves several formats, from its first bytes."""

import re
from pathlib import Path

from dkplm.core.errors import DkplmError
from dkplm.data.compression import plain_name
from dkplm.data.opening import JSON_SUFFIXES, Opening
from dkplm.graph.readers.openke import is_openke
from dkplm.graph.readers.options import GraphFormat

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
_OTHER_OWL_SUFFIXES = (".owx", ".ofn", ".omn")


def detect_format(path: Path) -> GraphFormat:
    """The format, or "auto" for a table, which `read_table` looks into."""
    if path.is_dir():
        return "umls" if any(path.glob("MRREL.RRF*")) else "openke"
    opening = Opening(path)
    suffix, head = opening.suffix, opening.text
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if plain_name(path).name.upper().startswith(("MRREL", "MRCONSO")) and suffix not in (".csv", ".tsv"):
        return "umls"
    if suffix in JSON_SUFFIXES:
        if re.search(r'"graphs"\s*:', head):
            return "obographs"
        return "jsonld" if re.search(r'"@(context|graph|id)"\s*:', head) else "wikidata"
    if opening.xml_root == "RDF":
        return "rdfxml"
    is_xml = re.match(r"<(\?xml|!|rdf:RDF\b|Ontology\s)", head) is not None
    other_owl = r"<Ontology\s" if is_xml else r"^(Prefix|Ontology)(\(|: +(\w*: +)?<)"
    if suffix in _OTHER_OWL_SUFFIXES or (
        re.search(other_owl, head, re.MULTILINE) and not re.search(r"<\S*RDF\b", head)
    ):
        raise DkplmError(
            f"{path}: is OWL in its XML, functional or Manchester syntax, which cannot be read. "
            "Save it as RDF/XML or Turtle, with Protégé or `robot convert`."
        )
    if is_xml:
        if not re.search(r"22-rdf-syntax-ns#", head):
            raise DkplmError(f"{path}: is XML, but not RDF/XML. Save its triples as a table, or as RDF.")
        return "rdfxml"
    if head.startswith("format-version:"):
        return "obo"
    if suffix in (".owl", ".rdf", ".rdfs") or re.match(r"(#.*\n\s*)*@(prefix|base)\s", head):
        return "turtle"
    if re.match(r"(#.*\n\s*)*<[^<>\s]+>\s+<[^<>\s]+>\s+\S.*\.\s*$", head, re.MULTILINE):
        return "ntriples"
    return "openke" if is_openke(path) else "auto"
