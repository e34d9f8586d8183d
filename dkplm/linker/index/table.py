"""The dictionary from names to entities, as arrays that can be memory-mapped, and how it is built."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dkplm.core.progress import progress
from dkplm.core.ragged import distinct, look_up, ranges, run_starts, starts_of
from dkplm.graph.store import Graph
from dkplm.linker.index.anchors import read_counts
from dkplm.linker.index.kinds import OTHER, PERSON, classify
from dkplm.linker.index.names import (
    ALIAS,
    ANCHOR,
    LABEL,
    NATIONALITY,
    EntityNames,
    exact_names,
    shortened,
    term_variants,
    typed_forms,
)
from dkplm.linker.index.profile import Profile
from dkplm.linker.prose import read_pairs
from dkplm.linker.words import CAPITAL, CASELESS, LOWER, UPPER, Words, once_each, phrase_keys

MAX_SENSES = 64
"""Entities kept for one name: those most linked to, then those with the most edges."""
CHUNK = 20_000
USES_PER = 300_000
"""In a graph with more labels than this, a word's uses are counted per so many, to keep their meaning at any size."""
WIKI_LINK_RATE = np.array([0.25, 0.05])
"""`Index.link_rate` for a broad graph. Editors leave most mentions unlinked, familiar names above all."""
PRIOR_CHANCES = 50
KNOWN_KINDS = 0.01


@dataclass(frozen=True, kw_only=True)
class Index:
    """The name `keys[k]` has the senses `offsets[k]:offsets[k + 1]`. A sense is an entity that the name may mean."""

    keys: np.ndarray
    prefixes: np.ndarray
    """The keys of the first words of longer names."""
    offsets: np.ndarray

    # One row a name.
    seen: np.ndarray
    """[names, 2]: how many learnt documents hold the name without a capital, and how many with one."""
    linked: np.ndarray
    """[names, 2]: how many of those link it, to any entity, even one that the graph lacks."""

    # One row a sense.
    entity: np.ndarray
    source: np.ndarray
    """The most trusted of the sources in `names` that give the entity this name."""
    cases: np.ndarray
    accents: np.ndarray
    links: np.ndarray
    """[senses, 2]: how many learnt documents link the name to this entity."""

    # One row a word.
    words: np.ndarray
    uses: np.ndarray
    """[words, 3]: how often longer labels hold the word in lower case, capitalised at their end, and as a person's
    first or last name."""
    vocabulary: np.ndarray
    zipf: np.ndarray
    """For each word of the language's `vocabulary`, log10 of its occurrences in a billion words."""

    # One row an entity.
    kind: np.ndarray
    """One of those in `kinds`."""
    is_class: np.ndarray
    """Whether other entities are instances of it."""

    link_rate: np.ndarray
    """[2]: a name that is linked in this share of its documents is always a mention, without a capital and with one."""
    profile: np.ndarray
    language: np.ndarray
    profile_reason: np.ndarray
    """These three are single strings, from the graph's `Profile`."""

    def uses_of(self, hashes: np.ndarray) -> np.ndarray:
        """The `uses` of some words, as three rows of logarithms."""
        return np.log1p(_values(self.words, self.uses, hashes)).T

    def zipf_of(self, keys: np.ndarray) -> np.ndarray:
        return _values(self.vocabulary, self.zipf, keys)


def _values(keys: np.ndarray, values: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The values of the keys asked for, and 0 for those that are missing."""
    asked, back = once_each(asked)
    rows = look_up(keys, asked)[back]
    found = np.zeros((len(rows), *values.shape[1:]))
    found[rows >= 0] = values[rows[rows >= 0]]
    return found


def link_version(graph: Graph) -> int:
    """Models and shards record this. A graph links as it did when it was stored, so that they keep their results."""
    return 3 if graph.version >= 3 else 2


def _chunks(texts: pa.Array) -> Iterator[tuple[slice, Words]]:
    for first in range(0, len(texts), CHUNK):
        yield slice(first, first + CHUNK), Words(texts[first : first + CHUNK].to_pylist())


class _Collector:
    """Gathers one row for each spelling of each sense."""

    def __init__(self) -> None:
        self.columns: dict[str, list[np.ndarray]] = defaultdict(list)
        self.labels = 0
        self._add(Words([]), np.empty(0, np.int32), LABEL, np.empty(0, np.int32))

    def add(self, several: Iterable[EntityNames], links: np.ndarray | None = None) -> None:
        """`links` counts each name's documents, where the names are one set of anchors."""
        for names in several:
            counts = np.zeros(len(names.entities), np.int32) if links is None else links
            with progress("Indexing names", len(counts), "name") as bar:
                for chunk, words in _chunks(names.texts):
                    self._add(words, names.entities[chunk], names.source, counts[chunk])
                    bar.update(len(counts[chunk]))

    def _add(self, words: Words, entities: np.ndarray, source: int, links: np.ndarray) -> None:
        keys, prefixes = phrase_keys(words)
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
            self.columns[name].append(column[keys > 0])
        self.columns["prefixes"].append(prefixes)
        if source == LABEL:
            self.labels += len(keys)
            each = np.arange(len(words))
            is_part, is_last = (stop - first)[words.text] > 1, each + 1 == stop[words.text]
            is_lower = words.case(each, each + 1) == LOWER
            self.columns["lower"].append(words.hash[is_part & is_lower])
            self.columns["last"].append(words.hash[is_part & ~is_lower & is_last])
            is_end = is_part & (is_last | (each == first[words.text]))
            self.columns["end"].append(words.hash[is_end])
            self.columns["end_of"].append(entities[words.text[is_end]].astype(np.int32))

    def take(self, name: str) -> np.ndarray:
        return np.concatenate(self.columns.pop(name))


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
    degree = graph.degrees(entity[crowded])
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


def _nationalities(found: _Collector, graph: Graph) -> EntityNames:
    """Each nationality, as a name of the best-connected entity that has its country's name."""
    adjectives, places = zip(*read_pairs("nationalities"), strict=True)
    wanted = phrase_keys(Words(places))[0]
    key, entity = (np.concatenate(found.columns[column]) for column in ("key", "entity"))
    rows = np.flatnonzero(look_up(distinct(wanted), key) >= 0)
    rows = rows[np.argsort(graph.degrees(entity[rows]), kind="stable")]
    best = dict(zip(key[rows].tolist(), entity[rows].tolist(), strict=True))
    entities = np.array([best.get(place, -1) for place in wanted.tolist()])
    return EntityNames(pa.array(adjectives), entities, NATIONALITY).where(pa.array(entities >= 0))


def _frequencies(profile: Profile) -> dict[str, np.ndarray]:
    from wordfreq import get_frequency_dict

    # The small list ends at once in a million words. Only the broad profile tells rarer words apart.
    shares = get_frequency_dict(profile.language, "best" if profile.name == "broad" else "small")
    # Spellings that differ in their accents have one key, and the commonest comes first.
    vocabulary, first = np.unique(phrase_keys(Words(list(shares)))[0], return_index=True)
    return {"vocabulary": vocabulary, "zipf": 9 + np.log10(np.fromiter(shares.values(), np.float32)[first])}


def _entity_kinds(graph: Graph, profile: Profile) -> dict[str, np.ndarray]:
    if profile.name == "broad":
        kind, is_class = classify(graph)
        # In a graph with no classes, its commonest relation, such as a film's year, was taken for "instance of".
        if profile.language != "en" or link_version(graph) < 3 or np.mean(kind > OTHER) > KNOWN_KINDS:
            return {"kind": kind * (profile.language == "en"), "is_class": is_class}
    return {"kind": np.zeros(graph.num_entities, np.uint8), "is_class": np.zeros(graph.num_entities, bool)}


def _link_rate(seen: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """How thoroughly the learnt documents are linked: how often a name that is linked once is linked again.

    A few documents show little, so their rate stays low, and a name that they leave unlinked is not given up.
    """
    again, chances = (np.sum(counts[linked > 0] - 1) for counts in (linked, np.maximum(seen, linked)))
    return np.full(2, (again + PRIOR_CHANCES * WIKI_LINK_RATE.min()) / (chances + PRIOR_CHANCES))


def build_index(graph: Graph, profile: Profile, like: Index | None = None) -> Index:
    found = _Collector()
    own = exact_names(graph)
    own += list(shortened(graph, own))
    found.add(own)
    found.add([_nationalities(found, graph)] if profile.name == "broad" else term_variants(EntityNames.joined(own)))
    found.add(typed_forms(graph, EntityNames.joined(own)))
    del own

    counts = read_counts(graph)
    linked = counts.filter(counts["entity"].is_valid())
    entities = graph.find(linked["entity"].to_pylist())
    anchors = EntityNames(linked["name"].combine_chunks(), entities, ANCHOR).where(pa.array(entities >= 0))
    found.add([anchors], linked["documents"].to_numpy()[entities >= 0])

    fields = {"vocabulary": like.vocabulary, "zipf": like.zipf} if like else _frequencies(profile)
    fields |= _entity_kinds(graph, profile)
    fields |= _word_uses(found, fields["kind"])
    fields["prefixes"] = distinct(found.take("prefixes"))
    fields |= _senses(found, graph)
    fields["seen"] = _by_name(fields["keys"], counts.filter(counts["entity"].is_null()))
    fields["linked"] = _by_name(fields["keys"], linked)
    fields["link_rate"] = WIKI_LINK_RATE if profile.name == "broad" else _link_rate(fields["seen"], fields["linked"])
    texts = {"profile": profile.name, "language": profile.language, "profile_reason": profile.reason}
    return Index(**fields, **{field: np.array(text) for field, text in texts.items()})
