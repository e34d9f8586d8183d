"""Entity typing: any number of labels for one marked span, read from its [ENT] marker."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from dkplm.core.errors import DkplmError, StrPath
from dkplm.tasks.features.windows import Encoded, Shape, Window, mark
from dkplm.tasks.readers.conll import chunks, read_sentences
from dkplm.tasks.readers.records import Record, is_json
from dkplm.tasks.rows import Row, join_words
from dkplm.tasks.scores import harmonic_mean, micro_scores
from dkplm.tasks.task import Prediction, Task
from dkplm.text.document import Document


class Typing(Task):
    marked_spans = 1
    tally_size = 3

    @property
    def problem_type(self) -> str:
        return "multi_label_classification"

    def rows(self, path: StrPath) -> Iterator[Row]:
        return super().rows(path) if is_json(path) else self._figer(path)

    def _figer(self, path: StrPath) -> Iterator[Row]:
        """BIO tags whose types are joined by commas. Each span is a row."""
        for place, words, tags in read_sentences(path):
            text, places = join_words(words)
            # The words of one span do not always list its types in one order.
            ordered = [tag[:2] + ",".join(sorted(set(tag[2:].split(",")))) for tag in tags or []]
            for first, last, types in chunks(ordered):
                span = (places[first][0], places[last - 1][1])
                yield Row(place=place, texts=(Document(text, None),), spans=(span,), label=types.split(","))

    def lacks_spans(self, record: Record) -> bool:
        return not record.find("spans", "start")

    def parse(self, record: Record) -> Iterator[Row]:
        text = record.text("text", "sent")
        if record.find("start", "end"):
            spans: tuple[tuple[int, int], ...] = (record.span(record.get("start"), record.get("end"), len(text)),)
        else:
            spans = record.spans(text, 1)
        mentions = record.ernie_links(text, "ents") if record.find("ents") else record.mentions(text)
        label = None
        if key := record.find("labels", "label"):
            names = [record.get(key)] if isinstance(record.get(key), str) else record.strings(key)
            label = sorted(set(map(str.strip, names)))
        yield Row(place=record.place, texts=(Document(text, mentions),), spans=spans, label=label, id=record.get("id"))

    def names_in(self, label: Any) -> Iterable[str]:
        return label

    def learn(self, rows: Sequence[Row]) -> None:
        super().learn(rows)
        if not self.labels:
            raise DkplmError(f"{rows[0].place.file}: every row's list of labels is empty. Give some rows a label.")

    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        return [mark(texts[0], row.spans, shape)]

    def label(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window]) -> None:
        windows[0].labels = np.array([[label in row.label for label in self.labels]], np.float32)

    def predict(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window], logits: np.ndarray) -> Prediction:
        chosen = logits[0] > 0
        chosen[logits[0].argmax()] |= self.options.at_least_one_label
        return {
            "labels": [self.labels[number] for number in np.flatnonzero(chosen)],
            "probabilities": dict(zip(self.labels, expit(logits[0]).tolist(), strict=True)),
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
        return {**micro_scores(*tallies.sum(0)), "loose_macro_f1": float(loose), "strict_accuracy": float(strict)}
