"""Features of each word of a text: its case, its place in the sentence, and the word lists that it is in."""

from functools import cache
from importlib.resources import files

import numpy as np

from dkplm.core.ragged import distinct, look_up
from dkplm.linker.words import CAPITAL, CASELESS, LETTER, LOWER, SYMBOL, UPPER, Spans, Words, count_in, extend, is_among


def read_list(name: str) -> list[str]:
    """One of the English lists. Of other languages the linker knows word frequencies and names alone."""
    text = files("dkplm.linker").joinpath("word_lists", f"{name}.txt").read_text(encoding="utf-8")
    return [line for line in text.splitlines() if not line.startswith("#")]


def read_pairs(name: str) -> list[list[str]]:
    """The two sides of each "key: value" line of a list."""
    return [line.split(": ") for line in read_list(name)]


FUNCTION_WORDS, CALENDAR_WORDS, COMMON_WORDS, LANGUAGE_WORDS = (
    " ".join(read_list(f"{name}_words")) for name in ("function", "calendar", "common", "language")
)
APOSTROPHE = "'"
ARTICLE = "the"
PARTICLES = "of de von van"
GREEK_LETTERS = "alpha beta gamma delta"
LISTS = (FUNCTION_WORDS, CALENDAR_WORDS, COMMON_WORDS, LANGUAGE_WORDS, APOSTROPHE, ARTICLE, PARTICLES, GREEK_LETTERS)


@cache
def _listed() -> tuple[np.ndarray, np.ndarray]:
    """The listed words' hashes, and for each a bit for every list that holds it. A last row serves all other words."""
    words = Words(LISTS)
    hashes = distinct(words.hash)
    bits = np.zeros(len(hashes) + 1, np.uint8)
    np.bitwise_or.at(bits, hashes.searchsorted(words.hash), (1 << words.text).astype(np.uint8))
    return hashes, bits


class Passages(Words):
    """The words of some passages, with the flags that the scorer reads."""

    def __init__(self, texts: list[str]) -> None:
        super().__init__(texts)
        each = np.arange(len(self))
        self.word_case = self.case(each, each + 1)
        self.letters = self.tally(each, each + 1)[2]
        capitals, smalls = (
            count_in(flags, self.bounds[:-1], self.bounds[1:])
            for flags in (self.word_case & (CAPITAL | UPPER) > 0, self.word_case & (CAPITAL | LOWER) > 0)
        )
        is_all_capitals = (smalls == 0) & (capitals > np.maximum(1, np.diff(self.bounds) / 3))
        self.ignores_case = ((capitals == 0) | is_all_capitals)[self.text]
        """The word's passage is all in one case, so case says nothing."""
        self.opens_sentence = self.opens_line[:-1] | self.before(self.is_mark('.!?:"“«•*>|。'))
        hashes, back = self.vocabulary
        listed, bits = _listed()
        self._lists = bits[look_up(listed, hashes)][back]
        is_acronym = (self.word_case == UPPER) & ~self.ignores_case
        self.is_function = self.is_in(FUNCTION_WORDS) & ~is_acronym
        self.is_common = self.is_in(COMMON_WORDS) & ~is_acronym
        self.is_number = (self.kind == LETTER) & (self.initial >= ord("0")) & (self.initial <= ord("9"))
        beside_number = self.before(self.is_number) | self.after(self.is_number)
        self.is_calendar = self.is_in(CALENDAR_WORDS) & (~is_acronym | beside_number)
        is_plain = self.is_calendar | (self.is_function & (self.letters < 3))
        is_plain |= self.opens_sentence & (self.is_common | self.is_function)
        self.is_proper = (self.word_case & (CAPITAL | UPPER) > 0) & ~self.ignores_case & ~is_plain
        self.in_passage = extend(self.hash, self.text.astype(np.uint64))
        """Equal for the occurrences of one word in one passage."""

    def is_in(self, word_list: str) -> np.ndarray:
        """Whether each word is in one of `LISTS`."""
        return self._lists & 1 << LISTS.index(word_list) > 0

    def is_mark(self, marks: str) -> np.ndarray:
        return is_among(self.initial, list(map(ord, marks)))

    def before(self, flags: np.ndarray) -> np.ndarray:
        """Whether the word before each, on its line, has the flag."""
        return np.concatenate([flags[-1:], flags[:-1]]) & ~self.opens_line[:-1]

    def after(self, flags: np.ndarray) -> np.ndarray:
        return np.concatenate([flags[1:], flags[:1]]) & ~self.opens_line[1:]

    def elsewhere(self, flags: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Whether each of these words occurs with the flag in its passage."""
        return look_up(distinct(self.in_passage[flags]), self.in_passage[words]) >= 0


def cannot_be_name(words: Passages, spans: Spans) -> np.ndarray:
    """Spans that are no names whatever the graph says: function words, dates, short numbers and single letters."""
    first, stop = spans.first, spans.stop
    is_filler = words.is_function | words.is_calendar | (words.kind == SYMBOL)
    is_filler |= words.is_number & (words.letters == 0)
    # "The Who" and "Take That" are names where their capitals show it.
    is_title = count_in(words.is_function & (words.word_case == CAPITAL) & ~words.opens_sentence, first + 1, stop) > 0
    is_title |= count_in(words.initial == ord("."), first, stop - 1) > 1  # as "will.i.am" is by its dots
    is_date = count_in(words.is_calendar, first, stop) > 0
    is_code = (count_in(words.is_number * words.width, first, stop) > 4) & ~is_date
    is_letter = (stop - first == 1) & (words.width[first] == 1) & (words.word_case[first] != CASELESS)
    # In "the Hague" and "The following", the article is the sentence's. The name is looked up without it too.
    has_article = words.is_in(ARTICLE)[first] & ~words.ignores_case[first]
    has_article &= (words.word_case[first] == LOWER) | (words.case(first, stop) == CAPITAL)
    return ((count_in(~is_filler, first, stop) == 0) & ~is_title & ~is_code) | is_letter | has_article


def with_locants(words: Passages, spans: Spans, is_term: np.ndarray) -> Spans:
    """The spans, each extended over a hyphenated number, letter or Greek letter before it, as in "5-fluorouracil".

    `spans` are in order and do not overlap. Only technical terms are extended: a "3-pump system" names a pump.
    """
    is_locant = (words.kind == LETTER) & (words.width == 1) | words.is_in(GREEK_LETTERS)
    is_free = np.append(True, spans.stop[:-1] < spans.first[1:])[: len(spans)]
    joins = words.after_hyphen[spans.first] & words.before(is_locant & ~words.after_hyphen[:-1])[spans.first]
    return Spans(spans.first - (joins & is_free & is_term), spans.stop, spans.row)
