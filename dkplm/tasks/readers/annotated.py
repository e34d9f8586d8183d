"""Annotated documents as the rows of a task."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

from dkplm.core.errors import DkplmError
from dkplm.data.records import Place, Record
from dkplm.tasks.pairs import Candidate, TypePairs, candidate_pairs, pair_row, sentence_bounds
from dkplm.tasks.readers.exports import DOCRED
from dkplm.tasks.readers.fields import TAGGED_WORD
from dkplm.tasks.readers.sources import Source
from dkplm.tasks.rows import Row, Span
from dkplm.text.annotations import AnnotatedText, EntityRelation, SpanRelation, TypedSpan, entity_ids
from dkplm.text.document import Document

Relation = SpanRelation | EntityRelation


def annotated_in(record: Record) -> AnnotatedText | None:
    value = record.raw.get("annotated")
    return value if isinstance(value, AnnotatedText) else None


def _sentence_row(annotated: AnnotatedText, start: int, end: int, place: Place) -> Row:
    """It has no links, since the annotated ones would give its spans and their types away."""
    sentence, id = Document(annotated.text[start:end], None), {"document": annotated.id, "offset": start}
    return Row(place=place, texts=(sentence,), within=(annotated.text, start), id=id)


def _sentences(annotated: AnnotatedText) -> Iterator[tuple[int, int, list[TypedSpan]]]:
    """Each sentence's characters and its spans, in the file's order where they start together."""
    spans = sorted(annotated.spans, key=lambda span: span.start)
    starts = [span.start for span in spans]
    for start, end in sentence_bounds(annotated.text, spans):
        yield start, end, spans[bisect_left(starts, start) : bisect_left(starts, end)]


def typed_rows(annotated: AnnotatedText, place: Place) -> Iterator[Row]:
    """A row for each span, whose labels are its types."""
    for start, end, spans in _sentences(annotated):
        types = defaultdict(set)
        for span in spans:
            types[span.start, span.end].add(span.type)
        for first, last in sorted(types):
            row = _sentence_row(annotated, start, end, place)
            row.spans, row.label = ((first - start, last - start),), sorted(types[first, last])
            row.id = {"document": annotated.id, "span": [first, last]}
            yield row


def _tags(words: Sequence[Span], spans: Iterable[TypedSpan], offset: int = 0) -> list[str]:
    """Of spans that share a word, the longest is tagged. One with gaps is not, as its tags would cover other words."""
    tags, starts, ends = ["O"] * len(words), [start for start, _ in words], [end for _, end in words]
    for span in sorted((span for span in spans if not span.has_gaps), key=lambda span: span.start - span.end):
        first, end = bisect_right(ends, span.start - offset), bisect_left(starts, span.end - offset)
        if set(tags[first:end]) == {"O"}:
            tags[first:end] = [f"B-{span.type}", *[f"I-{span.type}"] * (end - first - 1)]
    return tags


def tagged_rows(annotated: AnnotatedText, place: Place, *, is_whole: bool = False) -> Iterator[Row]:
    """A row for each sentence, or for an export's whole text, split into words as raw text is."""
    for start, end, spans in [(0, len(annotated.text), annotated.spans)] if is_whole else _sentences(annotated):
        row = _sentence_row(annotated, start, end, place)
        row.spans = tuple(match.span() for match in TAGGED_WORD.finditer(row.texts[0].text))
        row.label = _tags(row.spans, spans, start)
        if is_whole:
            row.id, row.within = annotated.id, None
        if row.spans or is_whole:
            yield row


def tag_records(source: Source) -> Iterator[Record]:
    spans, tagged, is_whole = 0, 0, source.export is not None
    for record, one in source.annotated() if source.labelled else ():
        if one:
            spans += len({(span.start, span.end, span.type) for span in one.spans})
            rows = tagged_rows(one, record.place, is_whole=is_whole)
            tagged += sum(tag[0] == "B" for row in rows for tag in row.label)
    reading = ", a row a sentence" * (not is_whole) + f", with {tagged:,} spans" * source.labelled
    if tagged < spans:
        reading += f"; {spans - tagged:,} more share a word with another span or have gaps, which tags cannot express"
    return source.documents(reading, is_whole=is_whole)


@dataclass(frozen=True, kw_only=True)
class Pairing:
    """How a file's documents become relation rows."""

    types: TypePairs | None
    sentence_gap: int
    negative_label: str | None
    """The label of a pair with no relation, or None if the rows need no labels."""
    by_entity: bool
    """Whether relations join entities anywhere in a document, as in PubTator, and not two mentions."""

    def pairs(self, annotated: AnnotatedText) -> list[tuple[Candidate, list[Relation]]]:
        """Each candidate, and the document's relations between its two spans. The first gives it its label.

        Two stretches of text are one candidate, whatever their types. In DocRED two entities are, at their nearest.
        """
        spans, given, is_whole = annotated.spans, defaultdict(list), annotated.has_own_ids
        for relation in annotated.relations():
            for ends in _ends(relation):
                for key in {ends, ends[::-1]} if relation in annotated.unordered else [ends]:
                    given[key].append(relation)
        chosen: dict[object, tuple[Candidate, list[Relation]]] = {}
        gap = len(annotated.text) if is_whole else self.sentence_gap
        for pair in candidate_pairs(annotated.text, spans, self.types, gap):
            head, tail = spans[pair.head], spans[pair.tail]
            keys: list[Any] = list(product(head.entities, tail.entities)) if self.by_entity else [pair[:2]]
            if not keys and self.negative_label is not None:
                # Without ids, nothing says whether the two are related.
                continue
            name = keys[0] if is_whole else (head.start, head.end, tail.start, tail.end)
            best, found = chosen.get(name, (pair, []))
            best = min(best, pair, key=lambda one: abs(spans[one.head].start - spans[one.tail].start))
            more = [relation for key in keys for relation in given.get(key, ())]
            chosen[name] = pair if more and not found else best, found + more
        return list(chosen.values())

    def rows(self, annotated: AnnotatedText, place: Place) -> Iterator[Row]:
        document = annotated.document()
        for pair, relations in self.pairs(annotated):
            row = pair_row(document, annotated.spans, pair, place)
            if self.negative_label is not None:
                row.label = relations[0].label if relations else self.negative_label
            yield row


def _ends(relation: Relation) -> Iterable[tuple[Any, ...]]:
    if isinstance(relation, EntityRelation):
        return product(entity_ids(relation.head), entity_ids(relation.tail))
    return [relation[1:]]


def _joined_types(annotated: AnnotatedText) -> Iterator[set[tuple[str, str]]]:
    """For each relation, the types of the spans that it joins."""
    types: dict[object, set[str]] = defaultdict(set)
    for index, span in enumerate(annotated.spans):
        for key in (index, *span.entities):
            types[key].add(span.type)
    for relation in annotated.relations():
        yield {pair for head, tail in _ends(relation) for pair in product(types[head], types[tail])}


def relation_records(source: Source, types: TypePairs | None, negative_label: str | None) -> Iterator[Record]:
    """Without `types`, those that the file's own relations join are paired. The rest is as in `Pairing`."""
    gap, is_docred = source.options.sentence_gap, bool(source.export and source.export.layout == DOCRED)

    def documents() -> Iterator[AnnotatedText]:
        return (one for _, one in source.annotated() if one)

    if types is None:
        types = {pair for one in documents() for joined in _joined_types(one) for pair in joined} or None
    by_entity = is_docred or source.kind == "pubtator"
    pairing = Pairing(types=types, sentence_gap=gap, negative_label=negative_label, by_entity=by_entity)
    kinds = ", ".join(f"{head}-{tail}" for head, tail in sorted(types)) if types else "any"
    reach = f"at most {gap} sentence(s) apart" if gap else "in one sentence"
    reading = ", a row for each pair of " + (f"entities ({kinds})" if is_docred else f"mentions ({kinds}) {reach}")
    if negative_label is not None:
        total = fitting = reached = expressed = 0
        for one in documents():
            found = [relations for _, relations in pairing.pairs(one)]
            total += len(one.relations())
            fitting += sum(not joined.isdisjoint(types or joined) for joined in _joined_types(one))
            reached += len(set(chain(*found)))
            expressed += len({one for relations in found for one in relations if one.label == relations[0].label})
        if not total:
            raise DkplmError(f"{source.path}: annotates no relation. Name a file that does, or use `dkplm predict`.")
        reading += f"; the rows express {expressed:,} of its {total:,} relations"
        reading += " (a larger --sentence-gap reaches more)" * (reached < fitting and not is_docred)
        reading += " (a pair with several keeps the first)" * (expressed < reached)
    return source.documents(reading, pairing=pairing)
