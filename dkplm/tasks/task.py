"""What every task does, and what the tasks that choose one class share."""

import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy.special import softmax

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.readings import report_reading
from dkplm.tasks.features.links import RowLinker
from dkplm.tasks.features.windows import Encoded, Shape, Window
from dkplm.tasks.options import TaskOptions
from dkplm.tasks.readers.annotated import NAMES, annotated_records
from dkplm.tasks.readers.memory import memory_records
from dkplm.tasks.readers.records import Record, read_records
from dkplm.tasks.readers.sources import Fields, RowSource, field_records, renamed_records, source_kind, source_name
from dkplm.tasks.rows import Row
from dkplm.tasks.scores import class_scores
from dkplm.text.readers.annotated import AnnotatedFormat

if TYPE_CHECKING:
    from dkplm.model.config import DkplmConfig
    from dkplm.model.encoder import DkplmPreTrainedModel

Prediction = dict[str, Any]

UNKNOWN_LABEL = -100
"""In a window's labels, a class that training never saw. Cross-entropy ignores it."""


class Task(ABC):
    """How a task reads its files, what the model sees and predicts, and how that is scored.

    `learnt` is what the training rows decide, such as the labels. It is saved with the model, as JSON. Importing a
    task does not import torch, so that a file can be checked before a model is loaded.
    """

    fields: ClassVar[Fields]
    """The names of a table's columns and a record's keys. A task that finds its columns otherwise needs none."""
    marked_spans: ClassVar[int] = 0
    tally_size: ClassVar[int] = 2
    predicts_each_word: ClassVar[bool] = False

    def __init__(self, options: TaskOptions, learnt: dict[str, Any] | None = None) -> None:
        self.options, self.learnt = options, learnt or {}
        self.inherits_columns = bool(learnt)
        """Whether the options' columns were named for the training file, so that another file may lack them."""

    # The model

    @property
    def problem_type(self) -> str | None:
        return "single_label_classification"

    @property
    def labels(self) -> list[str]:
        return self.learnt["labels"]

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    def head(self) -> "type[DkplmPreTrainedModel]":
        from dkplm.model.task_heads import DkplmForClassification

        return DkplmForClassification

    def config_fields(self, config: "DkplmConfig") -> dict[str, Any]:
        """The fields that shape the head, for a model whose encoder `config` describes."""
        return {
            "problem_type": self.problem_type,
            "id2label": dict(enumerate(self.labels)),
            "label2id": self.label_ids,
            "markers": 2 * self.marked_spans,
            "readout_tokens": max(self.marked_spans, 1),
            "numbers": 0,
            "pools_entities": False,
        }

    def settings(self) -> dict[str, Any]:
        """The options, with the values that the training rows settled."""
        return self.options.task_settings() | {"negative_label": self.negative_label}

    # Reading

    def reading(self, **options: Any) -> Self:
        """The same task, reading files with another `format`, `text_columns` or `label_column`."""
        given = {name: value for name, value in options.items() if value}
        task = type(self)(replace(self.options, **given), self.learnt)
        task.inherits_columns = self.inherits_columns and not given.keys() & {"text_columns", "label_column"}
        return task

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

    def read(self, source: RowSource, *, labelled: bool = True) -> list[Row]:
        return list(self.rows(source, labelled=labelled))

    def rows(self, source: RowSource, *, labelled: bool = True) -> Iterator[Row]:
        """Streams the rows. Unless they must be `labelled`, no label column is sought, and plain lines are texts."""
        is_empty = True
        for record in self.records(source, labelled):
            for row in self.parse(record):
                is_empty = False
                yield row
        if is_empty:
            raise no_rows(source)

    def records(self, source: RowSource, labelled: bool) -> Iterator[Record]:
        """Cuts a source into records, and reports how a file is read. Worker processes may then parse them."""
        kind, path = source_kind(source, self.options.format), source_name(source)
        if kind == "memory":
            return self.keyed_records(memory_records(source), labelled)
        if kind == "json":
            return self.json_records(path, labelled)
        if kind == "table":
            return self.table_records(path, labelled)
        return self.annotated_records(path, kind, labelled)

    def json_records(self, path: StrPath, labelled: bool) -> Iterator[Record]:
        return self.keyed_records(read_records(path), labelled)

    def keyed_records(self, records: Iterator[Record], labelled: bool) -> Iterator[Record]:
        """Takes JSON objects and rows in memory. A task may also split or join them, where one is not one row."""
        return renamed_records(records, self.fields, self.options, inherited=self.inherits_columns, labelled=labelled)

    def table_records(self, path: StrPath, labelled: bool) -> Iterator[Record]:
        """The records of delimited text, plain lines, Parquet or a workbook."""
        return field_records(path, self.fields, self.options, inherited=self.inherits_columns, labelled=labelled)

    def annotated_records(self, path: StrPath, format: AnnotatedFormat, labelled: bool) -> Iterator[Record]:
        report_reading(path, NAMES[format])
        return annotated_records(path, format)

    @abstractmethod
    def parse(self, record: Record) -> Iterator[Row]:
        """A record's rows. A document or a paragraph gives several."""

    # Labels

    def names_in(self, label: Any) -> Iterable[str]:
        """The labels that a row's label is made of."""
        return [label]

    @property
    def negative_label(self) -> str | None:
        """The class that micro and macro scores leave out."""
        return None

    def label_of(self, row: Row) -> Any:
        if row.label is None:
            raise row.place.error("has no label. Give every row one, or use `dkplm predict` for rows without.")
        return row.label

    def count_labels(self, rows: Iterable[Row]) -> tuple[Counter[str], str]:
        """How often each label occurs, and the file's name."""
        counts: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        file = ""
        for row in rows:
            file = row.place.file
            for name in self.names_in(self.label_of(row)):
                if name not in counts and (spelling := spellings.setdefault(_folded(name), name)) != name:
                    raise _other_case(row, name, spelling)
                counts[name] += 1
        return counts, file

    @abstractmethod
    def learn(self, rows: Iterable[Row]) -> None:
        """Fills `learnt` in one pass over the training rows, without keeping them."""

    def is_unlabelled(self, row: Row) -> bool:
        """Whether the row's label is a data set's mark for "no label". Such rows are counted and left out."""
        return False

    def unknown_labels(self, row: Row) -> list[str]:
        """The row's labels that no training row has, so they are never predicted. Raises if it cannot be scored."""
        unknown = [name for name in self.names_in(self.label_of(row)) if name not in self.label_ids]
        for name in unknown:
            if spelling := next((known for known in self.labels if _folded(known) == _folded(name)), None):
                raise _other_case(row, name, spelling)
        return unknown

    def asks_for_fact(self, row: Row) -> bool:
        """Whether an edge between the row's two marked entities would give its label away."""
        return False

    # Features and predictions

    @abstractmethod
    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        """The sequences that the model reads for a row, without labels."""

    @abstractmethod
    def label(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window]) -> None:
        """Gives the windows their labels."""

    @abstractmethod
    def predict(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window], logits: np.ndarray) -> Prediction:
        """`logits` has a row for each row of the windows' readouts."""

    def link_predictions(self, rows: Sequence[Row], predictions: Sequence[Prediction], linker: RowLinker) -> None:
        """Adds entity ids to predictions that name spans. Scoring does not need them."""
        return

    @abstractmethod
    def verdict(self, prediction: Prediction) -> str:
        """The prediction in a few words."""

    # Scores

    @property
    def main_score(self) -> str:
        """The score that chooses the best epoch."""
        return "micro_f1"

    @abstractmethod
    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        """The `tally_size` numbers that `scores` needs of a row."""

    @abstractmethod
    def scores(self, tallies: np.ndarray) -> dict[str, float]: ...


def no_rows(source: RowSource) -> DkplmError:
    return DkplmError(f"{source_name(source)}: holds no rows. Give some.")


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()


def _other_case(row: Row, name: str, spelling: str) -> DkplmError:
    return row.place.error(
        f"its label {excerpt(name)} differs from {excerpt(spelling)} only in letter case or Unicode form. "
        "Spell them alike, or tell them apart in another way."
    )


class OneClassTask(Task):
    def set_classes(self, classes: Iterable[str], file: str) -> None:
        self.learnt["labels"] = sorted(classes)
        if len(self.labels) < 2:
            raise DkplmError(f"{file}: every row has the label {excerpt(''.join(self.labels))}. Give two or more.")

    @property
    def positive_label(self) -> str | None:
        """The class that is also scored by itself."""
        return None

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"positive_label": self.positive_label}

    def class_id(self, label: str) -> int:
        """A label that training never saw gets a number of its own, the same in every process."""
        known = self.label_ids.get(label)
        return len(self.labels) + zlib.crc32(label.encode(errors="replace")) if known is None else known

    def label(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window]) -> None:
        for window in windows:
            window.labels = np.array([self.label_ids.get(row.label, UNKNOWN_LABEL)])

    def predict(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window], logits: np.ndarray) -> Prediction:
        pooled = pooled_logits(windows, logits)
        probabilities = dict(zip(self.labels, softmax(pooled).tolist(), strict=True))
        label = self.labels[pooled.argmax()]
        return {"label": label, "probability": probabilities[label], "probabilities": probabilities}

    def verdict(self, prediction: Prediction) -> str:
        return f"{prediction['label']} ({prediction['probability']:.0%})"

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        return [self.class_id(row.label), self.label_ids[prediction["label"]]]

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        gold, predicted = tallies[:, :2].astype(np.int64).T
        negative, positive = (self.label_ids.get(name or "") for name in (self.negative_label, self.positive_label))
        return class_scores(gold, predicted, negative, positive)


def pooled_logits(windows: Sequence[Window], logits: np.ndarray) -> np.ndarray:
    """The mean over all the sequences of a row, from each window's mean."""
    return logits[0] if len(logits) == 1 else np.average(logits, 0, [len(window.sequences) for window in windows])
