"""What every task does, and what the tasks that choose one class share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.tasks.features.windows import Encoded, Shape, Window
from dkplm.tasks.options import TaskOptions
from dkplm.tasks.readers.records import Record, read_records
from dkplm.tasks.rows import Row
from dkplm.tasks.scores import class_scores

Prediction = dict[str, Any]


class Task(ABC):
    """`learnt` is what the training rows decide, such as the labels. It is saved with the model, as JSON."""

    marked_spans: ClassVar[int] = 0
    tally_size: ClassVar[int] = 2

    def __init__(self, options: TaskOptions, learnt: dict[str, Any] | None = None) -> None:
        self.options, self.learnt = options, learnt or {}

    @property
    def main_score(self) -> str:
        """The score that chooses the best epoch."""
        return "micro_f1"

    @property
    def problem_type(self) -> str | None:
        return "single_label_classification"

    @property
    def labels(self) -> list[str]:
        return self.learnt["labels"]

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields of a record that a caller's `text` and `text_pair` stand for."""
        return ()

    def record_of(self, text: str | None, fields: Mapping[str, Any]) -> dict[str, Any]:
        """The record that a call such as `predict(text, **fields)` describes."""
        record = {name: value for name, value in {"text": text, **fields}.items() if value is not None}
        named = zip(self.text_fields, ("text", "text_pair"), strict=False)
        return {field: record[argument] for field, argument in named if argument in record} | record

    def lacks_spans(self, record: Record) -> bool:
        """Whether the task marks spans, and the record does not say which."""
        return False

    def read(self, path: StrPath) -> list[Row]:
        if not (rows := list(self.rows(path))):
            raise DkplmError(f"{path}: holds no rows. Name a file that has some.")
        return rows

    def rows(self, path: StrPath) -> Iterator[Row]:
        for record in read_records(path):
            yield from self.parse(record)

    @abstractmethod
    def parse(self, record: Record) -> Iterator[Row]:
        """A record's rows. Some layouts hold a whole file in one record."""

    def names_in(self, label: Any) -> Iterable[str]:
        """The labels that a row's label is made of."""
        return [label]

    def missing_label(self) -> str:
        return "has no label. Give every row one, or use `dkplm predict` for rows without."

    def require_labels(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if row.label is None:
                raise row.place.error(self.missing_label())

    def learn(self, rows: Sequence[Row]) -> None:
        self.require_labels(rows)
        first: dict[str, str] = {}
        for row in rows:
            for name in self.names_in(row.label):
                if (spelling := first.setdefault(name.casefold(), name)) != name:
                    raise row.place.error(
                        f"its label {excerpt(name)} differs from {excerpt(spelling)} only in letter case. "
                        "Spell them alike, or tell them apart in another way."
                    )
        self.learnt["labels"] = sorted(first.values())

    def check(self, rows: Sequence[Row]) -> None:
        """Raises unless the rows can be scored."""
        self.require_labels(rows)
        for row in rows:
            for name in self.names_in(row.label):
                if name not in self.label_ids:
                    raise row.place.error(
                        f"its label {excerpt(name)} is in no training row, so it could never be predicted. "
                        "Mend the label, or add training rows that have it."
                    )

    @abstractmethod
    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        """The sequences that the model reads for a row, without labels."""

    @abstractmethod
    def label(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window]) -> None:
        """Gives the windows their labels."""

    @abstractmethod
    def predict(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window], logits: np.ndarray) -> Prediction:
        """`logits` has a row for each row of the windows' readouts."""

    @abstractmethod
    def verdict(self, prediction: Prediction) -> str:
        """The prediction in a few words."""

    @abstractmethod
    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        """The few numbers that `scores` needs of a row."""

    @abstractmethod
    def scores(self, tallies: np.ndarray) -> dict[str, float]: ...


class OneClassTask(Task):
    def learn(self, rows: Sequence[Row]) -> None:
        super().learn(rows)
        if len(self.labels) < 2:
            raise DkplmError(
                f"{rows[0].place.file}: every row has the label {excerpt(rows[0].label)}. Give two or more."
            )

    def label(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window]) -> None:
        windows[0].labels = np.array([self.label_ids[row.label]])

    def predict(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window], logits: np.ndarray) -> Prediction:
        probabilities = dict(zip(self.labels, softmax(logits[0]).tolist(), strict=True))
        label = self.labels[logits[0].argmax()]
        return {"label": label, "probability": probabilities[label], "probabilities": probabilities}

    def verdict(self, prediction: Prediction) -> str:
        return f"{prediction['label']} ({prediction['probability']:.0%})"

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        return [self.label_ids[row.label], self.label_ids[prediction["label"]]]

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        gold, predicted = tallies.astype(np.int64).T
        return class_scores(gold, predicted, self.label_ids.get(self.learnt.get("negative_label", "")))
