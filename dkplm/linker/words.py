"""Cuts a whole batch of texts into hashed words, and finds phrases among them. Offsets refer to the text as given."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dkplm.core.ragged import distinct, look_up, ranges, starts_of

UNSEEN, SPACE, MARK, LETTER, KATAKANA, SYLLABLE, SYMBOL = range(7)
"""A run of LETTER or of KATAKANA is one word. A SYLLABLE or a SYMBOL is a word alone. A MARK joins what precedes it."""

BASE = 0x9E3779B97F4A7C15
"""A word's hash is a polynomial in this, so "ß" and "ss" add up to the same without the text being rewritten."""

KIND = np.zeros(0x110000, np.uint8)
VALUE = np.zeros(0x110000, np.uint64)
"""The polynomial of the character's folded form."""
WIDTH = np.zeros(0x110000, np.uint8)
"""The length of that form."""
TALLY = np.zeros(0x110000, "<u8")
"""Four 16-bit counts that one addition sums: capitals, small letters, letters of any script, and a code of accents."""

# Accents, Hebrew and Arabic vowel points, joiners, soft hyphens and variation selectors: writers often leave them out.
_OPTIONAL = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652\u0640\u00ad\u200c\u200d\ufe00-\ufe0f]")
_SAME = str.maketrans("‘’ʼ`´“”„ıłøđ", "'''''\"\"\"ilod")
_UNSPACED = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "YI ")
LOWER, CAPITAL, TITLE, UPPER, CASELESS = 1, 2, 4, 8, 16
"""How a span is written: "tea", "Green tea" or "iPod", "New York", "NATO", "北京". A name has an OR of these."""

_POWERS = np.cumprod(np.array([1] + [BASE] * 255, np.uint64))
MAX_WORDS = 64
"""A longer name is never found. An ideograph or a punctuation mark counts as a word."""


def _kind(character: str) -> int:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category[0] == "M" or _OPTIONAL.match(character) or name.startswith(("HANGUL JUNGSEONG", "HANGUL JONGSEONG")):
        return MARK
    if category[0] == "Z" or category in ("Cc", "Cf", "Pd", "Pc") or character in "·・":
        return SPACE
    if category[0] != "L" and category not in ("Nd", "Nl"):
        return SYMBOL
    if name.startswith("KATAKANA"):
        return KATAKANA
    return SYLLABLE if name.startswith(_UNSPACED) else LETTER


def _code(character: str) -> int:
    return int.from_bytes(hashlib.blake2b(ord(character).to_bytes(4), digest_size=8).digest())


def _describe(code: int) -> None:
    """Fills one code point's rows of the four tables, when it is first met."""
    character = chr(code)
    # "™" and "²" would spell themselves out into the word before them.
    is_sign = unicodedata.category(character) in ("So", "Sk", "No") and not "₀" <= character <= "₉"
    plain = unicodedata.normalize("NFD" if is_sign else "NFKD", character)
    folded = unicodedata.normalize("NFD", plain.casefold()).translate(_SAME)
    kind = _kind(folded[0])
    accents = sum(map(ord, re.findall("[\u0300-\u036f]", plain)))
    folded = "" if kind == SPACE else _OPTIONAL.sub("", folded)
    # An ideograph says about as much as three letters.
    letters = 3 if unicodedata.name(plain[0], "").startswith("CJK UNIFIED") else sum(map(str.isalpha, folded))
    VALUE[code] = sum(_code(part) * BASE**place for place, part in enumerate(folded)) % 2**64
    WIDTH[code] = len(folded)
    TALLY[code] = sum(map(str.isupper, plain)) | sum(map(str.islower, plain)) << 16 | letters << 32 | accents << 48
    KIND[code] = kind


def _mix(hashes: np.ndarray) -> np.ndarray:
    hashes = (hashes ^ hashes >> 31) * np.uint64(0xBF58476D1CE4E5B9)
    return hashes ^ hashes >> 29


def extend(keys: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """The keys of phrases after one more word each. The key of one word is its hash."""
    return _mix(keys) + hashes


def _kinds(codes: np.ndarray) -> np.ndarray:
    kinds = KIND[codes]
    if kinds.all():
        return kinds
    for code in np.unique(codes[kinds == UNSEEN]).tolist():
        _describe(code)
    return KIND[codes]


class Words:
    """The words of some texts, end to end. Each attribute has one item a word, and a span is `first:stop` of them."""

    def __init__(self, texts: Sequence[str]) -> None:
        joined = " ".join(["", *texts, ""]).encode("utf-32-le", "surrogatepass")
        codes = np.frombuffer(joined, "<u4").astype(np.intp)
        kinds = _kinds(codes)
        marks = kinds == MARK
        if marks.any():
            kinds = kinds[np.maximum.accumulate(np.where(marks, 0, np.arange(len(codes))))]
        edges = np.flatnonzero(((kinds[1:] != kinds[:-1]) | (kinds[1:] >= SYLLABLE)) & ~marks[1:]) + 1
        opens_word = np.flatnonzero(kinds[edges] != SPACE)
        starts, ends = edges[opens_word], edges[opens_word + 1]

        origins = starts_of(np.fromiter(map(len, texts), np.int64, len(texts)) + 1) + 1
        self.bounds = starts.searchsorted(origins)
        """Text t has the words `bounds[t]:bounds[t + 1]`."""
        self.text = np.repeat(np.arange(len(texts)), np.diff(self.bounds))
        self.start, self.end = starts - origins[self.text], ends - origins[self.text]
        self.kind, self.initial = kinds[starts], codes[starts]

        sizes = ends - starts
        firsts = starts_of(sizes)
        inside = codes[kinds != SPACE]
        places = starts_of(WIDTH[inside])
        self.width = np.diff(places[firsts])
        """Letters and digits, the same however an accent is encoded."""
        powers = _POWERS[(places[:-1] - np.repeat(places[firsts[:-1]], sizes)) & 255]
        self.hash = _mix(np.add.reduceat(VALUE[inside] * powers, firsts[:-1]))
        self._tallies = np.zeros(len(starts) + 1, "<u8")
        np.cumsum(np.add.reduceat(TALLY[inside], firsts[:-1]), out=self._tallies[1:])

        lines = np.bincount(starts.searchsorted(np.flatnonzero(codes == ord("\n"))), minlength=len(starts) + 1)
        lines[self.bounds] = 2
        self.opens_line = lines > 0
        self.opens_paragraph = lines > 1
        """Like `opens_line`, this has one more item, which is true, for the end of the last text."""
        self.after_hyphen = np.append(codes[starts - 1] == ord("-"), False)
        self.after_hyphen[1:-1] &= starts[1:] == ends[:-1] + 1

    def __len__(self) -> int:
        return len(self.hash)

    @cached_property
    def vocabulary(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct hashes in order, and each word's place among them."""
        return np.unique(self.hash, return_inverse=True)

    def tally(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Each span's capitals, small letters, letters and code of accents, as four rows."""
        return (self._tallies[stop] - self._tallies[first]).view("<u2").reshape(-1, 4).T

    def has_capital(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """0 or 1. Anchors are counted apart for "apple" and "Apple"."""
        return np.minimum(self.tally(first, stop)[0], 1).astype(np.int64)

    def case(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        capitals, smalls, _, _ = self.tally(first, stop)
        later = self.tally(np.minimum(first + 1, stop), stop)[0]
        plain = np.where(later, TITLE, np.where(capitals, CAPITAL, np.where(smalls, LOWER, CASELESS)))
        return np.where((capitals > 1) & (smalls == 0), UPPER, plain)

    def accents(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """One of 16 bits for each span's accents, the lowest for none. A name's spellings are an OR of these."""
        code = self.tally(first, stop)[3]
        return np.where(code > 0, 2 << code % 15, 1).astype(np.uint16)


def count_in(flags: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The sum of a per-word array over each span."""
    totals = starts_of(flags)
    return totals[stop] - totals[first]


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

    def __add__(self, other: "Spans") -> "Spans":
        return Spans(
            np.append(self.first, other.first), np.append(self.stop, other.stop), np.append(self.row, other.row)
        )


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
    """Every span whose key is among `keys`, nested and overlapping ones too. None crosses an empty line.

    The dictionary is a trie flattened into two sorted arrays of 64-bit hashes. Unlike an Aho-Corasick automaton it can
    be memory-mapped, so it opens at once and processes share it.
    """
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
