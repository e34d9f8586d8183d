"""The dictionary from names to entities, made from a graph's names and its learnt anchors."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dkplm.core.progress import progress
from dkplm.core.ragged import ranges, starts_of
from dkplm.graph.store import Graph
from dkplm.text.linker.anchors import read_counts
from dkplm.text.linker.kinds import PERSON, classify
from dkplm.text.linker.lexicon import breadth, nationalities
from dkplm.text.linker.names import ADJECTIVE, ALIAS, ANCHOR, LABEL, Names, graph_names, plurals
from dkplm.text.linker.phrases import distinct, look_up, phrase_keys, run_starts
from dkplm.text.linker.words import CAPITAL, CASELESS, LOWER, UPPER, Words

MAX_SENSES = 64
"""Entities kept for one name: those most linked to, then those with the most edges."""
CHUNK = 20_000
USES_PER = 300_000
"""In a graph with more labels than this, a word's uses are counted per so many, to keep their meaning at any size."""


@dataclass(frozen=True, kw_only=True)
class Index:
    """The name `keys[k]` has the senses `offsets[k]:offsets[k + 1]`, each an entity that it may mean."""

    keys: np.ndarray
    beginnings: np.ndarray
    offsets: np.ndarray
    seen: np.ndarray
    """[names, 2]: learnt documents that hold the name without a capital, and with one."""
    linked: np.ndarray
    """[names, 2]: those in which it is a link, even to something that the graph lacks."""
    entity: np.ndarray
    source: np.ndarray
    cases: np.ndarray
    accents: np.ndarray
    links: np.ndarray
    """[senses, 2]: those in which it links to this entity."""
    words: np.ndarray
    uses: np.ndarray
    """[words, 3]: how often longer labels hold the word in lower case, capitalised at their end, and as a person's
    first or last name."""
    vocabulary: np.ndarray
    zipf: np.ndarray
    """For each word of the language's `vocabulary`, log10 of its occurrences in a billion words."""
    kind: np.ndarray
    """For each entity, one of those in `kinds`."""
    is_class: np.ndarray
    """For each entity, whether others are instances of it, by the relation that the most entities have."""
    breadth: np.ndarray
    language: np.ndarray
    """Both have one item: see `lexicon.breadth`."""

    def uses_of(self, hashes: np.ndarray) -> np.ndarray:
        """The `uses` of some words, as three rows of logarithms."""
        return np.log1p(_values(self.words, self.uses, hashes)).T

    def zipf_of(self, keys: np.ndarray) -> np.ndarray:
        return _values(self.vocabulary, self.zipf, keys)


def _values(keys: np.ndarray, values: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The values of the keys asked for, and 0 for those that are missing."""
    asked, back = np.unique(asked, return_inverse=True)
    rows = look_up(keys, asked)[back]
    found = np.zeros((len(rows), *values.shape[1:]))
    found[rows >= 0] = values[rows[rows >= 0]]
    return found


def _chunks(texts: pa.Array) -> Iterator[tuple[slice, Words]]:
    for first in range(0, len(texts), CHUNK):
        yield slice(first, first + CHUNK), Words(texts[first : first + CHUNK].to_pylist())


class _Collector:
    """Gathers one row for each spelling of each sense."""

    def __init__(self) -> None:
        self.parts: dict[str, list[np.ndarray]] = defaultdict(list)
        self.labels = 0
        self._add(Words([]), np.empty(0, np.int32), LABEL, np.empty(0, np.int32))

    def add(self, names: Names, links: np.ndarray | None = None) -> None:
        links = np.zeros(len(names.entities), np.int32) if links is None else links
        with progress("Indexing names", len(links), "name") as bar:
            for chunk, words in _chunks(names.texts):
                self._add(words, names.entities[chunk], names.source, links[chunk])
                bar.update(len(links[chunk]))

    def _add(self, words: Words, entities: np.ndarray, source: int, links: np.ndarray) -> None:
        keys, beginnings = phrase_keys(words)
        first, stop = words.bounds[:-1], words.bounds[1:]
        columns = {
            "key": keys,
            "entity": entities.astype(np.int32),
            "source": np.full(len(keys), source, np.uint8),
            "cases": words.case(first, stop).astype(np.uint8),
            "accents": words.accents(first, stop),
            "links": links.astype(np.int32),
        }
        for name, column in columns.items():
            self.parts[name].append(column[keys > 0])
        self.parts["beginnings"].append(beginnings)
        if source == LABEL:
            self.labels += len(keys)
            each = np.arange(len(words))
            is_part, is_last = (stop - first)[words.text] > 1, each + 1 == stop[words.text]
            is_lower = words.case(each, each + 1) == LOWER
            self.parts["lower"].append(words.hash[is_part & is_lower])
            self.parts["last"].append(words.hash[is_part & ~is_lower & is_last])
            is_end = is_part & (is_last | (each == first[words.text]))
            self.parts["end"].append(words.hash[is_end])
            self.parts["end_of"].append(entities[words.text[is_end]].astype(np.int32))

    def take(self, name: str) -> np.ndarray:
        return np.concatenate(self.parts.pop(name))


def _word_uses(found: _Collector, kind: np.ndarray) -> dict[str, np.ndarray]:
    personal = found.take("end")[kind[found.take("end_of")] == PERSON]
    places = [np.sort(hashes) for hashes in (found.take("lower"), found.take("last"), personal)]
    words = distinct(np.concatenate(places))
    uses = np.stack([hashes.searchsorted(words, "right") - hashes.searchsorted(words) for hashes in places], axis=1)
    return {"words": words, "uses": (uses * min(1, USES_PER / max(found.labels, 1))).astype(np.float32)}


def _nearly_all(cases: np.ndarray, case: int) -> bool:
    return bool(np.sum(cases == case) > 0.9 * len(cases))


def _senses(found: _Collector, graph: Graph) -> dict[str, np.ndarray]:
    """Merges the spellings of each name and entity, and keeps each name's likeliest entities."""
    key, entity = found.take("key"), found.take("entity")
    order = np.argsort(key)
    firsts = run_starts(key[order])
    keys = key[order[firsts]]
    name = np.repeat(np.arange(len(keys)), np.diff(firsts, append=len(key)))
    order = order[np.argsort(name << 32 | entity[order], kind="stable")]
    firsts = run_starts(name, entity[order])
    name, entity = name[firsts], entity[order[firsts]]
    cases, links, source = (found.take(column)[order] for column in ("cases", "links", "source"))
    has_capital = cases & (LOWER | CASELESS) == 0
    if _nearly_all(cases[source <= ALIAS], UPPER):
        # A catalogue typed in capitals does not mean that "NUT" is an acronym.
        cases[cases == UPPER] = LOWER | CAPITAL | UPPER
    senses = {
        "entity": entity,
        "source": np.minimum.reduceat(source, firsts),
        "cases": np.bitwise_or.reduceat(cases, firsts),
        "accents": np.bitwise_or.reduceat(found.take("accents")[order], firsts),
        "links": np.add.reduceat(np.stack([links * ~has_capital, links * has_capital], axis=1), firsts, dtype=np.int32),
    }
    sizes = np.bincount(name, minlength=len(keys))
    crowded = np.flatnonzero(sizes[name] > MAX_SENSES)
    degree = np.diff(graph.offsets)[entity[crowded]]
    order = np.arange(len(name))
    order[crowded] = crowded[np.lexsort((-degree, -senses["links"][crowded].sum(axis=1), name[crowded]))]
    kept = order[ranges(starts_of(sizes)[:-1], np.minimum(sizes, MAX_SENSES))]
    offsets = starts_of(np.minimum(sizes, MAX_SENSES))
    return {"keys": keys, "offsets": offsets} | {field: column[kept] for field, column in senses.items()}


def _by_name(keys: np.ndarray, counts: pa.Table) -> np.ndarray:
    occurrences = np.zeros((len(keys), 2), np.int32)
    documents = counts["documents"].to_numpy()
    for chunk, words in _chunks(counts["name"].combine_chunks()):
        rows = look_up(keys, phrase_keys(words)[0])
        has_capital = words.has_capital(words.bounds[:-1], words.bounds[1:])
        np.add.at(occurrences, (rows[rows >= 0], has_capital[rows >= 0]), documents[chunk][rows >= 0])
    return occurrences


def _adjectives(found: _Collector, graph: Graph) -> Names:
    """Each nationality, as a name of the best-connected entity that has its country's name."""
    adjectives, places = nationalities()
    wanted = phrase_keys(Words(places))[0]
    key, entity = (np.concatenate(found.parts[column]) for column in ("key", "entity"))
    rows = np.flatnonzero(look_up(distinct(wanted), key) >= 0)
    rows = rows[np.argsort(np.diff(graph.offsets)[entity[rows]], kind="stable")]
    best = dict(zip(key[rows].tolist(), entity[rows].tolist(), strict=True))
    entities = np.array([best.get(place, -1) for place in wanted.tolist()])
    return Names(pa.array(adjectives), entities, ADJECTIVE).where(pa.array(entities >= 0))


def _frequencies(language: str) -> dict[str, np.ndarray]:
    from wordfreq import get_frequency_dict

    shares = get_frequency_dict(language)
    # Spellings that differ in their accents have one key, and the commonest comes first.
    vocabulary, first = np.unique(phrase_keys(Words(list(shares)))[0], return_index=True)
    return {"vocabulary": vocabulary, "zipf": 9 + np.log10(np.fromiter(shares.values(), np.float32)[first])}


def _general_knowledge(graph: Graph, language: str | None) -> dict[str, np.ndarray]:
    """What tells a name from an ordinary word. A narrow graph, which has no `language`, has no use for it."""
    if language is None:
        nothing = np.zeros(graph.num_entities, np.uint8)
        return {"vocabulary": np.empty(0, np.uint64), "zipf": np.empty(0), "kind": nothing, "is_class": nothing > 0}
    kind, is_class = classify(graph)
    return _frequencies(language) | {"kind": kind * (language == "en"), "is_class": is_class}


def build_index(graph: Graph) -> Index:
    found = _Collector()
    sources = list(graph_names(graph))
    for names in sources:
        found.add(names)
    width, language = breadth(np.sort(np.concatenate(found.parts["key"])))
    if _nearly_all(np.concatenate(found.parts["cases"]), LOWER):
        # A lexicon such as WordNet is about everything, and yet its common nouns are the point.
        width = 0.0
    if width > 0:
        found.add(_adjectives(found, graph))
    if width < 1:
        for names in sources:
            for plural in plurals(names):
                found.add(plural)
    del sources

    counts = read_counts(graph)
    linked = counts.filter(counts["entity"].is_valid())
    entities = graph.find(linked["entity"].to_pylist())
    anchors = Names(linked["name"].combine_chunks(), entities, ANCHOR).where(pa.array(entities >= 0))
    found.add(anchors, linked["documents"].to_numpy()[entities >= 0])

    fields = _general_knowledge(graph, language if width > 0 else None)
    fields |= _word_uses(found, fields["kind"])
    fields["beginnings"] = distinct(found.take("beginnings"))
    fields |= _senses(found, graph)
    fields["seen"] = _by_name(fields["keys"], counts.filter(counts["entity"].is_null()))
    fields["linked"] = _by_name(fields["keys"], linked)
    return Index(**fields, breadth=np.array([width]), language=np.array([language]))
