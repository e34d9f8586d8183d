"""PubTator and BRAT documents as the rows of a task."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from dkplm.core.errors import DkplmError
from dkplm.data.records import Place, Record
from dkplm.tasks.pairs import Candidate, TypePairs, candidate_pairs, pair_row, sentence_bounds
from dkplm.tasks.readers.sources import Source
from dkplm.tasks.readers.tags import TAGGED_WORD
from dkplm.tasks.rows import Row
from dkplm.text.annotations import AnnotatedText, TypedSpan
from dkplm.text.document import Document
from dkplm.text.readers.annotated import read_annotated


def annotated_in(record: Record) -> AnnotatedText | None:
    value = record.raw.get("annotated")
    return value if isinstance(value, AnnotatedText) else None


def _sentence_row(annotated: AnnotatedText, start: int, end: int, place: Place) -> Row:
    """It has no links, since the annotated ones would give its spans and their types away."""
    sentence, id = Document(annotated.text[start:end], None), {"document": annotated.id, "offset": start}
    return Row(place=place, texts=(sentence,), within=(annotated.text, start), id=id)


def typed_rows(annotated: AnnotatedText, place: Place) -> Iterator[Row]:
    """A row for each span, whose labels are its types."""
    types = defaultdict(set)
    for span in annotated.spans:
        types[span.start, span.end].add(span.type)
    for start, end in sentence_bounds(annotated.text, annotated.spans):
        for first, last in sorted(span for span in types if start <= span[0] < end):
            row = _sentence_row(annotated, start, end, place)
            row.spans, row.label = ((first - start, last - start),), sorted(types[first, last])
            row.id = {"document": annotated.id, "span": [first, last]}
            yield row


def tagged_rows(annotated: AnnotatedText, place: Place) -> Iterator[Row]:
    """A row for each sentence, split into words as raw text is. Of spans that share a word, the longest is tagged."""
    for start, end in sentence_bounds(annotated.text, annotated.spans):
        row = _sentence_row(annotated, start, end, place)
        row.spans = tuple(match.span() for match in TAGGED_WORD.finditer(row.texts[0].text))
        row.label = tags = ["O"] * len(row.spans)
        for span in sorted((s for s in annotated.spans if start <= s.start < end), key=lambda s: s.start - s.end):
            words = [at for at, (a, b) in enumerate(row.spans) if start + a < span.end and span.start < start + b]
            if all(tags[at] == "O" for at in words):
                for at in words:
                    tags[at] = f"{'B' if at == words[0] else 'I'}-{span.type}"
        if row.spans:
            yield row


def tag_records(source: Source) -> Iterator[Record]:
    spans = tagged = 0
    for place, annotated in read_annotated(source.path, source.kind) if source.labelled else ():
        spans += len({(span.start, span.end, span.type) for span in annotated.spans})
        tagged += sum(tag[0] == "B" for row in tagged_rows(annotated, place) for tag in row.label)
    reading = ", a row a sentence" + f", with {tagged:,} spans" * source.labelled
    if tagged < spans:
        reading += f"; {spans - tagged:,} more share a word with another span, which tags cannot express"
    return source.documents(reading)


@dataclass(frozen=True, kw_only=True)
class Pairing:
    """How a file's documents become relation rows."""

    types: TypePairs | None
    sentence_gap: int
    negative_label: str | None
    """The label of a pair with no relation, or None if the rows need no labels."""
    by_entity: bool
    """Whether relations join entities anywhere in a document, as in PubTator, and not two mentions."""

    def _pairs(self, annotated: AnnotatedText) -> Iterator[tuple[Candidate, dict[int, str]]]:
        """Each candidate, and the label of each of the document's relations that it expresses, by its index."""
        spans = annotated.spans
        given: dict[tuple[object, ...], dict[int, str]] = defaultdict(dict)
        for index, (label, *ends) in enumerate(_relations(annotated)):
            given[tuple(ends)][index] = label
        for pair in candidate_pairs(annotated.text, spans, self.types, self.sentence_gap):
            head, tail = spans[pair.head], spans[pair.tail]
            keys: list[tuple[object, ...]] = [(pair.head, pair.tail)]
            if self.by_entity:
                keys = list(product(head.entities, tail.entities))
                if not keys and self.negative_label is not None:
                    # Without ids, nothing says whether the two are related.
                    continue
                if self.types is None or (tail.type, head.type) in self.types:
                    # PubTator gives such a relation's ends in no meaningful order.
                    keys += [key[::-1] for key in keys]
            yield pair, {index: label for key in keys for index, label in given.get(key, {}).items()}

    def rows(self, annotated: AnnotatedText, place: Place) -> Iterator[Row]:
        document = annotated.document()
        for pair, labels in self._pairs(annotated):
            row = pair_row(document, annotated.spans, pair, place)
            if self.negative_label is not None:
                row.label = next(iter(labels.values()), self.negative_label)
            yield row

    def expressed(self, annotated: AnnotatedText) -> int:
        """How many of the document's relations give some row its label."""
        found: set[int] = set()
        for _, labels in self._pairs(annotated):
            found.update(index for index, label in labels.items() if label == next(iter(labels.values())))
        return len(found)


def _relations(annotated: AnnotatedText) -> list[tuple[str, object, object]]:
    return [*annotated.span_relations, *annotated.entity_relations]


def _related_spans(annotated: AnnotatedText) -> Iterator[tuple[TypedSpan, TypedSpan]]:
    spans = annotated.spans
    yield from ((spans[head], spans[tail]) for _, head, tail in annotated.span_relations)
    first = {entity: span for span in reversed(spans) for entity in span.entities}
    yield from ((first[h], first[t]) for _, h, t in annotated.entity_relations if h in first and t in first)


def relation_records(source: Source, types: TypePairs | None, negative_label: str | None) -> Iterator[Record]:
    """Without `types`, those that the file's own relations join are paired. The rest is as in `Pairing`."""
    path, format, sentence_gap = source.path, source.kind, source.options.sentence_gap

    def documents() -> Iterator[AnnotatedText]:
        return (annotated for _, annotated in read_annotated(path, format))

    if types is None:
        types = {(head.type, tail.type) for one in documents() for head, tail in _related_spans(one)} or None
    pairing = Pairing(types=types, sentence_gap=sentence_gap, negative_label=negative_label, by_entity=format != "brat")
    kinds = ", ".join(f"{head}-{tail}" for head, tail in sorted(types)) if types else "any"
    reach = f"at most {sentence_gap} sentence(s) apart" if sentence_gap else "in one sentence"
    reading = f", a row for each pair of mentions ({kinds}) {reach}"
    if negative_label is not None:
        counts = [(len(_relations(one)), pairing.expressed(one)) for one in documents()]
        if not (total := sum(given for given, _ in counts)):
            raise DkplmError(f"{path}: annotates no relation. Name a file that does, or use `dkplm predict`.")
        expressed = sum(found for _, found in counts)
        reading += f"; the rows express {expressed:,} of its {total:,} relations"
        reading += " (a larger --sentence-gap reaches more)" if expressed < total else ""
    return source.documents(reading, pairing=pairing)
