"""A class or a similarity score for one text or a pair, read from the first token."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.tasks.features.windows import Encoded, Shape, Window, frame
from dkplm.tasks.readers.columns import LABELS, table_records, text_columns
from dkplm.tasks.readers.records import Record, is_json, label_of, number
from dkplm.tasks.rows import Row
from dkplm.tasks.task import OneClassTask, Prediction
from dkplm.text.document import Document


def _scale(values: Sequence[Any]) -> list[list[float]]:
    """Each column's mean and standard deviation."""
    array = np.array(values, np.float64).reshape(len(values), -1)
    return [array.mean(0).tolist(), np.where(array.std(0) > 0, array.std(0), 1).tolist()]


def _has_fractions(labels: Iterable[str]) -> bool:
    try:
        # A decimal comma counts, so that it is refused later and not taken for the name of a class.
        return not all([float(label.replace(",", ".")).is_integer() for label in labels])  # noqa: C419
    except ValueError:
        return False


class Classify(OneClassTask):
    @property
    def is_score(self) -> bool:
        return "score_scale" in self.learnt

    @property
    def main_score(self) -> str:
        return "spearman" if self.is_score else "micro_f1"

    @property
    def problem_type(self) -> str | None:
        return "regression" if self.is_score else super().problem_type

    @property
    def text_fields(self) -> tuple[str, ...]:
        return tuple(self.options.text_columns)

    def rows(self, path: StrPath) -> Iterator[Row]:
        if len(self.options.text_columns) > 2:
            raise DkplmError(f"--text-columns names {len(self.options.text_columns)} columns. Name one or two.")
        if is_json(path):
            yield from super().rows(path)
        else:
            for record in table_records(path, self.options):
                yield from self.parse(record)

    def parse(self, record: Record) -> Iterator[Row]:
        options, place = self.options, record.place
        columns = text_columns(record, options)
        texts = [record.text(name) for name in columns]
        if (expected := self.learnt.get("texts", len(texts))) != len(texts):
            raise place.error(f"has {len(texts)} text(s), and the training rows have {expected}. Give {expected}.")
        documents = tuple(
            Document(text, record.mentions(text, key))
            for text, key in zip(texts, ("mentions", "pair_mentions"), strict=False)
        )
        numbers = tuple(
            number(record.require(object, "a number", name), place, f'its "{name}"') for name in options.numeric_columns
        )
        taken = {*columns, *options.numeric_columns}
        label = record.get(*([options.label_column] if options.label_column else [n for n in LABELS if n not in taken]))
        yield Row(place=place, texts=documents, label=label_of(label, place), numbers=numbers, id=record.get("id"))

    def missing_label(self) -> str:
        column = self.options.label_column
        return (
            f"has no label in a column {excerpt(column or LABELS[0])}. Fill it in, or name another with --label-column."
        )

    def learn(self, rows: Sequence[Row]) -> None:
        self.require_labels(rows)
        for row in rows:
            if len(row.texts) != len(rows[0].texts):
                raise row.place.error(f"has {len(row.texts)} text(s), unlike the first row. Give every row as many.")
        self.learnt |= {"texts": len(rows[0].texts), "number_scale": _scale([row.numbers for row in rows])}
        kind = self.options.label_kind
        if kind == "score" or (kind == "auto" and _has_fractions(row.label for row in rows)):
            self.learnt |= {"labels": ["score"], "score_scale": _scale([self._score(row) for row in rows])}
        else:
            super().learn(rows)

    def _score(self, row: Row) -> float:
        return number(row.label, row.place, "its score")

    def check(self, rows: Sequence[Row]) -> None:
        if not self.is_score:
            super().check(rows)
            return
        self.require_labels(rows)
        for row in rows:
            self._score(row)

    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        pieces = [text.piece() for text in texts]
        if len(pieces) == 1:
            sizes = [shape.max_length - 2]
        else:
            # The longer text is the one that is cut, until both are as long.
            room = shape.room_for_pair
            first = min(len(pieces[0]), max(room - len(pieces[1]), room // 2))
            sizes = [first, room - first]
        window = frame(shape.tokenizer, *(piece[:size] for piece, size in zip(pieces, sizes, strict=True)))
        window.cut = any(len(piece) > size for piece, size in zip(pieces, sizes, strict=True))
        if row.numbers:
            mean, deviation = self.learnt["number_scale"]
            window.numbers = ((np.array([row.numbers]) - mean) / deviation).astype(np.float32)
        return [window]

    def label(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window]) -> None:
        if self.is_score:
            [mean], [deviation] = self.learnt["score_scale"]
            windows[0].labels = np.array([[(self._score(row) - mean) / deviation]], np.float32)
        else:
            super().label(row, texts, windows)

    def predict(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window], logits: np.ndarray) -> Prediction:
        if not self.is_score:
            return super().predict(row, texts, windows, logits)
        [mean], [deviation] = self.learnt["score_scale"]
        return {"score": mean + deviation * logits.item()}

    def verdict(self, prediction: Prediction) -> str:
        return f"{prediction['score']:.3g}" if self.is_score else super().verdict(prediction)

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        return [self._score(row), prediction["score"]] if self.is_score else super().tally(row, prediction)

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        if not self.is_score:
            return super().scores(tallies)
        from scipy.stats import pearsonr, spearmanr  # Slow to import, and seldom needed.

        gold, predicted = tallies.T
        # A constant has no correlation with anything.
        varies = np.ptp(gold) > 0 and np.ptp(predicted) > 0
        return {
            "pearson": float(pearsonr(gold, predicted).statistic) if varies else 0.0,
            "spearman": float(spearmanr(gold, predicted).statistic) if varies else 0.0,
            "mean_squared_error": float(np.mean((gold - predicted) ** 2)),
        }
