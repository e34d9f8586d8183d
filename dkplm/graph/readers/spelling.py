"""The standard vocabularies' ids, and dates and numbers as a person would read them, however a format spells them."""

import re

RDF, RDFS = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://www.w3.org/2000/01/rdf-schema#"
OWL, SKOS = "http://www.w3.org/2002/07/owl#", "http://www.w3.org/2004/02/skos/core#"
OBO_IN_OWL, XSD = "http://www.geneontology.org/formats/oboInOwl#", "http://www.w3.org/2001/XMLSchema#"
SHACL, SWRL = "http://www.w3.org/ns/shacl#", "http://www.w3.org/2003/11/swrl#"

IS_A, INSTANCE_OF, EQUIVALENT_TO = "is_a", f"{RDF}type", "equivalent_to"
"""The ids of these relations, in every format that has them."""
EVERY_LANGUAGE = "mul"
"""Wikidata's code for a name that serves each language that has none of its own."""

_SHORTENED = re.compile(
    r"https?://(?:www\.wikidata\.org/(?:entity/([QP]\d+)|prop/direct/(P\d+))"
    r"|purl\.obolibrary\.org/obo/(?:([A-Za-z][A-Za-z0-9_]*)_([A-Za-z0-9.-]+)|[\w/.-]+#(\w+)))"
)
_WHOLE = re.compile(r"(-?\d+)\.0*")
_DATE = re.compile(r"\+?(-?)(\d{4,})-(0\d|1[0-2])-([0-3]\d)(?:[T ](\d\d:\d\d[\d:.]*))?(Z|[+-]\d\d:\d\d)?")
DAY, YEAR = 11, 9
"""Wikidata's codes for the precision of a date."""


def short_id(iri: str) -> str:
    """Wikidata's and the OBO Foundry's IRIs become their usual ids, such as Q42 and GO:0008150. Others stay whole."""
    if not (match := _SHORTENED.fullmatch(iri)):
        return iri
    return match[1] or match[2] or match[5] or f"{match[3]}:{match[4]}"


def last_word(iri: str) -> str:
    return re.split("[:#/]", iri)[-1]


def number_text(text: str) -> str:
    """Without a plus sign, or a fraction of zeros, so that 1994 and +1994.0 are one value."""
    text = text.removeprefix("+")
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def date_text(text: str, precision: int | None = None) -> str:
    """An ISO date without a time of midnight, and without the parts that are finer than its precision."""
    if not (match := _DATE.fullmatch(text)):
        return text
    minus, digits, month, day, time, zone = match.groups("")
    year, era = digits.lstrip("0") or "0", " BCE" * bool(minus)
    if precision == YEAR - 1:
        return f"{year[:-1]}0s{era}"
    if precision == YEAR - 2 and len(year) < 5:
        century = (int(year) + 99) // 100
        ending = {1: "st", 2: "nd", 3: "rd"}.get(0 if 10 < century < 14 else century % 10, "th")
        return f"{century}{ending} century{era}"
    parts = [part for part in (year, month, day)[: max(1, (precision or DAY) - YEAR + 1)] if part != "00"]
    return "-".join(parts) + (f" {time}{zone}" if precision is None and time.strip("0:.") else "") + era


def literal_text(text: str, datatype: str) -> str:
    """The value of a literal that has this XML Schema type, or "" for markup and binary data."""
    kind, text = last_word(datatype), text.strip()
    if kind in ("XMLLiteral", "HTML", "JSON", "base64Binary", "hexBinary"):
        return ""
    if kind in ("decimal", "double", "float", "int", "long") or kind.lower().endswith("integer"):
        return number_text(text)
    return date_text(text) if kind.startswith("date") else text
