"""What a comparison found, as JSON, as tables for a terminal, or as a page."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from rich import box
from rich.table import Table

from dkplm.core.rendering import fill_template, terminal_text, whole_page
from dkplm.finetuning.comparison import chart
from dkplm.finetuning.comparison.statistics import Difference, difference, sample_scores

ARMS = {"graph": "With the graph", "none": "Without the graph", "shuffled": "Shuffled entities"}
"""The three ways of training, and their titles. The first is compared with the others, which are its controls."""
PAGE_TITLE = "Does the graph help?"


@dataclass(frozen=True, kw_only=True)
class ArmScore:
    mean: float
    deviation: float
    """The sample standard deviation over seeds."""
    by_seed: list[float]

    @classmethod
    def of(cls, by_seed: np.ndarray) -> Self:
        return cls(mean=float(by_seed.mean()), deviation=float(by_seed.std(ddof=1)), by_seed=by_seed.tolist())


@dataclass(frozen=True, kw_only=True)
class Subset:
    """The scores on some of the rows."""

    rows: int
    scores: dict[str, ArmScore]
    """The main score, by arm."""
    gains: dict[str, Difference]
    """The graph's score less each control's."""

    @classmethod
    def of(
        cls, score: Callable[[np.ndarray], float], tallies: dict[str, list[np.ndarray]], documents: np.ndarray
    ) -> Self:
        """`tallies` has, for each arm, one array a seed. `documents` has a number for each row."""
        samples = {arm: sample_scores(score, runs, documents) for arm, runs in tallies.items()}
        count = len(np.unique(documents))
        return cls(
            rows=len(documents),
            scores={arm: ArmScore.of(sample.by_seed) for arm, sample in samples.items()},
            gains={arm: difference(samples["graph"], samples[arm], count) for arm in samples if arm != "graph"},
        )

    @property
    def verdict(self) -> str:
        """The graph helps only if it beats both controls, so that claim needs no correction for two tests."""
        none, shuffled = (self.gains[arm].mean * self.gains[arm].beyond_noise for arm in ("none", "shuffled"))
        if none > 0 and shuffled > 0:
            return "The graph helps: its gain over both controls is beyond noise."
        if none > 0:
            return (
                "The gain over no graph is beyond noise, but the graph does not beat shuffled entities. It may come "
                "from knowing where the mentions are, or from the added weights, and not from the facts."
            )
        if none < 0:
            return "The graph hurts: the model without it is better, by more than noise."
        if shuffled > 0:
            return "The right entities beat shuffled ones, but the difference from no graph is within noise."
        return "The difference from no graph is within noise. More seeds or more scored rows would narrow the interval."


@dataclass(frozen=True, kw_only=True)
class Report:
    """Made by `dkplm.compare`. It prints as tables, and renders in a notebook."""

    score: str
    """The name of the task's main score, which is the one that is tested."""
    split: str
    """The rows that were scored: test, or else dev."""
    seeds: list[int]
    all_rows: Subset
    linked_rows: Subset | None
    """The rows in which the model reads at least one entity. None if there is no such row."""
    other_scores: dict[str, dict[str, ArmScore]]
    """The task's other scores on all rows, by name and arm."""
    training_loss: list[chart.Curve]
    dev_score: list[chart.Curve]

    @property
    def verdict(self) -> str:
        return self.all_rows.verdict

    @property
    def caption(self) -> str:
        return (
            f"{self.score} on the {self.split} rows: the mean ± standard deviation over {len(self.seeds)} seeds. "
            "A gain has a 95% interval, which covers the noise of both seeds and rows."
        )

    def main_table(self) -> list[list[str]]:
        """A header, and a row for each arm and each gain."""
        subsets = {"All": self.all_rows} | ({"Linked": self.linked_rows} if self.linked_rows else {})
        table = [["", *(f"{name} rows ({subset.rows:,})" for name, subset in subsets.items())]]
        table += [[title, *(_spread(subset.scores[arm]) for subset in subsets.values())] for arm, title in ARMS.items()]
        for arm, title in {"none": "Gain over no graph", "shuffled": "Gain over shuffled"}.items():
            table.append([title, *(_interval(subset.gains[arm]) for subset in subsets.values())])
        return table

    def other_table(self) -> list[list[str]]:
        rows = [[name, *map(_spread, by_arm.values())] for name, by_arm in self.other_scores.items()]
        return [["Other scores, on all rows", *ARMS.values()], *rows]

    def conclusions(self) -> list[str]:
        if self.linked_rows is None:
            return [f"No {self.split} row has a link. Check with `dkplm link` that the graph covers this text."]
        if self.linked_rows.verdict == self.verdict:
            return [self.verdict]
        return [f"On all rows: {self.verdict}", f"On linked rows alone: {self.linked_rows.verdict}"]

    def to_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, **asdict(self)}

    def html(self) -> str:
        """A whole page, which makes no outside request."""
        return whole_page(PAGE_TITLE, self._repr_html_())

    def _repr_html_(self) -> str:
        curves = {"Training loss": self.training_loss, f"{self.score} on the dev rows": self.dev_score}
        charts = [chart.Chart(title, runs) for title, runs in curves.items() if runs and len(runs[0].steps) > 1]
        return fill_template(__package__, "report.html", report=self, arms=ARMS, charts=charts, box=chart)

    def __str__(self) -> str:
        blocks: list[str | Table] = []
        for header, *rows in (self.other_table(), self.main_table()):
            table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
            for row in rows:
                table.add_row(*row)
            blocks += [table, ""]
        return terminal_text([*blocks[:2], self.caption, *blocks[2:], *self.conclusions()])


def _spread(score: ArmScore) -> str:
    return f"{score.mean:.4f} ± {score.deviation:.4f}"


def _interval(gain: Difference) -> str:
    judgement = "beyond noise" if gain.beyond_noise else "within noise"
    return f"{gain.mean:+.4f} [{gain.low:+.4f}, {gain.high:+.4f}] {judgement}"
