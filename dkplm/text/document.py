"""A text and the entities that it mentions."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

from dkplm.core.errors import RecordError, StrPath, excerpt
from dkplm.data.cells import is_whole
from dkplm.data.records import Record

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


def _parse_mention(value: object, length: int) -> Mention:
    if not isinstance(value, dict):
        raise ValueError(f"is {excerpt(value)}. Write it as {_FORM}.")
    for key in ("start", "end", "entity"):
        if value.get(key) is None:
            raise ValueError(f'has no "{key}". Write it as {_FORM}.')
    start, end, entity, score = value["start"], value["end"], value["entity"], value.get("score")
    for key, offset in (("start", start), ("end", end)):
        if not is_whole(offset):
            raise ValueError(f'has "{key}": {excerpt(offset)}. Give a whole number of characters.')
    if start >= end:
        raise ValueError(f"runs from {start} to {end}, so it is empty. Give an exclusive end, after the start.")
    if start < 0 or end > length:
        raise ValueError(
            f"runs from {start} to {end}, outside its text of {length} characters. Count characters, not bytes."
        )
    if type(entity) not in (str, int) or entity == "":
        raise ValueError(f'has "entity": {excerpt(entity)}. Give the id of an entity.')
    if score is None:
        score = 1.0
    elif type(score) not in (int, float) or not -math.inf < score < 1e300:
        raise ValueError(f'has "score": {excerpt(score)}. Give a finite number, or leave it out.')
    return Mention(int(start), int(end), whole_characters(str(entity)), float(score))


def parse_mentions(value: object, text: str, file: StrPath, place: str) -> list[Mention]:
    """The mentions of `text` in the project's JSON form, in the order given."""
    if not isinstance(value, list):
        raise RecordError(file, place, f'"mentions" is {excerpt(value)}. Give a list such as [{_FORM}].')
    mentions = []
    for number, item in enumerate(value, 1):
        try:
            mentions.append(_parse_mention(item, len(text)))
        except ValueError as error:
            raise RecordError(file, place, f"mention {number} {error}") from None
    return mentions


def mentions_in(record: Record, text: str, key: str = "mentions") -> list[Mention] | None:
    return None if (value := record.get(key)) is None else parse_mentions(value, text, *record.place)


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
