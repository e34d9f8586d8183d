"""The English word lists in word_lists/. Of other languages the linker knows word frequencies and names alone."""

from functools import cache
from importlib.resources import files

import numpy as np

from dkplm.core.ragged import distinct, look_up
from dkplm.linker.matching.words import Words


def read_list(name: str) -> list[str]:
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
    words = Words(LISTS)
    hashes = distinct(words.hash)
    bits = np.zeros(len(hashes) + 1, np.uint8)
    np.bitwise_or.at(bits, hashes.searchsorted(words.hash), (1 << words.text).astype(np.uint8))
    return hashes, bits


def lists_of(hashes: np.ndarray) -> np.ndarray:
    """For each word, a bit for each of `LISTS` that holds it."""
    listed, bits = _listed()
    return bits[look_up(listed, hashes)]
