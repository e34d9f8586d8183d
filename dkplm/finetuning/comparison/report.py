"""A comparison's results as JSON, as tables for a terminal, or as a page."""

from dataclasses import asdict, dataclass
from typing import Any

from rich import box
from rich.table import Table

from dkplm.core.rendering import fill_template, terminal_text, whole_page
from dkplm.finetuning.comparison import chart
from dkplm.finetuning.comparison.results import ARMS, Results

PAGE_TITLE = "Does the graph help?"


@dataclass(frozen=True, kw_only=True)
class Report(Results):
    """Made by `dkplm.compare`. It prints as tables, and renders in a notebook."""

    def to_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, **asdict(self)}

    def html(self) -> str:
        """A whole page, which makes no outside request."""
        return whole_page(PAGE_TITLE, self._repr_html_())

    def _repr_html_(self) -> str:
        curves = {"Training loss": self.training_loss, f"{self.score} on the dev rows": self.dev_score}
        charts = [chart.Chart.of(title, runs) for title, runs in curves.items() if runs and len(runs[0].steps) > 1]
        return fill_template(
            "dkplm.finetuning.comparison", "report.html", report=self, arms=ARMS, charts=charts, box=chart
        )

    def __str__(self) -> str:
        blocks: list[str | Table] = []
        for header, *rows in (self.other_table(), self.main_table()):
            table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
            for row in rows:
                table.add_row(*row)
            blocks += [table, ""]
        return terminal_text([*blocks[:2], self.caption, *blocks[2:], *self.conclusions()])
