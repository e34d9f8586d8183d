"""What the tasks that choose one class for a row share."""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.logits import softmax
from dkplm.tasks.features.windows import EncodedRow
from dkplm.tasks.rows import UNKNOWN_LABEL, Row, count_labels, unknown_labels
from dkplm.tasks.task import Prediction, Task, f1_scores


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
        """Macro scores are means over the classes that are gold or predicted.

        They and micro scores leave out the `settled` negative label. A positive one is also scored by itself.
        """
        gold, predicted = tallies[:, :2].astype(np.int64).T
        negative = self.label_ids.get(self.settled.get("negative_label", ""))
        positive = self.label_ids.get(self.settled.get("positive_label", ""))
        classes = np.union1d(gold, predicted)
        counts = class_counts(classes, gold, predicted, gold == predicted)
        scored = counts[classes != negative]
        scores = {"accuracy": float(np.mean(gold == predicted)), **f1_scores(*scored.sum(0)), **macro_scores(scored)}
        if positive is not None:
            scores |= f1_scores(*counts[classes == positive].sum(0), prefix="positive_")
        return scores | {"matthews_correlation": matthews_correlation(counts)}


def macro_scores(counts: np.ndarray) -> dict[str, float]:
    """The means over the classes of `class_counts`."""
    by_class = [f1_scores(*row, prefix="macro_") for row in counts.tolist() or [(0, 0, 0)]]
    return {name: float(np.mean([one[name] for one in by_class])) for name in by_class[0]}


def class_counts(classes: np.ndarray, gold: np.ndarray, predicted: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """[classes, 3]: for each of the sorted `classes`, how many rows are right, predicted and gold."""
    columns = (labels[np.isin(labels, classes)] for labels in (gold[is_right], predicted, gold))
    return np.stack([np.bincount(classes.searchsorted(labels), minlength=len(classes)) for labels in columns], axis=1)


def matthews_correlation(counts: np.ndarray) -> float:
    """Gorodkin's form for any number of classes, from the `class_counts` of all of them."""
    right, predicted, gold = counts.T.astype(np.float64)
    rows = gold.sum()
    variances = (rows**2 - predicted @ predicted) * (rows**2 - gold @ gold)
    return float((right.sum() * rows - predicted @ gold) / np.sqrt(variances)) if variances else 0.0


def pooled_logits(item: EncodedRow, logits: Sequence[np.ndarray]) -> np.ndarray:
    """The mean over all the sequences of a row, from each window's mean."""
    weights = [len(window.sequences) for window in item.windows]
    return logits[0][0] if len(logits) == 1 else np.average(np.concatenate(logits), 0, weights)
