"""Metrics that several tasks share. Every score is a fraction."""

import numpy as np


def harmonic_mean(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def precision_recall_f1(prefix: str, right: float, predicted: float, gold: float) -> dict[str, float]:
    precision, recall = float(right / max(predicted, 1)), float(right / max(gold, 1))
    values = {"precision": precision, "recall": recall, "f1": harmonic_mean(precision, recall)}
    return {f"{prefix}_{name}": value for name, value in values.items()}


def micro_scores(right: float, predicted: float, gold: float) -> dict[str, float]:
    return precision_recall_f1("micro", right, predicted, gold)


def macro_scores(counts: np.ndarray) -> dict[str, float]:
    """The means over the classes of `class_counts`."""
    by_class = [precision_recall_f1("macro", *row) for row in counts] or [precision_recall_f1("macro", 0, 0, 0)]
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


def class_scores(
    gold: np.ndarray, predicted: np.ndarray, negative: int | None = None, positive: int | None = None
) -> dict[str, float]:
    """Macro scores are means over the classes that are gold or predicted. They and micro scores omit `negative`."""
    classes = np.union1d(gold, predicted)
    counts = class_counts(classes, gold, predicted, gold == predicted)
    scored = counts[classes != negative]
    scores = {"accuracy": float(np.mean(gold == predicted)), **micro_scores(*scored.sum(0)), **macro_scores(scored)}
    if positive is not None:
        scores |= precision_recall_f1("positive", *counts[classes == positive].sum(0))
    return scores | {"matthews_correlation": matthews_correlation(counts)}
