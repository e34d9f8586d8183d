"""Tagging schemes, and the spans that tags mark."""

import re
from collections.abc import Sequence

from dkplm.core.errors import excerpt
from dkplm.data.records import Place

TAGGED_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
"""A word of raw text, for a tagger: a run of letters and digits, a mark, or a Chinese or Japanese character."""
_TAG = re.compile(r"O|(?P<prefix>[BIESLUM])(?:[-_](?P<type>.+))?", re.IGNORECASE)


def is_tag(cell: str) -> bool:
    return _TAG.fullmatch(cell) is not None


def check_tag(tag: str, place: Place) -> re.Match[str]:
    if not (match := _TAG.fullmatch(tag)):
        raise place.error(f"its tag is {excerpt(tag)}. Give O, B-type or I-type.")
    return match


def to_bio(tags: Sequence[str], place: Place) -> list[str]:
    """BIO tags, also from BIOES, BILOU and BMES, which mark a span's last or only word. A tag may have no type."""
    converted, closed = [], False
    for tag in tags:
        prefix, kind = check_tag(tag, place).groups("")
        prefix = prefix.upper()
        opening = "B" if closed or prefix in ("B", "S", "U") else "I"
        converted.append("O" if not prefix else f"{opening}-{kind}" if kind else opening)
        closed = prefix in ("E", "S", "L", "U")
    return converted


def chunks(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """The first word, exclusive last word and type of each span. As in conlleval, a stray I starts a span."""
    found: list[tuple[int, int, str]] = []
    for at, tag in enumerate(tags):
        if tag[0] == "I" and found and found[-1][1:] == (at, tag[2:]):
            found[-1] = (found[-1][0], at + 1, tag[2:])
        elif tag != "O":
            found.append((at, at + 1, tag[2:]))
    return found
