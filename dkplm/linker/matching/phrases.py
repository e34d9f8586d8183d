"""Finding every occurrence of millions of phrases.

The dictionary is a trie flattened into two sorted arrays of 64-bit hashes. Unlike an Aho-Corasick automaton it can be
memory-mapped, so it opens at once and processes share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dkplm.core.ragged import distinct, look_up, ranges
from dkplm.linker.matching.words import Words, extend

MAX_WORDS = 64
"""A longer name is never found. An ideograph or a punctuation mark counts as a word."""


@dataclass(frozen=True)
class Spans:
    """The words `first:stop` spell the phrase in this `row` of the dictionary's keys."""

    first: np.ndarray
    stop: np.ndarray
    row: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: np.ndarray) -> "Spans":
        return Spans(self.first[chosen], self.stop[chosen], self.row[chosen])


def once_each(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """What to look up, and each value's place in that. Many sorted queries, each asked once, touch far fewer pages."""
    return np.unique(values, return_inverse=True) if len(values) > 256 else (values, slice(None))


def is_among(values: np.ndarray, few: Sequence[int] | np.ndarray) -> np.ndarray:
    """`np.isin`, which takes far longer over one short text."""
    return (np.asarray(few)[:, None] == values).any(0)


def is_nested(spans: Spans, others: Spans) -> np.ndarray:
    """Whether a longer one of the others covers each span's first or last word."""
    sizes = others.stop - others.first
    longest = np.zeros(max(spans.stop.max(initial=0), others.stop.max(initial=0)), np.int64)
    np.maximum.at(longest, ranges(others.first, sizes), np.repeat(sizes, sizes))
    return np.maximum(longest[spans.first], longest[spans.stop - 1]) > spans.stop - spans.first


def phrase_keys(words: Words) -> tuple[np.ndarray, np.ndarray]:
    """The key of each text as one phrase (0 if it is empty or too long), and the keys of all their prefixes."""
    first, sizes = words.bounds[:-1], np.diff(words.bounds)
    keys = np.zeros(len(sizes), np.uint64)
    going = np.flatnonzero((sizes > 0) & (sizes <= MAX_WORDS))
    keys[going] = words.hash[first[going]]
    prefixes, depth = [keys[:0]], 1
    while len(going := going[sizes[going] > depth]):
        prefixes.append(keys[going])
        keys[going] = extend(keys[going], words.hash[first[going] + depth])
        depth += 1
    return keys, distinct(np.concatenate(prefixes))


def find_phrases(words: Words, keys: np.ndarray, prefixes: np.ndarray) -> Spans:
    """Every span whose key is among `keys`, nested and overlapping ones too. None crosses an empty line."""
    first, key, size = np.arange(len(words)), words.hash, 1
    found = [np.empty((3, 0), np.int64)]
    while len(first):
        asked, back = once_each(key) if size > 1 else words.vocabulary
        row = look_up(keys, asked)[back]
        found.append(np.array([first, first + size, row])[:, row >= 0])
        going = (look_up(prefixes, asked) >= 0)[back] & ~words.opens_paragraph[first + size]
        first = first[going]
        key = extend(key[going], words.hash[first + size])
        size += 1
    return Spans(*np.concatenate(found, axis=1))
