"""An explanation as HTML: the text with its mentions marked, and each subgraph drawn."""

from collections.abc import Iterator, Sequence

from dkplm.core.rendering import fill_template
from dkplm.inference.explain.facts import Choice, ExplainedMention, ExplainedText, Group, Path, mentions_by_entity

DRAWN_GROUPS = 24


def _pieces(explanation: ExplainedText) -> Iterator[tuple[str, ExplainedMention | None]]:
    """The text in order, cut at its mentions. Where two overlap, the earlier keeps the shared characters."""
    done = 0
    for mention in explanation.mentions:
        yield explanation.text[done : mention.start], None
        yield explanation.text[max(done, mention.start) : mention.end], mention
        done = max(done, mention.end)
    yield explanation.text[done:], None


def _rows(choice: Choice) -> list[tuple[Group, Path | None]]:
    """Each group, with the heaviest second hop from its first fact, which is the one that the drawing names."""
    paths = choice.paths()
    return [
        (group, next((p for p in paths if p.fact is group.facts[0]), None)) for group in choice.groups[:DRAWN_GROUPS]
    ]


def render(explanations: Sequence[ExplainedText]) -> str:
    """A fragment, for a notebook or for the body of a page."""
    entities = mentions_by_entity(explanations)
    colours = {next(filter(None, row)).entity: number % 6 for number, row in enumerate(entities)}
    return fill_template(
        "dkplm.inference.explain",
        "explanation.html",
        explanations=explanations,
        entities=entities,
        colours=colours,
        pieces=_pieces,
        rows=_rows,
    )
