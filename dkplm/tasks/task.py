"""What a task must decide, beginning with its head. Importing this does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.data.records import Record
from dkplm.data.tables import RowSource, source_name
from dkplm.tasks.features.windows import Encoded, EncodedRow, Shape, Window
from dkplm.tasks.options import TaskOptions
from dkplm.tasks.readers.sources import Fields, Source
from dkplm.tasks.relation_labels import RelationLabels
from dkplm.tasks.rows import Row

if TYPE_CHECKING:
    from dkplm.model.config import DkplmConfig
    from dkplm.model.encoder import DkplmPreTrainedModel
    from dkplm.questions.reading import QuestionReader

_PROBLEM_TYPES = {
    "class": "single_label_classification",
    "labels": "multi_label_classification",
    "score": "regression",
    "tags": "single_label_classification",
    "span": None,
    "path": None,
}
Prediction = dict[str, Any]


@dataclass(frozen=True)
class Head:
    gives: Literal["class", "labels", "score", "tags", "span", "path"]
    """One class, any labels or a score for a row; a class for each word; a span's ends; or a question's path."""
    marks: tuple[str, ...] = ()
    """What each marked span is called. The head reads their opening markers."""
    numbers: int = 0
    """How many numbers are joined to what it reads."""

    @property
    def reads_words(self) -> bool:
        """Whether it reads each word or token, and not a whole row at once."""
        return self.gives in ("tags", "span")

    @property
    def pipeline(self) -> str | None:
        """The one of transformers' pipelines that serves it, if any does."""
        return {"tags": "token-classification", "span": None, "path": None}.get(self.gives, "text-classification")

    def model_class(self) -> "type[DkplmPreTrainedModel]":
        from dkplm.model.task_heads import DkplmForAsking, DkplmForClassification, DkplmForQuestionAnswering

        return {"span": DkplmForQuestionAnswering, "path": DkplmForAsking}.get(self.gives, DkplmForClassification)

    def config_fields(self, config: "DkplmConfig", labels: list[str]) -> dict[str, Any]:
        """The fields that shape the head, for a model whose encoder `config` describes."""
        # An entity enters its mention's token after attention, so only a later layer can carry it to the first token.
        has_one_aggregator = config.knowledge != "none" and config.num_hidden_layers - config.text_layers == 1
        return {
            "problem_type": _PROBLEM_TYPES[self.gives],
            "id2label": dict(enumerate(["start", "end"] if self.gives == "span" else labels)),
            "label2id": {label: number for number, label in enumerate(labels)},
            "markers": 2 * len(self.marks),
            "readout_tokens": max(len(self.marks), 1),
            "numbers": self.numbers,
            "pools_entities": has_one_aggregator and not (self.marks or self.reads_words),
        }


class Task(ABC):
    """How a task reads its files, what the model sees and predicts, and how that is scored.

    `learnt` is what the training rows decide, such as the labels. It is saved with the model, as JSON. Importing a
    task does not import torch, so that a file can be checked before a model is loaded.
    """

    fields: ClassVar[Fields]
    """The names of a table's columns and a record's keys. A task that finds its columns otherwise needs none."""

    default_lr: ClassVar[float] = 2e-5
    fewest_samples: ClassVar[int] = 0
    """Unless the user sets a run's length, an epoch repeats the rows until it has this many."""

    def __init__(
        self, options: TaskOptions, learnt: dict[str, Any] | None = None, questions: "QuestionReader | None" = None
    ) -> None:
        """A model gives `questions` to a task that walks its graph."""
        self.options, self.learnt, self.questions = options, learnt or {}, questions
        self.inherits_columns = bool(learnt)
        """Whether the options' columns were named for the training file, so that another file may lack them."""
        self.inherits_where = bool(learnt)
        """The same for the columns of its conditions."""

    @property
    def labels(self) -> list[str]:
        return self.learnt.get("labels", [])

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    # Reading

    def reading(self, **options: Any) -> Self:
        """The same task, reading files with another `format`, `sheet`, `where`, `text_columns` or `label_column`."""
        given = {name: value for name, value in options.items() if value}
        task = type(self)(replace(self.options, **given), self.learnt, self.questions)
        task.inherits_columns = self.inherits_columns and not given.keys() & {"text_columns", "label_column"}
        task.inherits_where = self.inherits_where and "where" not in given
        return task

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
        return self.cut(Source(source, self.options, self.inherits_columns, labelled, self.inherits_where))

    def cut(self, source: Source) -> Iterator[Record]:
        """A task overrides this for a layout in which a row of the file is not one record."""
        return source.records(self.fields)

    @abstractmethod
    def parse(self, record: Record) -> Iterator[Row]:
        """A record's rows. A document or a paragraph gives several."""

    # What every task decides

    @property
    @abstractmethod
    def head(self) -> Head: ...

    @abstractmethod
    def learn(self, rows: Iterable[Row]) -> None:
        """Fills `learnt` in one pass over the training rows, without keeping them."""

    @abstractmethod
    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        """The sequences that the model reads for a row, without labels."""

    @abstractmethod
    def label(self, item: EncodedRow) -> list[str]:
        """Gives the windows their labels, and returns those of the row's labels that training never saw."""

    @abstractmethod
    def predict(self, item: EncodedRow, logits: Sequence[np.ndarray]) -> Prediction:
        """Each window's `logits` have a row for each row of its readouts. Any `spans` in the result are then linked."""

    @abstractmethod
    def verdict(self, prediction: Prediction) -> str:
        """The prediction in a few words."""

    @abstractmethod
    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        """The numbers that `scores` needs of a row. Every row has as many."""

    @abstractmethod
    def scores(self, tallies: np.ndarray) -> dict[str, float]: ...

    # What a task may change

    @property
    def main_score(self) -> str:
        """The score that chooses the best epoch."""
        return "micro_f1"

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields of a record that a caller's `text` and `text_pair` stand for."""
        return ()

    @property
    def settled(self) -> dict[str, Any]:
        """The options whose values the training rows settled."""
        return {}

    @property
    def relations(self) -> RelationLabels | None:
        """What the labels mean, if they relate a marked head and tail."""
        return None

    def lacks_spans(self, record: Record) -> bool:
        """Whether the record does not say which spans to mark. `explain` then gives its first mentions as `spans`."""
        return False

    def augmented(self, window: Window, shape: Shape, seed: int) -> list[Window]:
        """What is trained on for one of the file's windows, each time that it is drawn."""
        return [window]

    def is_unlabelled(self, label: Any) -> bool:
        """Whether this is a data set's mark for "no label". Such rows are counted and left out."""
        return False


def harmonic_mean(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def f1_scores(right: float, predicted: float, gold: float, *, prefix: str = "micro_") -> dict[str, float]:
    precision, recall = float(right / max(predicted, 1)), float(right / max(gold, 1))
    return {f"{prefix}precision": precision, f"{prefix}recall": recall, f"{prefix}f1": harmonic_mean(precision, recall)}


def no_rows(source: RowSource) -> DkplmError:
    return DkplmError(f"{source_name(source)}: holds no rows. Give some.")
