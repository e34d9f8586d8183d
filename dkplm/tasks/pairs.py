"""Cuts an annotated text into sentences, and makes a relation row of each pair of mentions that could be related."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise
from typing import NamedTuple

from dkplm.data.records import Place
from dkplm.tasks.rows import Row, Span
from dkplm.text.annotations import TypedSpan
from dkplm.text.document import Document, Mention
from dkplm.text.sentences import sentence_starts

LONGEST_SENTENCE = 1200
"""Characters. Text that runs on for longer, such as a list, is cut, because its pairs grow with the square."""

TypePairs = Collection[tuple[str, str]]
"""The entity types of a head and a tail that a relation can join."""


class Candidate(NamedTuple):
    head: int
    tail: int
    """Indices into the text's spans."""
    start: int
    end: int
    """The characters of the sentences that hold both."""


def sentence_bounds(text: str, spans: Sequence[TypedSpan] = ()) -> list[Span]:
    """Each sentence's characters, which together cover the text. No sentence ends inside one of the spans."""
    inside = {offset for span in spans for offset in range(span.start + 1, span.end)}
    starts = [0]
    for end in (*(start for start in sentence_starts(text) if start not in inside), len(text)):
        while end - starts[-1] > LONGEST_SENTENCE:
            cut = text.rfind(" ", starts[-1] + LONGEST_SENTENCE // 2, starts[-1] + LONGEST_SENTENCE) + 1
            cut = next(at for at in count(cut or starts[-1] + LONGEST_SENTENCE) if at not in inside)
            if cut >= end:
                break
            starts.append(cut)
        starts.append(end)
    return list(pairwise(starts))


def candidate_pairs(
    text: str, spans: Sequence[TypedSpan], types: TypePairs | None = None, sentence_gap: int = 0
) -> Iterator[Candidate]:
    """Each ordered pair of spans that are at most `sentence_gap` sentences apart, by the place of the head.

    With `types`, only spans of those types are paired. Two mentions of one entity are never a pair.
    """
    bounds = sentence_bounds(text, spans)
    starts = [start for start, _ in bounds]
    members: list[list[int]] = [[] for _ in bounds]
    for index in sorted(range(len(spans)), key=lambda index: (spans[index].start, spans[index].end)):
        members[bisect_right(starts, spans[index].start) - 1].append(index)
    for sentence, heads in enumerate(members):
        nearby = range(max(sentence - sentence_gap, 0), min(sentence + sentence_gap + 1, len(bounds)))
        for head in heads:
            for other in nearby:
                start, end = bounds[min(sentence, other)][0], bounds[max(sentence, other)][1]
                tails = (tail for tail in members[other] if _could_be_related(spans[head], spans[tail], types))
                yield from (Candidate(head, tail, start, end) for tail in tails)


def _could_be_related(head: TypedSpan, tail: TypedSpan, types: TypePairs | None) -> bool:
    is_same = (head.start, head.end) == (tail.start, tail.end) or (head.entities and head.entities == tail.entities)
    return not is_same and (types is None or (head.type, tail.type) in types)


def links_between(mentions: Iterable[Mention], start: int, end: int) -> list[Mention]:
    """The links that lie within these characters, with offsets that count from `start`."""
    inside = (link for link in mentions if start <= link.start and link.end <= end)
    return [replace(link, start=link.start - start, end=link.end - start) for link in inside]


def pair_row(document: Document, spans: Sequence[TypedSpan], pair: Candidate, place: Place) -> Row:
    """A row with no label. Its `id` names the document and the two spans, in the document's own offsets."""
    head, tail, start = spans[pair.head], spans[pair.tail], pair.start
    links = None if document.mentions is None else links_between(document.mentions, start, pair.end)
    return Row(
        place=place,
        texts=(Document(document.text[start : pair.end], links),),
        spans=tuple((span.start - start, span.end - start) for span in (head, tail)),
        types=(head.type, tail.type),
        within=(document.text, start),
        id={"document": document.id, "head": [head.start, head.end], "tail": [tail.start, tail.end]},
    )
