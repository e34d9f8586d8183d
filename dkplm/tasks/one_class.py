"""What the tasks that choose one class for a row share."""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.logits import softmax
from dkplm.tasks.features.windows import EncodedRow
from dkplm.tasks.rows import UNKNOWN_LABEL, Row, count_labels, unknown_labels
from dkplm.tasks.scores import class_scores
from dkplm.tasks.task import Prediction, Task


class OneClassTask(Task):
    """A subclass need only give `fields`, `parse`, `head` and `windows`."""

    def learn(self, rows: Iterable[Row]) -> None:
        self.set_classes(*count_labels(rows))

    def set_classes(self, classes: Iterable[str], file: str, **named: str | None) -> None:
        """`named` are options that name one of them."""
        self.learnt["labels"] = sorted(classes)
        if len(self.labels) < 2:
            raise DkplmError(f"{file}: every row has the label {excerpt(''.join(self.labels))}. Give two or more.")
        for option, label in named.items():
            if label and label not in self.labels:
                raise DkplmError(f"{file}: no row has the --{option}-label {excerpt(label)}. Check its spelling.")

    def class_id(self, label: str) -> int:
        """A label that training never saw gets a number of its own, the same in every process."""
        known = self.label_ids.get(label)
        return len(self.labels) + zlib.crc32(label.encode(errors="replace")) if known is None else known

    def label(self, item: EncodedRow) -> list[str]:
        for window in item.windows:
            window.labels = np.array([self.label_ids.get(item.row.label, UNKNOWN_LABEL)])
        return unknown_labels(item.row, [item.row.label], self.label_ids)

    def predict(self, item: EncodedRow, logits: Sequence[np.ndarray]) -> Prediction:
        pooled = pooled_logits(item, logits)
        probabilities = dict(zip(self.labels, softmax(pooled).tolist(), strict=True))
        label = self.labels[pooled.argmax()]
        return {"label": label, "probability": probabilities[label], "probabilities": probabilities}

    def verdict(self, prediction: Prediction) -> str:
        return f"{prediction['label']} ({prediction['probability']:.0%})"

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        return [self.class_id(row.label), self.label_ids[prediction["label"]]]

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        """The `settled` options say which class is left out of the means, and which is also scored by itself."""
        gold, predicted = tallies[:, :2].astype(np.int64).T
        named = (self.label_ids.get(self.settled.get(f"{kind}_label", "")) for kind in ("negative", "positive"))
        return class_scores(gold, predicted, *named)


def pooled_logits(item: EncodedRow, logits: Sequence[np.ndarray]) -> np.ndarray:
    """The mean over all the sequences of a row, from each window's mean."""
    weights = [len(window.sequences) for window in item.windows]
    return logits[0][0] if len(logits) == 1 else np.average(np.concatenate(logits), 0, weights)
