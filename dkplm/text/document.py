"""A text and the entities that it mentions."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dkplm.core.errors import RecordError, excerpt
from dkplm.data.cells import is_whole
from dkplm.data.records import Place, Record

_FORM = '{"start": 0, "end": 10, "entity": "Q5284"}'
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Mention:
    """The characters `text[start:end]` name this entity."""

    start: int
    end: int
    entity: str
    score: float = 1.0
    inferred: bool = False
    """True where nobody made this link: it repeats the words of a link earlier in the article."""

    def overlaps(self, start: int, end: int) -> bool:
        return self.start < end and start < self.end


@dataclass(slots=True)
class Document:
    text: str
    mentions: list[Mention] | None
    """None where the text has not been linked, which is not the same as having no mentions."""
    id: object = None
    pieces: list[list[int]] | None = None
    """Each sentence's token ids, where the corpus holds ids. Mentions then count tokens, not characters."""


def whole_characters(text: str) -> str:
    """The text with U+FFFD for each half of an emoji, which JSON can hold and UTF-8 cannot. Offsets do not move."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def span_of(start: Any, end: Any, size: int, place: Place, unit: str = "characters") -> tuple[int, int]:
    if not (is_whole(start) and is_whole(end)):
        raise place.error(f"a span runs from {excerpt(start)} to {excerpt(end)}. Give whole numbers.")
    if not 0 <= start < end <= size:
        raise place.error(
            f"a span runs from {int(start)} to {int(end)}, which is empty or outside its text of {size} {unit}. "
            f"Count {unit}, not bytes, from 0 and with an exclusive end."
        )
    return int(start), int(end)


def number(value: Any, place: Place, what: str) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(result := float(value)):
            return result
    raise place.error(f"{what} is {excerpt(value)}. Give a finite number, with no mark but a decimal point.")


def _mention(item: Any, size: int, place: Place) -> Mention:
    if not isinstance(item, dict):
        raise place.error(f"it is {excerpt(item)}. Write it as {_FORM}.")
    for key in ("start", "end", "entity"):
        if item.get(key) is None:
            raise place.error(f'it has no "{key}". Write it as {_FORM}.')
    if type(entity := item["entity"]) not in (str, int) or entity == "":
        raise place.error(f'its "entity" is {excerpt(entity)}. Give the id of an entity.')
    score = 1.0 if item.get("score") is None else number(item["score"], place, 'its "score"')
    return Mention(*span_of(item["start"], item["end"], size, place), whole_characters(str(entity)), score)


def _named(name: object, entity: object, text: str, place: Place) -> Mention:
    """The name's first place as whole words, in its own case if possible."""
    word = re.escape(str(name))
    patterns = rf"(?<!\w){word}(?!\w)", rf"(?i)(?<!\w){word}(?!\w)", word
    if not name or not (found := next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)):
        raise place.error(f"mentions {excerpt(name)}, which is not in its text. Spell it as the text does.")
    return _mention({"start": found.start(), "end": found.end(), "entity": entity}, len(text), place)


def mentions_in(record: Record, text: str, key: str = "mentions") -> list[Mention] | None:
    """The record's mentions of `text`, in the project's JSON form or as {name: id}, in the order given."""
    if not record.find(key):
        return None
    if isinstance(named := record.get(key), dict):
        return [_named(name, entity, text, record.place) for name, entity in named.items()]
    items, mentions = record.require(list, f"a list such as [{_FORM}]", key), []
    try:
        for item in items:
            mentions.append(_mention(item, len(text), record.place))
    except RecordError as error:
        raise record.place.error(f"mention {len(mentions) + 1} is wrong: {error.cause}") from None
    return mentions


def resolve_overlaps(mentions: Iterable[Mention]) -> list[Mention]:
    """Mentions that do not overlap, in text order. The best score wins, then the longest, then the earliest."""
    starts: list[int] = []
    kept: list[Mention] = []
    for mention in sorted(mentions, key=lambda m: (-m.score, m.start - m.end, m.start)):
        at = bisect_right(starts, mention.start)
        if (at == 0 or kept[at - 1].end <= mention.start) and (at == len(kept) or mention.end <= starts[at]):
            starts.insert(at, mention.start)
            kept.insert(at, mention)
    return kept
