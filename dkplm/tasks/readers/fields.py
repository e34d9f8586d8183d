"""The spans, links, labels and tags among a record's fields, checked as they are read, and the spans that tags mark."""

import re
from collections.abc import Sequence
from typing import Any

from dkplm.core.errors import excerpt
from dkplm.data.cells import cell_text
from dkplm.data.records import Place, Record
from dkplm.tasks.rows import Span
from dkplm.text.document import Mention, number, span_of

TAGGED_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
"""A word of raw text, for a tagger: a run of letters and digits, a mark, or a Chinese or Japanese character."""
_TAG = re.compile(r"O|(?P<prefix>[BIESLUM])(?:[-_](?P<type>.+))?", re.IGNORECASE)


def _lists(record: Record, key: str, length: int, form: str) -> list[Sequence[Any]]:
    values = record.require(list | tuple, f"a list of {form}", key)
    for value in values:
        if not isinstance(value, list | tuple) or len(value) != length:
            raise record.place.error(f'its "{key}" holds {excerpt(value)}. Write each as {form}.')
    return values


def spans_in(record: Record, text: str, count: int | None) -> tuple[Span, ...]:
    """The `spans` field, which must hold `count` spans unless that is None."""
    spans = _lists(record, "spans", 2, "[start, end]")
    if count not in (None, len(spans)):
        raise record.place.error(f"has {len(spans)} span(s), and this task marks {count}. Give {count}.")
    return tuple(span_of(start, end, len(text), record.place) for start, end in spans)


def ernie_links(record: Record, text: str, key: str) -> list[Mention]:
    place = record.place
    return [
        Mention(*span_of(start, end, len(text), place), str(entity), number(score, place, "a link's score"))
        for entity, start, end, score in _lists(record, key, 4, "[entity, start, end, score]")
    ]


def label_of(value: object, place: Place) -> str | None:
    """JSON's 1, 1.0 and true are spelt as a table would spell them. Annotation tools list even a single class."""
    value = next(iter(value), None) if isinstance(value, list) and len(value) < 2 else value
    if isinstance(value, list | dict):
        raise place.error(f"its label is {excerpt(value)}. Give one name or number.")
    return cell_text(value).strip() or None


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
