"""Metrics that several tasks share. Every score is a fraction."""

import numpy as np


def harmonic_mean(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def micro_scores(right: float, predicted: float, gold: float) -> dict[str, float]:
    precision, recall = float(right / max(predicted, 1)), float(right / max(gold, 1))
    return {"micro_precision": precision, "micro_recall": recall, "micro_f1": harmonic_mean(precision, recall)}


def class_scores(gold: np.ndarray, predicted: np.ndarray, negative: int | None = None) -> dict[str, float]:
    """Macro scores are means over the classes that are gold or predicted. Only accuracy counts the negative class."""
    size = max(gold.max(), predicted.max()) + 1
    table = np.stack([np.bincount(labels, minlength=size) for labels in (gold[gold == predicted], predicted, gold)])
    table = table[:, table.any(0) & (np.arange(size) != negative)]
    by_class = [micro_scores(*counts) for counts in table.T] or [micro_scores(0, 0, 0)]
    macro = {name.replace("micro", "macro"): float(np.mean([one[name] for one in by_class])) for name in by_class[0]}
    return {"accuracy": float(np.mean(gold == predicted)), **micro_scores(*table.sum(1)), **macro}
