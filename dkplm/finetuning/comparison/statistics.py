"""Tests whether two sets of runs differ by more than the choice of seeds and of scored rows explains."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from dkplm.core.ragged import ranges

CONFIDENCE = 0.95
RESAMPLES = 500


@dataclass(frozen=True, kw_only=True)
class SeedScores:
    """The scores of runs that differ only in their seed."""

    by_seed: np.ndarray
    """[seeds], on the rows as they are."""
    by_resample: np.ndarray
    """[RESAMPLES]: the mean over the seeds, on documents drawn with replacement."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A mean difference and its confidence interval."""

    mean: float
    low: float
    high: float
    beyond_noise: bool
    """Whether the interval excludes zero."""


def sample_scores(score: Callable[[np.ndarray], float], runs: list[np.ndarray], documents: np.ndarray) -> SeedScores:
    """Scores each run's tallies. Runs with the same `documents`, a number a row, get the same resamples.

    One document's rows tend to be right or wrong together, so whole documents are drawn.
    """
    random, order = np.random.default_rng(0), np.argsort(documents, kind="stable")
    _, firsts, sizes = np.unique(documents[order], return_index=True, return_counts=True)
    picks = (random.integers(len(sizes), size=len(sizes)) for _ in range(RESAMPLES))
    draws = (order[ranges(firsts[picked], sizes[picked])] for picked in picks)
    return SeedScores(
        by_seed=np.array([score(tallies) for tallies in runs]),
        by_resample=np.array([np.mean([score(tallies[drawn]) for tallies in runs]) for drawn in draws]),
    )


def difference(first: SeedScores, second: SeedScores, documents: int) -> Difference:
    """A Student's t interval for `first - second`, paired by seed and by row.

    Its variance is the sum of two: that of the mean over seeds, and the bootstrap variance over rows. Either alone
    would take noise of the other kind for an effect. The degrees of freedom are Welch and Satterthwaite's. Noise that
    belongs to one seed on one row is counted in both terms, so the interval errs on the wide side.
    """
    paired = first.by_seed - second.by_seed
    variances = np.array([paired.var(ddof=1) / len(paired), (first.by_resample - second.by_resample).var(ddof=1)])
    mean, margin = float(paired.mean()), 0.0
    if total := variances.sum():
        freedom = 1 / np.sum((variances / total) ** 2 / [len(paired) - 1, max(documents - 1, 1)])
        margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(total))
    # One document shows no variance over rows, and scores that are equal may still differ by rounding.
    beyond_noise = documents > 1 and abs(mean) > margin + 1e-12
    return Difference(mean=mean, low=mean - margin, high=mean + margin, beyond_noise=beyond_noise)
