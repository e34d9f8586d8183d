"""Cuts texts into words and hashes them, a whole batch at a time. Offsets always refer to the text as given."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dkplm.core.ragged import starts_of
from dkplm.linker.matching import characters
from dkplm.linker.matching.characters import KIND, MARK, SPACE, SYLLABLE, TALLY, UNSEEN, VALUE, WIDTH

LOWER, CAPITAL, TITLE, UPPER, CASELESS = 1, 2, 4, 8, 16
"""How a span is written: "tea", "Green tea" or "iPod", "New York", "NATO", "北京". A name has an OR of these."""

_POWERS = np.cumprod(np.array([1] + [characters.BASE] * 255, np.uint64))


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
        characters.describe(code)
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
        tests = [(capitals > 1) & (smalls == 0), later > 0, capitals > 0, smalls > 0]
        return np.select(tests, [UPPER, TITLE, CAPITAL, LOWER], CASELESS)

    def accents(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """One of 16 bits for each span's accents, the lowest for none. A name's spellings are an OR of these."""
        code = self.tally(first, stop)[3]
        return np.where(code > 0, 2 << code % 15, 1).astype(np.uint16)


def count_in(flags: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The sum of a per-word array over each span."""
    totals = starts_of(flags)
    return totals[stop] - totals[first]
