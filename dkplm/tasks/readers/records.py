"""JSON records in task files, and their fields, checked as they are read."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dkplm.core.errors import RecordError, StrPath, excerpt
from dkplm.core.files import open_text, parse_json, read_json, read_lines
from dkplm.core.tables import header_key
from dkplm.text.document import Mention, parse_mentions

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Place:
    file: str
    where: str

    def error(self, cause: str) -> RecordError:
        return RecordError(self.file, self.where, cause)


class Record:
    """One JSON object. Keys match whatever their case."""

    def __init__(self, value: object, place: Place) -> None:
        if not isinstance(value, dict):
            raise place.error(f"is {excerpt(value)}. Write each row as a JSON object.")
        self.raw, self.place = value, place
        self._fields = {header_key(str(key)): item for key, item in value.items() if item is not None}

    def find(self, *keys: str) -> str | None:
        """The first of these keys that the record has."""
        return next((key for key in keys if header_key(key) in self._fields), None)

    def get(self, *keys: str) -> Any:
        return self._fields[header_key(key)] if (key := self.find(*keys)) is not None else None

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
        if not all(type(offset) in (int, float) and float(offset).is_integer() for offset in (start, end)):  # type: ignore[arg-type]
            raise self.place.error(f"a span runs from {excerpt(start)} to {excerpt(end)}. Give whole numbers.")
        first, last = int(start), int(end)  # type: ignore[call-overload]
        if not 0 <= first < last <= size:
            raise self.place.error(
                f"a span runs from {first} to {last}, which is empty or outside its text of {size} {unit}. "
                f"Count {unit} from 0, with an exclusive end."
            )
        return first, last

    def spans(self, text: str, count: int | None) -> tuple[Span, ...]:
        """The project's own form."""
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


def is_json(path: StrPath) -> bool:
    with open_text(path) as stream:
        return re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', stream.read(2**16)) is not None


def _is_json_lines(path: StrPath) -> bool:
    first = next((line.strip() for _, line in read_lines(path) if line.strip()), "{}")
    if not first.startswith("{"):
        return False
    # An indented document opens with a line that holds no whole value, but so does a broken first row.
    return first.endswith("}") or (len(first) > 1 and not first.endswith(("[", "{", ",")))


def read_records(path: StrPath) -> Iterator[Record]:
    """The objects of JSON Lines or of a JSON list, or the one object that is the whole file."""
    if _is_json_lines(path):
        for line, text in read_lines(path):
            if text.strip():
                yield Record(parse_json(text, path, line), Place(str(path), f"line {line}"))
    elif isinstance(value := read_json(path), list):
        yield from (Record(item, Place(str(path), f"row {row}")) for row, item in enumerate(value, 1))
    else:
        yield Record(value, Place(str(path), "line 1"))
