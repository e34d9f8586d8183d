"""Wikidata's JSON dump, which holds one entity a line."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from dkplm.core.errors import RecordError, StrPath, excerpt
from dkplm.core.progress import tracked
from dkplm.data.files import read_json, read_lines
from dkplm.data.opening import Opening
from dkplm.data.readings import report_reading
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.spelling import DAY, EVERY_LANGUAGE, date_text, number_text
from dkplm.graph.store import normalise_title

log = logging.getLogger(__name__)

_NOT_VALUES = ("external-id", "commonsMedia", "geo-shape", "tabular-data", "musical-notation")
"""These point into other databases and to files. They are most of a dump's literals."""


def read_wikidata_json(path: Path, facts: Facts, options: ReadOptions) -> None:
    """Adds the statements between items, the items' names and values, and the properties' names."""
    language = options.language
    languages: set[str] = set()
    # Line by line unless it is indented, since a dump is too large to parse, and a filtered one is seldom valid JSON.
    is_indented = re.match(r"\[?\s*\{\s*\n", Opening(path).text)
    lines = [(1, orjson.dumps(read_json(path)).decode())] if is_indented else read_lines(path)
    for line, text in tracked(lines, f"Reading {path}", "lines"):
        if not (text := text.strip().removeprefix("[").removesuffix("]").removesuffix(",")):
            continue
        try:
            for entity in _entities(orjson.loads(f"[{text}]")):
                if not isinstance(entity["id"], str):
                    raise TypeError
                facts.add(_statements(entity, facts, language))
                _add_names(entity, facts, language)
                languages.update(entity.get("labels") or ())
        except orjson.JSONDecodeError as error:
            cause = f"not one whole JSON entity ({error.msg}): {excerpt(text)}. Put each on a line of its own."
            raise RecordError(path, f"line {line}", cause) from None
        except (KeyError, TypeError, AttributeError) as error:
            lacks = f", as it lacks {error}" if isinstance(error, KeyError) else ""
            cause = f"{excerpt(text)} is not a Wikidata entity{lacks}. Save other triples as a table or as RDF."
            raise RecordError(path, f"line {line}", cause) from None
    warn_of_language(path, language, languages)
    report_reading(path, f"Wikidata's JSON dump, with names in {language}")


def _entities(records: list[Any]) -> Iterator[Any]:
    """Wikidata's API and its pages of data hold theirs under one key."""
    for record in records:
        yield from record["entities"].values() if "entities" in record else [record]


def warn_of_language(path: StrPath, language: str, found: set[str]) -> None:
    if found - {"", EVERY_LANGUAGE} and language not in found:
        log.warning("%s: no label is in --language %s. It has %s.", path, language, excerpt(sorted(found)))


def _statements(entity: dict[str, Any], facts: Facts, language: str) -> Iterator[tuple[str, str, str]]:
    # Old dumps write an empty object as [].
    for relation, claims in (entity.get("claims") or {}).items():
        has_preferred = any(claim.get("rank") == "preferred" for claim in claims)
        for claim in claims:
            snak = claim["mainsnak"]
            if claim.get("rank") == "deprecated":
                facts.skipped["deprecated"] += 1
            elif snak["snaktype"] != "value":
                facts.skipped["valueless"] += 1
            elif snak["datavalue"]["type"] != "wikibase-entityid":
                # Beside a preferred value, the others are mostly former ones, such as the populations of other years.
                is_best = not has_preferred or claim.get("rank") == "preferred"
                facts.add_value(entity["id"], relation, *(_value(snak, language) if is_best else ("", "")))
            elif entity["type"] == "item" and (value := snak["datavalue"]["value"])["entity-type"] == "item":
                yield entity["id"], relation, str(value.get("id") or f"Q{value['numeric-id']}")
            else:
                facts.skipped["not between items"] += 1


def _value(snak: dict[str, Any], language: str) -> tuple[str, str]:
    """A literal's text, if it is a value, and the id of its unit."""
    kind, value = snak["datavalue"]["type"], snak["datavalue"]["value"]
    if kind == "quantity":
        return number_text(value["amount"]), value.get("unit", "1").rpartition("/")[2].removeprefix("1")
    if kind == "time":
        return date_text(value["time"], value.get("precision", DAY)), ""
    if kind == "globecoordinate":
        return f"{round(value['latitude'], 5)}, {round(value['longitude'], 5)}", ""
    if kind == "monolingualtext":
        return value["text"] if value["language"] in (language, EVERY_LANGUAGE) else "", ""
    return value if kind == "string" and snak.get("datatype") not in _NOT_VALUES else "", ""


def _add_names(entity: dict[str, Any], facts: Facts, language: str) -> None:
    labels, aliases, links = (entity.get(key) or {} for key in ("labels", "aliases", "sitelinks"))
    identifier, names = entity["id"], facts.names
    if label := labels.get(language) or labels.get(EVERY_LANGUAGE):
        (names.relation_labels if entity["type"] == "property" else names.labels).add(identifier, label["value"])
    for alias in dict.fromkeys(name["value"] for code in (language, EVERY_LANGUAGE) for name in aliases.get(code, ())):
        (names.relation_aliases if entity["type"] == "property" else names.aliases).add(identifier, alias)
    if entity["type"] == "property" and (description := (entity.get("descriptions") or {}).get(language)):
        facts.describe(identifier, description["value"], in_language=True)
    if link := links.get(f"{language.replace('-', '_')}wiki"):
        names.titles.add(identifier, normalise_title(link["title"]))
