"""One input to a model, whatever file it came from, and the checks of its label."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.records import Place
from dkplm.text.document import Document

UNKNOWN_LABEL = -100
"""In a window's labels, a class that training never saw. Cross-entropy ignores it."""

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


def required_label(row: Row) -> Any:
    if row.label is None:
        raise row.place.error(
            "has no label. Give every row one, skip such rows with --where 'label!=', or use `dkplm predict`."
        )
    return row.label


def count_labels(
    rows: Iterable[Row], names_in: Callable[[Any], Iterable[str]] = lambda label: [label]
) -> tuple[Counter[str], str]:
    """How often each name occurs in the rows' labels, and the file's name."""
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    file = ""
    for row in rows:
        file = row.place.file
        for name in names_in(required_label(row)):
            if name not in counts and (spelling := spellings.setdefault(_folded(name), name)) != name:
                raise _other_case(row, name, spelling)
            counts[name] += 1
    return counts, file


def unknown_labels(row: Row, names: Iterable[str], known: Collection[str]) -> list[str]:
    """Those of a row's `names` that no training row has. Raises for one that is only spelt otherwise."""
    unknown = [name for name in names if name not in known]
    for name in unknown:
        if spelling := next((label for label in known if _folded(label) == _folded(name)), None):
            raise _other_case(row, name, spelling)
    return unknown


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()


def _other_case(row: Row, name: str, spelling: str) -> DkplmError:
    return row.place.error(
        f"its label {excerpt(name)} differs from {excerpt(spelling)} only in letter case or Unicode form. "
        "Spell them alike, or tell them apart in another way."
    )
