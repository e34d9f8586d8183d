"""An explanation as tables for a terminal, like the paper's Table 2."""

import io
import shutil
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from dkplm.explain.facts import ExplainedMention, ExplainedText, mentions_by_entity

PATHS = 5


def _plain(text: str) -> str:
    """A control character in a user's text would be a command to the terminal, so it is spelt out."""
    return "".join(
        c if c.isprintable() or c in "\u200c\u200d" else " " if c.isspace() else ascii(c)[1:-1] for c in text
    )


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
    groups = [{(group.relation, group.direction): group.weight for group in choice.groups} for choice in choices]
    for group in choices[0].groups:
        weights = [f"{of_text[group.relation, group.direction]:.1%}" for of_text in groups]
        table.add_row(*weights, _plain(group.arrow), _plain(group.names()))

    paths = [{path.key: path for path in choice.paths()} for choice in choices]
    if heaviest := sorted(paths[0], key=lambda key: -max(of_text[key].weight for of_text in paths))[:PATHS]:
        table.add_row(*[""] * len(headers), "Second hop:")
    for key in heaviest:
        path = paths[0][key]
        route = f"{path.first.arrow} {path.fact.label}, {path.second.arrow}"
        table.add_row(*(f"{of_text[key].weight:.1%}" for of_text in paths), _plain(route), _plain(path.second.names()))
    return table


def render(explanations: Sequence[ExplainedText]) -> str:
    stream = io.StringIO()
    width = shutil.get_terminal_size((110, 24)).columns
    console = Console(
        file=stream, width=width, markup=False, emoji=False, highlight=False, color_system=None, force_jupyter=False
    )
    for number, explanation in enumerate(explanations, 1):
        console.print(f"Text{f' {number}' * (len(explanations) > 1)}: {_plain(explanation.text)}")
        if explanation.verdict:
            console.print(f"Prediction: {_plain(explanation.verdict)}")
        if not explanation.mentions:
            console.print("No entity of the graph was found in it.")
    for mentions in mentions_by_entity(explanations):
        mention = next(filter(None, mentions))
        shown = sum(len(group.facts) for group in mention.choice.groups) - 1
        name = _plain(f"{mention.label} ({mention.entity})")
        console.print(f"\n{name}: {shown:,} fact(s), and {mention.choice.left_out:,} left out by the cap")
        console.print(_table(mentions))
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def render_answers(answers: list[dict[str, Any]]) -> str:
    """A line for each answer of `fill`."""
    lines = [
        "{probability:6.1%}  {label} ({entity}), from: {head_label} → {relation_label} → {tail_label}".format(
            **answer, **answer["fact"]
        )
        for answer in answers
    ]
    return "\n".join(map(_plain, lines)) or "The graph has no fact about the entities in the text."
