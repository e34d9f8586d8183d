"""An explanation as HTML: the text with its mentions marked, and each subgraph drawn."""

from collections.abc import Iterator, Sequence

import jinja2

from dkplm.explain.facts import Choice, ExplainedMention, ExplainedText, Group, Path, mentions_by_entity

DRAWN_GROUPS = 24


def _pieces(explanation: ExplainedText) -> Iterator[tuple[str, ExplainedMention | None]]:
    """The text in order. Where marked spans overlap, the earlier keeps the shared characters."""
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


def render(explanations: Sequence[ExplainedText], template: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dkplm.explain"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = "{:.1%}".format
    entities = mentions_by_entity(explanations)
    colours = {next(filter(None, row)).entity: number % 6 for number, row in enumerate(entities)}
    return environment.get_template(template).render(
        explanations=explanations, entities=entities, colours=colours, pieces=_pieces, rows=_rows
    )
