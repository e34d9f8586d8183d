"""One input to a model, whatever file it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from dkplm.data.records import Place
from dkplm.text.document import Document

Span = tuple[int, int]


@dataclass(kw_only=True, slots=True)
class Row:
    place: Place
    texts: tuple[Document, ...]
    """One text, a pair, or a question and its context."""
    spans: tuple[Span, ...] = ()
    """The characters of the first text that are marked, or that are its words."""
    label: Any = None
    """A JSON value, or None where the file gives no label."""
    numbers: tuple[float, ...] = ()
    id: object = None
    types: tuple[str, ...] = ()
    """The entity type of each marked span, where the file gives them."""
    within: tuple[str, int] | None = None
    """The document that the text was cut from, and the text's offset in it. The linker reads the whole document."""


def join_words(words: Sequence[str]) -> tuple[str, list[Span]]:
    """The text with a space between words, and where each word is in it."""
    starts = accumulate((len(word) + 1 for word in words), initial=0)
    return " ".join(words), [(start, start + len(word)) for start, word in zip(starts, words, strict=False)]
