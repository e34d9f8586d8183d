"""The records of task files, and their fields, checked as they are read."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from dkplm.core.errors import StrPath, excerpt
from dkplm.data.columns import header_key
from dkplm.data.json_files import JSON_NAMES, JsonLayout, json_layout, json_rows
from dkplm.data.readings import report_reading
from dkplm.tasks.rows import Place, Span
from dkplm.text.document import Mention, parse_mentions

_key = lru_cache(4096)(header_key)


class Record:
    """One JSON object, or one row of a table by its header. Keys match whatever their case."""

    def __init__(self, value: object, place: Place) -> None:
        if not isinstance(value, dict):
            raise place.error(f"is {excerpt(value)}. Write each row as a JSON object.")
        self.raw, self.place = value, place
        self._fields = {_key(str(key)): item for key, item in value.items() if item is not None}

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any], Place]]:
        return Record, (self.raw, self.place)

    def find(self, *keys: str) -> str | None:
        """The first of these keys that the record has."""
        for key in keys:
            if _key(key) in self._fields:
                return key
        return None

    def get(self, *keys: str) -> Any:
        return self._fields[_key(key)] if (key := self.find(*keys)) is not None else None

    def require(self, kind: Any, what: str, *keys: str) -> Any:
        if (value := self.get(*keys)) is None:
            raise self.place.error(f'has no "{keys[0]}", only {excerpt(list(self.raw), 100)}. Give {what}.')
        if not isinstance(value, kind):
            raise self.place.error(f'its "{self.find(*keys)}" is {excerpt(value)}. Give {what}.')
        return value

    def text(self, *keys: str) -> str:
        return self.require(str, "a text", *keys)

    def strings(self, *keys: str) -> list[str]:
        values = self.require(list, "a list of strings", *keys)
        if not all(isinstance(value, str) for value in values):
            raise self.place.error(f'its "{self.find(*keys)}" is {excerpt(values)}. Give a list of strings.')
        return values

    def items(self, key: str, length: int, form: str) -> list[Sequence[Any]]:
        """A list of lists that each have `length` items."""
        values = self.require(list | tuple, f"a list of {form}", key)
        for value in values:
            if not isinstance(value, list | tuple) or len(value) != length:
                raise self.place.error(f'its "{key}" holds {excerpt(value)}. Write each as {form}.')
        return values

    def span(self, start: object, end: object, size: int, unit: str = "characters") -> Span:
        if not (is_whole(start) and is_whole(end)):
            raise self.place.error(f"a span runs from {excerpt(start)} to {excerpt(end)}. Give whole numbers.")
        first, last = int(start), int(end)  # type: ignore[call-overload]
        if not 0 <= first < last <= size:
            raise self.place.error(
                f"a span runs from {first} to {last}, which is empty or outside its text of {size} {unit}. "
                f"Count {unit} from 0, with an exclusive end."
            )
        return first, last

    def spans(self, text: str, count: int | None) -> tuple[Span, ...]:
        """The `spans` field, which must hold `count` spans unless that is None."""
        spans = self.items("spans", 2, "[start, end]")
        if count not in (None, len(spans)):
            raise self.place.error(f"has {len(spans)} span(s), and this task marks {count}. Give {count}.")
        return tuple(self.span(start, end, len(text)) for start, end in spans)

    def mentions(self, text: str, key: str = "mentions") -> list[Mention] | None:
        value = self.get(key)
        return None if value is None else parse_mentions(value, text, self.place.file, self.place.where)

    def ernie_links(self, text: str, key: str) -> list[Mention]:
        links = self.items(key, 4, "[entity, start, end, score]")
        return [
            Mention(*self.span(start, end, len(text)), str(entity), number(score, self.place, "a link's score"))
            for entity, start, end, score in links
        ]


def is_whole(value: object) -> bool:
    """Data frames write a whole number as 3.0 once its column has a gap."""
    return type(value) is int or (type(value) is float and value.is_integer())


def number(value: object, place: Place, what: str) -> float:
    try:
        if math.isfinite(result := float(value)):  # type: ignore[arg-type]
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise place.error(f"{what} is {excerpt(value)}. Give a number, with a point for decimals and no other marks.")


def label_of(value: object, place: Place) -> str | None:
    """JSON's 1, 1.0 and true are spelt as a table would spell them."""
    if isinstance(value, list | dict):
        raise place.error(f"its label is {excerpt(value)}. Give one name or number.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else (value.strip() if isinstance(value, str) else json.dumps(value)) or None


def read_records(path: StrPath) -> Iterator[Record]:
    """The objects of JSON Lines or of a JSON list, or the one object that is the whole file."""
    layout = json_layout(path) or "lines"
    report_reading(path, JSON_NAMES[layout])
    return json_records(path, layout)


def json_records(path: StrPath, layout: JsonLayout) -> Iterator[Record]:
    file = str(path)
    return (Record(value, Place(file, where)) for where, value in json_rows(path, layout))
