"""The names of a graph's entities: those that it lists, and the other forms of them that text uses."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from dkplm.core.deferred import Deferred
from dkplm.core.ragged import ranges
from dkplm.graph.arrays import first_of_each
from dkplm.graph.store import Graph
from dkplm.linker.prose import read_pairs
from dkplm.text.document import whole_characters

pc = Deferred("pyarrow.compute")
LABEL, ALIAS, NATIONALITY, SHORTENED, ANCHOR, PLURAL, VARIANT, TYPED = range(8)
"""Where a name comes from, the most trusted first. Titles and readable ids count as labels.

TYPED forms are too loose for running text. They serve questions and marked spans.
"""
DERIVED = (SHORTENED, PLURAL, VARIANT, TYPED)
"""The sources that rewrite one of the graph's own names."""

CATEGORY = 1 / 500
"""An entity that is joined to this share of all entities, as a genre is, is a category."""

_NAMESPACE = r"^(\w+://.*?/(resource|wiki)/|\w+://.*[/#]|/.*/|(\w+::)+|([a-z][a-z0-9]*:)+)([^_ ])"
_HAS_WORD = r"(^|[^\pL\pN])(\pL\pM*){2}|[\p{Han}\p{Hangul}]"
_ESCAPE = re.compile(r'(\\u[0-9a-fA-F]{4}|\\")+')
_IN_BRACKETS = r"^(.*\S)[ _]\([^()]+\)$|^(.+)（[^（）]+）$"
_WITH_COMMA = r"^([^,]*\pL), (\p{Lu}[^,]*)$"
_EDGES_READ = 64
_QUALIFIED_SHARE = 1 / 3
"""A comma is taken to introduce a qualifier if this share of a kind of names have a neighbour's label after theirs."""


@dataclass(frozen=True)
class EntityNames:
    texts: pa.Array
    entities: np.ndarray
    source: int

    @classmethod
    def joined(cls, several: Sequence["EntityNames"]) -> "EntityNames":
        """All the names, under the source of the first."""
        texts = pa.concat_arrays([names.texts for names in several])
        return cls(texts, np.concatenate([names.entities for names in several]), several[0].source)

    def where(self, chosen: pa.Array) -> "EntityNames":
        return EntityNames(self.texts.filter(chosen), self.entities[chosen.to_numpy(zero_copy_only=False)], self.source)

    def rewritten(self, pattern: str, replacement: str, source: int | None = None) -> "EntityNames":
        """The names that match, after the replacement."""
        found = self.where(pc.match_substring_regex(self.texts, pattern))
        texts = pc.replace_substring_regex(found.texts, pattern, replacement)
        return EntityNames(texts, found.entities, self.source if source is None else source)


def stored_names(graph: Graph) -> list[EntityNames]:
    """The graph's labels (empty where there is none), aliases and titles, still memory-mapped."""
    return [
        EntityNames(graph.labels.arrow(), np.arange(graph.num_entities, dtype=np.int32), LABEL),
        EntityNames(graph.aliases.arrow(), graph.alias_entities, ALIAS),
        EntityNames(graph.titles.arrow(), graph.title_entities, LABEL),
    ]


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _decoded(texts: pa.Array, mark: str, decode: Callable[[str], str]) -> pa.Array:
    """Only the few texts that hold the mark pass through Python."""
    marked = pc.match_substring(texts, mark)
    return pc.replace_with_mask(texts, marked, pa.array(map(decode, texts.filter(marked).to_pylist()), texts.type))


def _readable_ids(ids: EntityNames) -> EntityNames:
    """The ids that are words, without their namespace: "dbr:Marie_Curie", but not "Q7186", "/m/053_d" or "node_7"."""
    # Most ids of a large graph are plain codes, which this saves from the slower patterns.
    count, ids = len(ids.texts), ids.where(pc.invert(pc.match_substring_regex(ids.texts, "^[A-Z]?[0-9]+$")))
    texts = pc.replace_substring_regex(pc.utf8_trim(ids.texts, "<>"), _NAMESPACE, r"\5")
    texts = _decoded(texts, "%", unquote)
    words = EntityNames(pc.replace_substring(texts, "_", " "), ids.entities, LABEL)
    words = words.where(pc.match_substring_regex(words.texts, _HAS_WORD))

    stems = pc.replace_substring_regex(words.texts, r"\d+$", "#").dictionary_encode().indices.to_numpy()
    is_serial = _matches(words.texts, r"\d$") & (np.bincount(stems)[stems] > np.clip(count // 4, 3, 1000))
    # Random codes spell a word now and then, but words are not all of one length.
    sizes = pc.binary_length(words.texts).to_numpy() * _matches(words.texts, "^[[:alnum:]]*[a-z][[:alnum:]]*$")
    is_code = (sizes > 0) & (np.bincount(sizes)[sizes] > max(20, 0.8 * len(sizes)))
    return words.where(pa.array(~is_serial & ~is_code))


def _unescape(text: str) -> str:
    """Labels that were cut out of JSON or N-Triples often keep their escapes, as in "Pok\\u00E9mon"."""
    return whole_characters(_ESCAPE.sub(lambda run: json.loads(f'"{run[0]}"'), text))


def exact_names(graph: Graph) -> list[EntityNames]:
    """Every name that the graph itself gives: labels, readable ids, titles and aliases."""
    labels, aliases, titles = (
        replace(names, texts=_decoded(names.texts, "\\", _unescape)) for names in stored_names(graph)
    )
    unlabelled = pc.equal(labels.texts, "")
    ids = _readable_ids(EntityNames(graph.entity_ids.arrow(), labels.entities, LABEL).where(unlabelled))
    split_ids = ids.rewritten(r"(\p{Ll})(\p{Lu})", r"\1 \2", ALIAS)
    # With "the United States" as a name, the article would become part of the mention.
    return [
        replace(names, texts=pc.replace_substring_regex(names.texts, "^the ", ""))
        for names in (labels.where(pc.invert(unlabelled)), ids, titles, aliases, split_ids)
    ]


def _ends_with_a_neighbour(graph: Graph, names: EntityNames, labels: pa.Array) -> np.ndarray:
    """Whether what follows each name's comma is the label of a neighbour of its entity."""
    first = graph.offsets[names.entities] + 1
    sizes = np.minimum(graph.offsets[names.entities + 1] - first, _EDGES_READ)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    qualifiers = pc.replace_substring_regex(names.texts, _WITH_COMMA, r"\2").take(owner)
    same = pc.equal(qualifiers, labels.take(graph.neighbours[ranges(first, sizes)])).fill_null(False)
    return np.bincount(owner, same.to_numpy(zero_copy_only=False), len(sizes)) > 0


def shortened(graph: Graph, exact: Sequence[EntityNames]) -> Iterator[EntityNames]:
    """Each name without its article or its qualifier: "Mercury" for "Mercury (planet)".

    "Springfield, Illinois" has a qualifier too, but "Pain, Abdominal" is inverted, and "Pain" is another entity.
    """
    given = EntityNames.joined([names for names in exact if names.source == LABEL])
    labels = first_of_each(given.entities, given.texts, graph.num_entities)
    for names in exact:
        yield names.rewritten("^The ", "", SHORTENED)
        yield names.rewritten(_IN_BRACKETS, r"\1\2", SHORTENED)
        with_comma = names.where(pc.match_substring_regex(names.texts, _WITH_COMMA))
        is_qualified = _ends_with_a_neighbour(graph, with_comma, labels)
        if is_qualified.sum() >= _QUALIFIED_SHARE * len(is_qualified):
            yield with_comma.where(pa.array(is_qualified)).rewritten(_WITH_COMMA, r"\1", SHORTENED)


def typed_forms(graph: Graph, names: EntityNames) -> Iterator[EntityNames]:
    """Names as people type them: without their punctuation and, for a category, in the English plural."""
    marked = names.where(pc.match_substring_regex(names.texts, r"[.,:;!?'’&/]"))
    texts = pc.replace_substring(pc.replace_substring_regex(marked.texts, "[.'’]", ""), " & ", " and ")
    yield EntityNames(pc.replace_substring_regex(texts, "[,:;!?/]", " "), marked.entities, TYPED)
    categories = names.where(pa.array(graph.degrees(names.entities) > CATEGORY * graph.num_entities))
    for pattern, replacement in read_pairs("plurals"):
        yield categories.rewritten(pattern, replacement, TYPED)


def term_variants(names: EntityNames) -> Iterator[EntityNames]:
    """The other forms of a field's terms: their natural word order, and English inflections and spellings."""
    inverted = names.rewritten(_WITH_COMMA, r"\2 \1", VARIANT)
    yield inverted
    names = EntityNames.joined([names, inverted])
    for rules, source in (("plurals", PLURAL), ("variants", VARIANT)):
        for pattern, replacement in read_pairs(rules):
            yield names.rewritten(pattern, replacement, source)
