"""The names under which a graph's entities may appear in text."""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.graph.arrays import Strings, open_array
from dkplm.graph.store import Graph

LABEL, ALIAS, SHORTENED, ANCHOR = range(4)
"""Where a name comes from, the most trusted first. Titles and readable ids count as labels."""

_NAMESPACE = r"^(\w+://.*?/(resource|wiki)/|\w+://.*[/#]|/.*/|(\w+::)+|([a-z][a-z0-9]*:)+)([^_ ])"
_QUALIFIED = r"^(.*\S)[ _]\([^()]+\)$|^([^,]*\pL), \p{Lu}[^,]*$|^(.+)（[^（）]+）$"


@dataclass(frozen=True)
class Names:
    texts: pa.Array
    entities: np.ndarray
    source: int

    def where(self, chosen: pa.Array) -> "Names":
        return Names(self.texts.filter(chosen), self.entities[chosen.to_numpy(zero_copy_only=False)], self.source)

    def rewritten(self, pattern: str, replacement: str, source: int | None = None) -> "Names":
        """The names that match, after the replacement."""
        found = self.where(pc.match_substring_regex(self.texts, pattern))
        texts = pc.replace_substring_regex(found.texts, pattern, replacement)
        return Names(texts, found.entities, self.source if source is None else source)


def _arrow(strings: Strings) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(strings), pa.py_buffer(strings.offsets), pa.py_buffer(strings.bytes))


def stored_names(graph: Graph) -> list[Names]:
    """The graph's labels (empty where there is none), aliases and titles, still memory-mapped."""
    labels, aliases, titles = (_arrow(Strings(graph.path, name)) for name in ("entity_labels", "aliases", "titles"))
    return [
        Names(labels, np.arange(graph.num_entities, dtype=np.int32), LABEL),
        Names(aliases, np.asarray(open_array(graph.path / "aliases.entities.npy")), ALIAS),
        Names(titles, np.asarray(open_array(graph.path / "titles.entities.npy")), LABEL),
    ]


def _readable_ids(ids: Names) -> Names:
    """The ids that are words, without their namespace: "dbr:Marie_Curie", but not "Q7186", "/m/053_d" or "node_7"."""
    bare = pc.replace_substring_regex(pc.utf8_trim(ids.texts, "<>"), _NAMESPACE, r"\5")
    ids = Names(bare, ids.entities, LABEL)
    ids = ids.where(pc.match_substring_regex(ids.texts, r"(^|[^\pL\pN])(\pL\pM*){2}|^[\p{Han}\p{Hangul}]$"))
    ids = Names(
        pa.array([unquote(text).replace("_", " ") for text in ids.texts.to_pylist()], bare.type), ids.entities, LABEL
    )
    stems = pc.replace_substring_regex(ids.texts, r"\d+$", "#").dictionary_encode().indices.to_numpy()
    is_serial = np.bincount(stems)[stems] > min(max(3, len(bare) // 4), 1000)
    is_serial &= pc.match_substring_regex(ids.texts, r"\d$").to_numpy(zero_copy_only=False)
    return ids.where(pa.array(~is_serial))


def graph_names(graph: Graph) -> Iterator[Names]:
    """Every name, and the shorter forms that running text uses: "Mercury" for "Mercury (planet)"."""
    labels, aliases, titles = stored_names(graph)
    unlabelled = pc.equal(labels.texts, "")
    ids = _readable_ids(Names(_arrow(graph.entity_ids), labels.entities, LABEL).where(unlabelled))
    yield ids.rewritten(r"(\p{Ll})(\p{Lu})", r"\1 \2", ALIAS)
    for names in (labels.where(pc.invert(unlabelled)), aliases, titles, ids):
        # With "the United States" as a name, the article would become part of the mention.
        yield Names(pc.replace_substring_regex(names.texts, "^the ", ""), names.entities, names.source)
        yield names.rewritten(_QUALIFIED, r"\1\2\3", SHORTENED)


def plurals(names: Names) -> Iterator[Names]:
    """English plurals, for the graphs whose common nouns are worth linking."""
    source = max(names.source, SHORTENED)
    yield names.rewritten(r"(\pL[b-df-hj-np-tv-z])y$", r"\1ies", source)
    yield names.rewritten(r"(\pL(ss|us|x|ch|sh))$", r"\1es", source)
    yield names.rewritten(r"(\pL\pL[a-gi-rtw]|\pL[aeou]y|\pL[gpt]h)$", r"\1s", source)
