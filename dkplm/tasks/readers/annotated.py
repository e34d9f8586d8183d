"""PubTator and BRAT documents as the rows of a task."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.readings import report_reading
from dkplm.tasks.pairs import Candidate, TypePairs, candidate_pairs, pair_row, sentence_bounds
from dkplm.tasks.readers.records import Record
from dkplm.tasks.readers.tags import TAGGED_WORD
from dkplm.tasks.rows import Place, Row
from dkplm.text.annotations import AnnotatedText, TypedSpan
from dkplm.text.document import Document
from dkplm.text.readers.annotated import AnnotatedFormat, read_annotated

NAMES = {"pubtator": "PubTator", "brat": "BRAT"}


def annotated_records(path: StrPath, format: AnnotatedFormat, **fields: object) -> Iterator[Record]:
    """A record for each document, which holds it as `annotated`."""
    for file, where, annotated in read_annotated(path, format):
        raw = {"annotated": annotated, "text": annotated.text, "id": annotated.id, **fields}
        yield Record(raw, Place(str(file), where))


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


def tag_records(path: StrPath, format: AnnotatedFormat, labelled: bool) -> Iterator[Record]:
    reading = f"{NAMES[format]}, a row a sentence"
    if labelled:
        spans = tagged = 0
        for file, where, annotated in read_annotated(path, format):
            spans += len({(span.start, span.end, span.type) for span in annotated.spans})
            tagged += sum(tag[0] == "B" for row in tagged_rows(annotated, Place(str(file), where)) for tag in row.label)
        reading += f", with {tagged:,} spans"
        if tagged < spans:
            reading += f"; {spans - tagged:,} more share a word with another span, which tags cannot express"
    report_reading(path, reading)
    return annotated_records(path, format)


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


def relation_records(
    path: StrPath, format: AnnotatedFormat, types: TypePairs | None, sentence_gap: int, negative_label: str | None
) -> Iterator[Record]:
    """Without `types`, those that the file's own relations join are paired. The rest is as in `Pairing`."""

    def documents() -> Iterator[AnnotatedText]:
        return (record.annotated for record in read_annotated(path, format))

    if types is None:
        types = {(head.type, tail.type) for one in documents() for head, tail in _related_spans(one)} or None
    pairing = Pairing(types=types, sentence_gap=sentence_gap, negative_label=negative_label, by_entity=format != "brat")
    kinds = ", ".join(f"{head}-{tail}" for head, tail in sorted(types)) if types else "any"
    reach = f"at most {sentence_gap} sentence(s) apart" if sentence_gap else "in one sentence"
    reading = f"{NAMES[format]}, a row for each pair of mentions ({kinds}) {reach}"
    if negative_label is not None:
        counts = [(len(_relations(one)), pairing.expressed(one)) for one in documents()]
        if not (total := sum(given for given, _ in counts)):
            raise DkplmError(f"{path}: annotates no relation. Name a file that does, or use `dkplm predict`.")
        expressed = sum(found for _, found in counts)
        reading += f"; the rows express {expressed:,} of its {total:,} relations"
        reading += " (a larger --sentence-gap reaches more)" if expressed < total else ""
    report_reading(path, reading)
    return annotated_records(path, format, pairing=pairing)
