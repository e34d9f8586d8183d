"""An explanation as tables for a terminal, like the paper's Table 2."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Column, Table

from dkplm.core.rendering import terminal_text
from dkplm.inference.explain.facts import ExplainedMention, ExplainedText, Group, Path, mentions_by_entity

PATHS = 5


def _plain(text: str) -> str:
    """A control character in a user's text would be a command to the terminal, so it is escaped."""
    return "".join(
        c if c.isprintable() or c in "\u200c\u200d" else " " if c.isspace() else ascii(c)[1:-1] for c in text
    )


def _weights(by_text: Sequence[Mapping[Any, Group | Path]], key: Any) -> list[str]:
    """A cell for each text. It is empty where the group or the path is not among those listed for that text."""
    return [f"{of_text[key].weight:.1%}" if key in of_text else "" for of_text in by_text]


def _table(mentions: list[ExplainedMention | None]) -> Table:
    """One entity, with a column of importances for each text that mentions it."""
    present = {number: mention for number, mention in enumerate(mentions, 1) if mention}
    headers = [f"Text {number}" if len(mentions) > 1 else "Importance" for number in present]
    columns = [
        *(Column(header, justify="right") for header in headers),
        Column("Relation"),
        Column("Entity", overflow="fold"),
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    choices = [mention.choice for mention in present.values()]

    groups = [{(group.relation, group.direction): group for group in choice.groups} for choice in choices]
    for key, group in {key: group for of_text in groups for key, group in of_text.items()}.items():
        table.add_row(*_weights(groups, key), _plain(group.arrow), _plain(group.names()))

    paths = [{path.key: path for path in choice.paths()} for choice in choices]
    by_weight = sorted((path for of_text in paths for path in of_text.values()), key=lambda path: -path.weight)
    if heaviest := list({path.key: path for path in by_weight}.values())[:PATHS]:
        table.add_row(*[""] * len(headers), "Second hop:")
    for path in heaviest:
        route = f"{path.first.arrow} {path.fact.label}, {path.second.arrow}"
        table.add_row(*_weights(paths, path.key), _plain(route), _plain(path.second.names()))
    return table


def render(explanations: Sequence[ExplainedText]) -> str:
    blocks: list[str | Table] = []
    for number, explanation in enumerate(explanations, 1):
        blocks.append(f"Text{f' {number}' * (len(explanations) > 1)}: {_plain(explanation.text)}")
        blocks += [f"{span.role.capitalize()}: {_plain(span.text)}" for span in explanation.marked]
        if explanation.verdict:
            blocks.append(f"Prediction: {_plain(explanation.verdict)}")
        if not explanation.mentions:
            blocks.append("No entity of the graph was found in it.")
    for mentions in mentions_by_entity(explanations):
        mention = next(filter(None, mentions))
        blocks += [f"\n{_plain(f'{mention.label} ({mention.entity})')}: {mention.choice.summary}", _table(mentions)]
    return terminal_text(blocks)


def render_answers(answers: list[dict[str, Any]]) -> str:
    """A line for each answer of `fill`."""
    lines = [
        "{probability:6.1%}  {label} ({entity}), from: {head_label} → {relation_label} → {tail_label}".format(
            **answer, **answer["fact"]
        )
        for answer in answers
    ]
    return "\n".join(map(_plain, lines)) or "The graph has no fact about the entities in the text."
