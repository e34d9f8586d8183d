"""Explanations as Python objects, which give JSON, a terminal table or a page, and render in a notebook."""

from dataclasses import asdict, dataclass
from typing import Any

from dkplm.core.rendering import whole_page
from dkplm.inference.explain import page, table
from dkplm.inference.explain.facts import ExplainedText


@dataclass(frozen=True, kw_only=True)
class Explanation(ExplainedText):
    """One text's explanation."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def html(self) -> str:
        return Comparison([self]).html()

    def _repr_html_(self) -> str:
        return Comparison([self])._repr_html_()

    def __str__(self) -> str:
        return str(Comparison([self]))


@dataclass(frozen=True)
class Comparison:
    """Explanations side by side."""

    explanations: list[Explanation]

    def to_json(self) -> list[dict[str, Any]]:
        return [explanation.to_json() for explanation in self.explanations]

    def html(self) -> str:
        """A whole page, which makes no outside request."""
        return whole_page("The facts that DKPLM chose", self._repr_html_())

    def _repr_html_(self) -> str:
        return page.render(self.explanations)

    def __str__(self) -> str:
        return table.render(self.explanations)
