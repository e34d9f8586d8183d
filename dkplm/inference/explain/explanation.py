"""Explanations as Python objects, which give JSON, terminal tables or a page, and render in a notebook."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from rich.table import Table

from dkplm.core.rendering import fill_template, printable, terminal_text, whole_page
from dkplm.inference.explain.facts import ExplainedMention, MarkedSpan
from dkplm.inference.explain.table import entity_table


@dataclass(frozen=True, kw_only=True)
class Explanation:
    text: str
    """The two texts of a pair are joined by a line break."""
    mentions: list[ExplainedMention]
    marked: list[MarkedSpan]
    prediction: dict[str, Any] | None
    verdict: str | None
    """The prediction in a few words."""

    def pieces(self) -> Iterator[tuple[str, ExplainedMention | None]]:
        """The text in order, cut at its mentions. Where two overlap, the earlier keeps the shared characters."""
        done = 0
        for mention in self.mentions:
            yield self.text[done : mention.start], None
            yield self.text[max(done, mention.start) : mention.end], mention
            done = max(done, mention.end)
        yield self.text[done:], None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def html(self) -> str:
        return SideBySide([self]).html()

    def _repr_html_(self) -> str:
        return SideBySide([self])._repr_html_()

    def __str__(self) -> str:
        return str(SideBySide([self]))


@dataclass(frozen=True)
class SideBySide:
    explanations: list[Explanation]

    def _by_entity(self) -> dict[str, list[ExplainedMention | None]]:
        """Each entity's first mention in each text. Entities that more texts mention come first."""
        firsts = [{mention.entity: mention for mention in reversed(one.mentions)} for one in self.explanations]
        rows = {m.entity: [first.get(m.entity) for first in firsts] for one in self.explanations for m in one.mentions}
        return dict(sorted(rows.items(), key=lambda item: item[1].count(None)))

    def to_json(self) -> list[dict[str, Any]]:
        return [explanation.to_json() for explanation in self.explanations]

    def html(self) -> str:
        """A whole page, which makes no outside request."""
        return whole_page("The facts that DKPLM chose", self._repr_html_())

    def _repr_html_(self) -> str:
        entities = self._by_entity()
        colours = {entity: number % 6 for number, entity in enumerate(entities)}
        shown = {"explanations": self.explanations, "entities": entities.values(), "colours": colours}
        return fill_template(__package__, "explanation.html", **shown)

    def __str__(self) -> str:
        blocks: list[str | Table] = []
        for number, explanation in enumerate(self.explanations, 1):
            blocks.append(f"Text{f' {number}' * (len(self.explanations) > 1)}: {printable(explanation.text)}")
            blocks += [f"{span.role.capitalize()}: {printable(span.text)}" for span in explanation.marked]
            if explanation.verdict:
                blocks.append(f"Prediction: {printable(explanation.verdict)}")
            if not explanation.mentions:
                blocks.append("No entity of the graph was found in it.")
        for entity, mentions in self._by_entity().items():
            first = next(filter(None, mentions))
            blocks += [f"\n{printable(f'{first.label} ({entity})')}: {first.choice.summary}", entity_table(mentions)]
        return terminal_text(blocks)
