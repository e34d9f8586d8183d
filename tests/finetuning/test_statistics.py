"""The test of a difference keeps its error rate under noise of either kind, and finds a real effect."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from dkplm.finetuning.comparison import statistics
from dkplm.finetuning.comparison.report import Subset
from dkplm.finetuning.comparison.statistics import SeedScores, difference, sample_scores

ROWS = 200


def runs(random, seeds, gain=0.0, seed_noise=0.0, row_noise=0.0):
    """Whether each row is right. `row_noise` is an arm's own luck with each row, which no number of seeds removes."""
    margins = gain + row_noise * random.normal(size=ROWS) + seed_noise * random.normal(size=(seeds, 1))
    return list((margins + 0.2 * random.normal(size=(seeds, ROWS)) > 0).astype(float))


@pytest.mark.parametrize(("seeds", "noise"), [(3, {"seed_noise": 0.1}), (5, {"row_noise": 1.0})])
def test_equal_arms_are_seldom_told_apart(monkeypatch, seeds, noise):
    monkeypatch.setattr(statistics, "RESAMPLES", 40)
    random = np.random.default_rng(0)
    pairs = (
        [sample_scores(np.mean, runs(random, seeds, **noise), np.arange(ROWS)) for _ in range(2)] for _ in range(200)
    )
    assert np.mean([difference(*pair, ROWS).beyond_noise for pair in pairs]) <= 0.07


def test_without_noise_from_rows_the_interval_is_the_paired_t_tests():
    first, second = np.array([0.80, 0.83, 0.79, 0.85]), np.array([0.78, 0.79, 0.78, 0.80])
    found = difference(*(SeedScores(by_seed=scores, by_resample=np.zeros(9)) for scores in (first, second)), ROWS)
    assert (found.low, found.high) == pytest.approx(ttest_rel(first, second).confidence_interval())


@pytest.mark.parametrize(
    ("gains", "words"),
    [
        ((0.3, 0, 0), "The graph helps"),
        ((0.3, 0, 0.3), "does not beat shuffled"),
        ((0, 0.3, 0), "The graph hurts"),
        ((0.3, 0.3, 0), "beat shuffled ones, but"),
        ((0, 0, 0), "is within noise"),
    ],
)
def test_the_verdict_follows_both_controls(gains, words):
    arms = zip(("graph", "none", "shuffled"), gains, strict=True)
    tallies = {arm: runs(np.random.default_rng(0), 3, gain) for arm, gain in arms}
    assert words in Subset.of(np.mean, tallies, np.arange(ROWS)).verdict


def test_a_gain_on_the_rows_of_one_document_is_noise():
    documents = np.arange(ROWS) % 5
    tallies = {"graph": [(documents < 3) * 1.0] * 3} | dict.fromkeys(("none", "shuffled"), [(documents < 2) * 1.0] * 3)
    assert "The graph helps" in Subset.of(np.mean, tallies, np.arange(ROWS)).verdict
    assert "within noise" in Subset.of(np.mean, tallies, documents).verdict
