"""The spans, links and labels among a record's fields, checked as they are read."""

from collections.abc import Sequence
from typing import Any

from dkplm.core.errors import excerpt
from dkplm.data.cells import cell_text
from dkplm.data.records import Place, Record
from dkplm.tasks.rows import Span
from dkplm.text.document import Mention, number, span_of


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
