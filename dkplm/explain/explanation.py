"""Explanations as Python objects, which give JSON, a terminal table or a page, and render in a notebook."""

from dataclasses import asdict, dataclass
from typing import Any

from dkplm.explain.facts import ExplainedMention
from dkplm.tasks.task import Prediction


@dataclass(frozen=True, kw_only=True)
class Explanation:
    text: str
    """The two texts of a pair are joined by a line break."""
    mentions: list[ExplainedMention]
    prediction: Prediction | None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def html(self) -> str:
        return Comparison([self]).html()

    def _repr_html_(self) -> str:
        return Comparison([self])._repr_html_()

    def __str__(self) -> str:
        return str(Comparison([self]))

    @property
    def verdict(self) -> str | None:
        """The prediction in a few words."""
        match self.prediction:
            case {"labels": labels, "probabilities": probabilities}:
                return ", ".join(f"{label} ({probabilities[label]:.0%})" for label in labels) or "no label"
            case {"label": name, "probability": probability} | {"answer": name, "probability": probability}:
                return f"{name} ({probability:.0%})"
            case {"spans": spans}:
                return ", ".join(f"{span['text']}: {span['type']}" for span in spans) or "no span"
            case {"score": score}:
                return f"{score:.3g}"
        return None


@dataclass(frozen=True)
class Comparison:
    """Explanations side by side."""

    explanations: list[Explanation]

    def entities(self) -> list[list[ExplainedMention | None]]:
        """Each entity's first mention in each text. Those that several texts mention come first."""
        firsts = [{mention.entity: mention for mention in reversed(one.mentions)} for one in self.explanations]
        order = dict.fromkeys(mention.entity for one in self.explanations for mention in one.mentions)
        rows = [[first.get(entity) for first in firsts] for entity in order]
        return sorted(rows, key=lambda row: row.count(None))

    def to_json(self) -> list[dict[str, Any]]:
        return [explanation.to_json() for explanation in self.explanations]

    def html(self) -> str:
        """A whole page, which makes no outside request."""
        from dkplm.explain.page import render

        return render(self, "page.html")

    def _repr_html_(self) -> str:
        from dkplm.explain.page import render

        return render(self, "explanation.html")

    def __str__(self) -> str:
        from dkplm.explain.table import render

        return render(self)
