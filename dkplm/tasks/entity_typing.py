"""Entity typing: any number of labels for one marked span, read from its [ENT] marker."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.data.records import Record
from dkplm.tasks.features.windows import Encoded, EncodedRow, Shape, Window, mark
from dkplm.tasks.readers.annotated import annotated_in, typed_rows
from dkplm.tasks.readers.conll import tagged_records
from dkplm.tasks.readers.fields import chunks, ernie_links, spans_in, to_bio
from dkplm.tasks.readers.sources import Fields, Source
from dkplm.tasks.rows import Row, Span, count_labels, join_words, unknown_labels
from dkplm.tasks.task import Head, Prediction, Task, f1_scores, harmonic_mean
from dkplm.text.document import Document, mentions_in, span_of

TEXTS = ("text", "sent", "sentence")
SPAN_FIELDS = ("spans", "start")


def _figer_rows(record: Record) -> Iterator[Row]:
    """BIO tags whose types are joined by commas. Each span is a row."""
    text, places = join_words(record.strings("tokens"))
    if len(tags := to_bio(record.strings("tags"), record.place)) != len(places):
        raise record.place.error(f"has {len(places)} words and {len(tags)} tags. Give one tag a word.")
    # The words of one span do not always list its types in one order.
    for first, last, types in chunks([tag[:2] + ",".join(sorted(set(tag[2:].split(",")))) for tag in tags]):
        span, label = (places[first][0], places[last - 1][1]), list(filter(None, types.split(",")))
        yield Row(place=record.place, texts=(Document(text, None),), spans=(span,), label=label)


def _split_labels(record: Record) -> Record:
    """A table's cell lists its labels with commas, semicolons or bars. An empty cell is an empty list."""
    keys = [key for key in record.raw if key.casefold() in ("labels", "label")]
    values = {key: record.raw[key] for key in keys if not isinstance(record.raw[key], list)}
    cells = {key: "" if value is None else str(value) for key, value in values.items()}
    return Record(record.raw | {key: re.findall(r"[^,;|\s][^,;|]*", cell) for key, cell in cells.items()}, record.place)


class Typing(Task):
    fields = Fields(texts=TEXTS[:1], label="labels", other_texts=TEXTS[1:])
    head = Head("labels", marks=("span",))

    def lacks_spans(self, record: Record) -> bool:
        return not record.find(*SPAN_FIELDS)

    def cut(self, source: Source) -> Iterator[Record]:
        if source.export:
            return source.documents()
        if source.kind != "table":
            return super().cut(source)
        if source.table(SPAN_FIELDS, spaces=True).matching(SPAN_FIELDS):
            return map(_split_labels, super().cut(source))
        # The tags are what marks the spans, so they are needed for predicting too.
        return tagged_records(replace(source, labelled=True))

    def parse(self, record: Record) -> Iterator[Row]:
        if annotated := annotated_in(record):
            yield from typed_rows(annotated, record.place)
        elif record.find("tokens") and record.find("tags") and self.lacks_spans(record):
            yield from _figer_rows(record)
        else:
            yield self._row(record)

    def _row(self, record: Record) -> Row:
        text = record.text(*TEXTS)
        if record.find("start", "end"):
            spans: tuple[Span, ...] = (span_of(record.get("start"), record.get("end"), len(text), record.place),)
        else:
            spans = spans_in(record, text, 1)
        mentions = ernie_links(record, text, "ents") if record.find("ents") else mentions_in(record, text)
        label = None
        if key := record.find("labels", "label"):
            names = [record.get(key)] if isinstance(record.get(key), str) else record.strings(key)
            label = sorted(set(map(str.strip, names)))
        return Row(place=record.place, texts=(Document(text, mentions),), spans=spans, label=label, id=record.get("id"))

    def learn(self, rows: Iterable[Row]) -> None:
        counts, file = count_labels(rows, list)
        if not counts:
            raise DkplmError(f"{file}: every row's list of labels is empty. Give some rows a label.")
        self.learnt["labels"] = sorted(counts)

    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        return [mark(texts[0], row.spans, shape)]

    def label(self, item: EncodedRow) -> list[str]:
        item.windows[0].labels = labels = np.zeros((1, len(self.labels)), np.uint8)
        labels[0, [self.label_ids[name] for name in item.row.label if name in self.label_ids]] = 1
        return unknown_labels(item.row, item.row.label, self.label_ids)

    def predict(self, item: EncodedRow, logits: Sequence[np.ndarray]) -> Prediction:
        [[scores]] = logits
        chosen = scores > 0
        chosen[scores.argmax()] |= self.options.at_least_one_label
        return {
            "labels": [self.labels[number] for number in np.flatnonzero(chosen)],
            "probabilities": dict(zip(self.labels, np.exp(-np.logaddexp(0, -scores)).tolist(), strict=True)),
        }

    def verdict(self, prediction: Prediction) -> str:
        probabilities = prediction["probabilities"]
        return ", ".join(f"{label} ({probabilities[label]:.0%})" for label in prediction["labels"]) or "no label"

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        return [len(set(row.label) & set(prediction["labels"])), len(prediction["labels"]), len(row.label)]

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        """Ling and Weld's three. In loose macro, as in ERNIE's scorer, an empty list of labels scores zero."""
        right, predicted, gold = tallies.T
        loose = harmonic_mean(np.mean(right / predicted.clip(min=1)), np.mean(right / gold.clip(min=1)))
        strict = np.mean((right == predicted) & (right == gold))
        return {**f1_scores(*tallies.sum(0)), "loose_macro_f1": float(loose), "strict_accuracy": float(strict)}
