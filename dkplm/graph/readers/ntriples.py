"""N-Triples, from Wikidata or from anywhere else."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from urllib.parse import unquote

from dkplm.core.errors import RecordError, StrPath, excerpt
from dkplm.core.files import read_lines
from dkplm.core.progress import progress
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.wikidata import EVERY_LANGUAGE, warn_of_language
from dkplm.graph.store import normalise_title

_STATEMENT = re.compile(
    r"""\s* (?: <([^<>]+)> | _:[^\s<]+ )  \s* <([^<>]+)> \s*
    (?: <([^<>]+)> | _:\S+? | "((?>[^"\\]++|\\.)*+)" (?: @([A-Za-z0-9-]+) | \^\^<[^<>]+> )? )
    \s* \. \s* (?:\#.*)?""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|.)")
_ESCAPED = dict(zip("tbnrf\"'\\", "\t\b\n\r\f\"'\\", strict=True))
_WIKIDATA = re.compile(r"https?://www\.wikidata\.org/(?:entity/([QP]\d+)|prop/direct/(P\d+))")
_SKOS, _SCHEMA = "http://www.w3.org/2004/02/skos/core#", "http://schema.org/"
_LABELS = {"http://www.w3.org/2000/01/rdf-schema#label", f"{_SKOS}prefLabel", f"{_SCHEMA}name"}
_ALIASES = {f"{_SKOS}altLabel", f"{_SCHEMA}alternateName"}

Statement = tuple[int, str | None, str, str | None, str | None, str | None]
"""The line; the subject, predicate and object IRIs (None for a blank node); a literal object and its language."""


def read_ntriples(path: StrPath, facts: Facts, language: str) -> None:
    """Adds the statements between IRIs, and the labels and aliases. Wikidata's IRIs become its ids, such as Q42."""
    statements = _statements(path)
    top = list(islice(statements, 1000))
    # A Wikidata dump also describes itself, its pages and its statements, and none of that belongs in the graph.
    hosts = [re.match(r"https?://(www\.wikidata\.org|wikiba\.se)/", statement[1] or "") for statement in top]
    is_dump = any(host and host[1] == "wikiba.se" for host in hosts) or 2 * sum(map(bool, hosts)) > len(top)
    article = f"https://{language}.wikipedia.org/wiki/"
    languages = set()
    for line, subject, predicate, target, literal, tag in chain(top, statements):
        try:
            if literal is not None:
                facts.skipped["literals"] += 1
                if subject and (predicate in _LABELS or predicate in _ALIASES):
                    languages.add(tag := (tag or "").lower())
                    if tag in (language, EVERY_LANGUAGE, "") and (not is_dump or _WIKIDATA.fullmatch(subject)):
                        _add_name(facts, _id(subject), _unescape(literal), predicate in _LABELS, tag == language)
            elif subject is None or target is None:
                facts.skipped["blank nodes"] += 1
            elif predicate == f"{_SCHEMA}about" and subject.startswith(article):
                facts.names.titles.add(_id(target), normalise_title(unquote(_unescape(subject.removeprefix(article)))))
            else:
                head, relation, tail = _id(subject), _id(predicate), _id(target)
                if is_dump and head[0] + relation[0] + tail[0] != "QPQ":
                    facts.skipped["not between items"] += 1
                else:
                    facts.add([(head, relation, tail)])
        except (KeyError, ValueError, OverflowError):
            cause = "it has a backslash that starts no valid escape. Write a backslash itself as \\\\."
            raise RecordError(path, f"line {line}", cause) from None
    warn_of_language(path, language, languages)


def _statements(path: StrPath) -> Iterator[Statement]:
    with progress(f"Reading {path}", unit=" statements") as bar:
        for line, text in read_lines(path):
            if match := _STATEMENT.fullmatch(text):
                yield line, match[1], match[2], match[3], match[4], match[5]
                bar.update()
            elif text.strip() and not text.lstrip().startswith("#"):
                cause = f"found {excerpt(text)}, not N-Triples' `<subject> <predicate> <object> .` Mend the line."
                raise RecordError(path, f"line {line}", cause)


def _add_name(facts: Facts, identifier: str, name: str, is_label: bool, in_language: bool) -> None:
    names = facts.names if in_language else facts.neutral_names
    # Nothing in RDF says whether an IRI will turn out to be an entity or a relation.
    for pairs in (names.labels, names.relation_labels) if is_label else (names.aliases, names.relation_aliases):
        pairs.add(identifier, name)


def _id(iri: str) -> str:
    return (match[1] or match[2]) if (match := _WIKIDATA.fullmatch(iri)) else _unescape(iri)


def _unescape(text: str) -> str:
    if "\\" not in text:
        return text
    text = _ESCAPE.sub(lambda match: chr(int(match[1][1:], 16)) if match[1][1:] else _ESCAPED[match[1]], text)
    # Some writers spell one character as two UTF-16 halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16")
