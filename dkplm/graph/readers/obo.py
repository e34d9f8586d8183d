"""OBO ontologies, in the flat file format and in its JSON form, OBO Graphs."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from dkplm.core.errors import DkplmError, RecordError, excerpt, first_line
from dkplm.data.files import read_json, read_lines
from dkplm.data.readings import report_reading
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.ontology import ALTERNATIVE_TERM, BUILT_IN, PROPERTY_AXIOMS, Ontology
from dkplm.graph.readers.spelling import EQUIVALENT_TO, INSTANCE_OF, IS_A, last_word, literal_text, short_id

Clause = tuple[int, str, list[str], dict[str, str]]
"""A line's number, its tag, the words and quoted texts of its value, and its qualifiers."""

_LINKS = {"is_a": IS_A, "equivalent_to": EQUIVALENT_TO, "instance_of": INSTANCE_OF, "intersection_of": IS_A}
_SYNONYMS = ("synonym", "exact_synonym", "broad_synonym", "narrow_synonym", "related_synonym")
_READ_TAGS = {"id", "name", "is_obsolete", "relationship", "property_value", *_LINKS, *_SYNONYMS}
_TYPEDEF_TAGS = {"id", "name", "is_obsolete", "def", "xref", "is_metadata_tag", *_SYNONYMS}
_QUOTED = r'"(?>[^"\\]|\\.)*+"'
_TOKEN = re.compile(rf'({_QUOTED}|(?>[^\s\\"{{!]|\\.)(?>[^\s\\{{!]|\\.)*+)|\{{((?>{_QUOTED}|[^}}"])*+)\}}?|!.*')
_QUALIFIER = re.compile(rf"(\w++)\s*=\s*({_QUOTED}|[^\s,]*)")
_AFTER_NAME = re.compile(r'\s(?:!|\{[^\s=]++=").*')
"""Names hold braces and "!", which few files escape. A qualifier is `{key="value"}`, and a comment is spaced."""
_STANDARD_ID = re.compile(r"(BFO|RO):.*|(?!PMID|ISBN|PMC)[A-Za-z]+:(\d{7}|0\d{4,})")
_JSON_RELATIONS = {"is_a": IS_A, "subClassOf": IS_A, "type": INSTANCE_OF}


def read_obo(path: Path, facts: Facts, options: ReadOptions) -> None:
    ontology, relations = Ontology(facts, options), {}
    for kind, thing, clauses in _stanzas(path):
        if kind == "typedef":
            relations[thing] = clauses
            continue
        ontology.terms.add(thing)
        _add_names(ontology, thing, clauses)
        for line, tag, words, qualifiers in clauses:
            if tag in _LINKS and len(words) == 1:
                ontology.link(thing, _LINKS[tag], _id(words[0]), qualifiers)
            elif tag in ("relationship", "intersection_of") and len(words) == 2:
                ontology.link(thing, _id(words[0]), _id(words[1]), qualifiers)
            elif tag in ("relationship", *_LINKS):
                raise _invalid(path, line, f"`{tag}` cannot take {excerpt(words)}")
            elif tag == "property_value" and len(words) > 1:
                if words[1].startswith('"') or words[2:]:
                    _add_literal(ontology, thing, _id(words[0]), _text(words[1]), "".join(words[2:3]))
                elif kind == "instance":
                    ontology.link(thing, _id(words[0]), _id(words[1]), qualifiers)
    _add_relations(ontology, relations)
    ontology.finish()
    report_reading(path, f"an OBO ontology, with {options.synonyms} synonyms")


def _invalid(path: Path, line: int, cause: str) -> RecordError:
    return RecordError(path, f"line {line}", f"not valid OBO ({cause}). Correct it, or use the ontology's OWL file.")


def _stanzas(path: Path) -> Iterator[tuple[str, str, list[Clause]]]:
    """The kind, the id and the clauses of each term, instance and relation.

    Only the lines that a graph needs are parsed, as many published ontologies have a bad date or cross-reference.
    fastobo refuses those files, and does not give a clause's qualifiers.
    """
    kind, start = "", 0
    clauses: list[Clause] = []
    for line, text in chain(read_lines(path), [(0, "[end]")]):
        tag, colon, value = (text := text.strip()).partition(":")
        if heading := re.fullmatch(r"\[(\w+)\]\s*(!.*)?", text):
            if kind in ("term", "instance", "typedef"):
                if len(ids := [word for _, tag, words, _ in clauses if tag == "id" for word in words]) != 1:
                    raise _invalid(path, start, f"a stanza needs one id, and this has {excerpt(ids)}")
                yield kind, _id(ids[0]), clauses
            kind, start, clauses = heading[1].lower(), line, []
        elif text[:1] not in "!" and (not colon or " " in tag.rstrip()):
            raise _invalid(path, line, f"{excerpt(text)} is not a tag, a colon and a value")
        elif (tag := tag.rstrip()) == "name":
            clauses.append((line, tag, [_AFTER_NAME.sub("", value)], {}))
        elif tag in (_TYPEDEF_TAGS if kind == "typedef" else _READ_TAGS):
            tokens = _TOKEN.findall(value)
            if tag == "is_obsolete" and not re.match(r"\s*(true|false)\b", value, re.IGNORECASE):
                raise _invalid(path, line, f"`{tag}` is {excerpt(value.strip())}, not true or false")
            qualifiers = {key: _text(word) for _, braced in tokens for key, word in _QUALIFIER.findall(braced)}
            clauses.append((line, tag, [word for word, _ in tokens if word], qualifiers))


def _text(word: str) -> str:
    return _unescaped(word[1:-1] if word.startswith('"') else word)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: " " if match[1] in "ntW" else match[1], text) if "\\" in text else text


def _id(word: str) -> str:
    return short_id(_unescaped(word))


def _add_names(ontology: Ontology, thing: str, clauses: list[Clause], short: str = "") -> None:
    for _, tag, words, _ in clauses:
        if tag == "name":
            ontology.name(thing, _unescaped(words[0]), is_label=True)
        elif tag in _SYNONYMS and words and words[0].startswith('"'):
            ontology.synonym(thing, _text(words[0]), exact=tag == "exact_synonym" or words[1:2] == ["EXACT"])
        elif tag == "is_obsolete" and "".join(words).lower() == "true":
            ontology.obsolete.add(short or thing)


def _add_literal(ontology: Ontology, thing: str, attribute: str, text: str, datatype: str = "") -> None:
    if attribute == ALTERNATIVE_TERM:
        ontology.synonym(thing, text, exact=True)
    else:
        ontology.value(thing, attribute, literal_text(text, datatype))


def _add_relations(ontology: Ontology, typedefs: dict[str, list[Clause]]) -> None:
    """As in the mapping from OBO to OWL, `part_of` with the cross-reference BFO:0000050 has that id.

    A reference to a page or a paper is no id, and nor is one that two relations share.
    """
    xrefs = {
        short: {_id(words[0]) for _, tag, words, _ in clauses if tag == "xref" and words and ":" not in short}
        for short, clauses in typedefs.items()
    }
    uses = Counter(chain(*xrefs.values()))
    for short, clauses in typedefs.items():
        standard = [one for one in sorted(xrefs[short]) if uses[one] == 1 and _STANDARD_ID.fullmatch(one)]
        relation = min(standard, key=lambda one: not one.startswith(("BFO:", "RO:")), default=short)
        ontology.relation_ids[short] = relation
        # An attribute keeps its short id.
        for thing in dict.fromkeys([relation, short]):
            _add_names(ontology, thing, clauses, short)
            for text in [words[0] for _, tag, words, _ in clauses if tag == "def" and words]:
                ontology.describe(thing, _text(text))
        if standard:
            ontology.synonym(relation, short, exact=True)
        if ("is_metadata_tag", ["true"]) in (clause[1:3] for clause in clauses):
            ontology.annotations.add(short)


def read_obographs(path: Path, facts: Facts, options: ReadOptions) -> None:
    ontology = Ontology(facts, options)
    try:
        for graph in read_json(path)["graphs"]:
            for node in graph.get("nodes", ()):
                _add_node(ontology, node)
            for edge in graph.get("edges", ()):
                _add_edge(ontology, edge)
            for group in graph.get("equivalentNodesSets", ()):
                members = list(map(short_id, group.get("nodeIds", ())))
                head = short_id(group.get("representativeNodeId") or "".join(members[:1]))
                for tail in set(members) - {head}:
                    ontology.link(head, EQUIVALENT_TO, tail)
            for axiom in graph.get("logicalDefinitionAxioms", ()):
                term = short_id(axiom["definedClassId"])
                for genus in axiom.get("genusIds", ()):
                    ontology.link(term, IS_A, short_id(genus))
                for part in filter(None, axiom.get("restrictions", ())):
                    ontology.link(term, short_id(part["propertyId"]), short_id(part["fillerId"]))
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"a record lacks {error}" if isinstance(error, KeyError) else excerpt(first_line(error))
        remedy = "Use the ontology's OBO or OWL file."
        raise DkplmError(f"{path}: is not valid OBO Graphs JSON ({cause}). {remedy}") from None
    ontology.finish()
    report_reading(path, f"an ontology in OBO Graphs JSON, with {options.synonyms} synonyms")


def _add_edge(ontology: Ontology, edge: dict[str, Any]) -> None:
    head, relation, tail = (short_id(edge[key]) for key in ("sub", "pred", "obj"))
    word = last_word(relation) if ":" not in relation or relation.startswith(BUILT_IN) else ""
    if word in PROPERTY_AXIOMS:
        ontology.schema.add(head)
    notes = (edge.get("meta") or {}).get("basicPropertyValues", ())
    qualifiers = {last_word(note["pred"]): str(note["val"]) for note in notes}
    ontology.link(head, _JSON_RELATIONS.get(word, relation), tail, qualifiers)


def _add_node(ontology: Ontology, node: dict[str, Any]) -> None:
    thing, meta = short_id(node["id"]), node.get("meta") or {}
    if node.get("type") == "PROPERTY":
        ontology.schema.add(thing)
        ontology.describe(thing, (meta.get("definition") or {}).get("val", ""))
        if node.get("propertyType") == "ANNOTATION":
            ontology.annotations.add(thing)
    elif "type" in node:
        ontology.terms.add(thing)
    if meta.get("deprecated"):
        ontology.obsolete.add(thing)
    ontology.name(thing, node.get("lbl", ""), is_label=True)
    for synonym in meta.get("synonyms", ()):
        ontology.synonym(thing, synonym["val"], exact=synonym["pred"] == "hasExactSynonym")
    for note in meta.get("basicPropertyValues", ()):
        # The format does not say whether a note is a text or points to something.
        if not re.match("https?://", text := str(note.get("val", ""))):
            _add_literal(ontology, thing, short_id(note["pred"]), text)
