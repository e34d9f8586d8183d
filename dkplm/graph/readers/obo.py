"""OBO ontologies, in the flat file format and in its JSON form, OBO Graphs."""

import io
import re
from pathlib import Path
from typing import Any

from dkplm.core.errors import DkplmError, RecordError, excerpt, first_line
from dkplm.data.files import open_text, read_json
from dkplm.data.readings import report_reading
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import IS_A, Facts
from dkplm.graph.readers.ontology import ALTERNATIVE_TERM, EQUIVALENT_TO, INSTANCE_OF, Ontology, short_id

_TERM_TAGS = {"is_a": IS_A, "equivalent_to": EQUIVALENT_TO}
_READ_TAGS = {"id", "is_obsolete", "relationship", "intersection_of", *_TERM_TAGS}
_SYNONYM = re.compile(
    r'(?:(?P<old>exact|broad|narrow|related)_)?synonym:\s*(?P<text>"(?:[^"\\]|\\.)*")\s*(?P<scope>EXACT)?'
)
_JSON_RELATIONS = {"is_a": IS_A, "type": INSTANCE_OF}


def read_obo(path: Path, facts: Facts, options: ReadOptions) -> None:
    import fastobo

    ontology = Ontology(facts, options)
    ontology.relation_ids["instance_of"] = INSTANCE_OF
    try:
        for frame in fastobo.iter(_wanted_lines(path), threads=1):
            if isinstance(frame, fastobo.typedef.TypedefFrame):
                _add_relation(ontology, frame)
            else:
                _add_term(ontology, frame)
    except SyntaxError as error:
        cause = f"not valid OBO ({error.msg}). Correct the line, or use the ontology's OWL file."
        raise RecordError(path, f"line {error.lineno}", cause) from None
    ontology.finish()
    report_reading(path, f"an OBO ontology, with {options.synonyms} synonyms")


def _wanted_lines(path: Path) -> io.BytesIO:
    """The file with the lines that a graph does not need left empty, which keeps the line numbers.

    fastobo refuses a whole file for one bad date or cross-reference, and many published ontologies have one.
    """
    wanted, stanza = io.BytesIO(), ""
    with open_text(path) as lines:
        for line in map(str.strip, lines):
            stanza = line if line.startswith("[") else stanza
            wanted.write(f"{_simplified(line, stanza)}\n".encode())
    wanted.seek(0)
    return wanted


def _simplified(line: str, stanza: str) -> str:
    """A line in the form that fastobo accepts, or "". It cannot parse an instance, so each is given as a term."""
    tag, colon, value = line.partition(":")
    if not colon or " " in tag:
        return line.replace("[Instance]", "[Term]")
    if match := _SYNONYM.match(line):
        return f"synonym: {match['text']} {'EXACT' if match['scope'] or match['old'] == 'exact' else 'RELATED'} []"
    # A relation with a `gci_filler` holds only for some of the term's instances.
    if not stanza or "gci_filler=" in value:
        return ""
    if tag == "name":
        # Names hold braces and "!", which few files escape. A qualifier is `{key="value"}`, and a comment is spaced.
        return line if re.search(r'\{\S+="', line) else re.sub(r"(?<!\\)([{}]|(?<! )!)", r"\\\1", line)
    if tag == "instance_of":
        return f"relationship: instance_of {value}"
    if tag == "property_value":
        return line if stanza == "[Instance]" or value.strip().startswith(ALTERNATIVE_TERM) else ""
    return line if tag in _READ_TAGS or (stanza == "[Typedef]" and tag in ("xref", "is_metadata_tag")) else ""


def _id(ident: Any) -> str:
    return short_id(re.sub(r"\\(.)", r"\1", str(ident)))


def _add_names(ontology: Ontology, thing: str, frame: Any) -> None:
    for clause in frame:
        tag = clause.raw_tag()
        if tag == "name":
            ontology.name(thing, clause.name, is_label=True)
        elif tag == "synonym":
            ontology.synonym(thing, clause.synonym.desc, exact=clause.synonym.scope == "EXACT")
        elif tag == "property_value" and _id(clause.property_value.relation) == ALTERNATIVE_TERM:
            ontology.synonym(thing, str(clause.property_value.value), exact=True)
        elif tag == "is_obsolete" and clause.obsolete:
            ontology.obsolete.add(_id(frame.id))


def _add_term(ontology: Ontology, frame: Any) -> None:
    term = _id(frame.id)
    ontology.terms.add(term)
    _add_names(ontology, term, frame)
    for clause in frame:
        tag = clause.raw_tag()
        if tag in _TERM_TAGS:
            ontology.link(term, _TERM_TAGS[tag], _id(clause.raw_value()))
        elif tag in ("relationship", "intersection_of"):
            ontology.link(term, _id(clause.typedef) if clause.typedef else IS_A, _id(clause.term))
        elif tag == "property_value" and not isinstance(clause.property_value.value, str):
            ontology.link(term, _id(clause.property_value.relation), _id(clause.property_value.value))


def _add_relation(ontology: Ontology, frame: Any) -> None:
    """As in the mapping from OBO to OWL, `part_of` with the cross-reference BFO:0000050 has that id."""
    short = _id(frame.id)
    standard = [_id(clause.xref.id) for clause in frame if clause.raw_tag() == "xref" and ":" not in short]
    standard.sort(key=lambda one: not one.startswith(("BFO:", "RO:")))
    ontology.relation_ids[short] = relation = standard[0] if standard else short
    _add_names(ontology, relation, frame)
    if standard:
        ontology.synonym(relation, short, exact=True)
    if any(clause.raw_tag() == "is_metadata_tag" and clause.metadata_tag for clause in frame):
        ontology.annotations.add(short)


def read_obographs(path: Path, facts: Facts, options: ReadOptions) -> None:
    ontology = Ontology(facts, options)
    try:
        for graph in read_json(path)["graphs"]:
            for node in graph.get("nodes", ()):
                _add_node(ontology, node)
            for edge in graph.get("edges", ()):
                relation = _JSON_RELATIONS.get(edge["pred"]) or short_id(edge["pred"])
                ontology.link(short_id(edge["sub"]), relation, short_id(edge["obj"]))
            for axiom in graph.get("logicalDefinitionAxioms", ()):
                term = short_id(axiom["definedClassId"])
                for genus in axiom.get("genusIds", ()):
                    ontology.link(term, IS_A, short_id(genus))
                for part in filter(None, axiom.get("restrictions", ())):
                    ontology.link(term, short_id(part["propertyId"]), short_id(part["fillerId"]))
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"a record lacks {error}" if isinstance(error, KeyError) else excerpt(first_line(error))
        raise DkplmError(
            f"{path}: is not valid OBO Graphs JSON ({cause}). Use the ontology's OBO or OWL file."
        ) from None
    ontology.finish()
    report_reading(path, f"an ontology in OBO Graphs JSON, with {options.synonyms} synonyms")


def _add_node(ontology: Ontology, node: dict[str, Any]) -> None:
    thing, meta = short_id(node["id"]), node.get("meta") or {}
    if node.get("type") == "PROPERTY":
        ontology.schema.add(thing)
    elif "type" in node:
        ontology.terms.add(thing)
    if meta.get("deprecated"):
        ontology.obsolete.add(thing)
    ontology.name(thing, node.get("lbl", ""), is_label=True)
    for synonym in meta.get("synonyms", ()):
        ontology.synonym(thing, synonym["val"], exact=synonym["pred"] == "hasExactSynonym")
    for note in meta.get("basicPropertyValues", ()):
        if short_id(note["pred"]) == ALTERNATIVE_TERM:
            ontology.synonym(thing, note["val"], exact=True)
