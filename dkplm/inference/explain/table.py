"""One entity's facts as a table for a terminal, like the paper's Table 2."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Column, Table

from dkplm.core.rendering import printable
from dkplm.inference.explain.facts import ExplainedMention, Group, TwoHops

PATHS = 5


def _weights(by_text: Sequence[Mapping[Any, Group | TwoHops]], key: Any) -> list[str]:
    """A cell for each text. It is empty where the group or the path is not among those listed for that text."""
    return [f"{of_text[key].weight:.1%}" if key in of_text else "" for of_text in by_text]


def entity_table(mentions: list[ExplainedMention | None]) -> Table:
    """It has a column of importances for each text that mentions the entity."""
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
        table.add_row(*_weights(groups, key), printable(group.arrow), printable(group.names()))

    paths = [{path.key: path for path in choice.paths()} for choice in choices]
    by_weight = sorted((path for of_text in paths for path in of_text.values()), key=lambda path: -path.weight)
    if heaviest := list({path.key: path for path in by_weight}.values())[:PATHS]:
        table.add_row(*[""] * len(headers), "Second hop:")
    for path in heaviest:
        route = f"{path.first.arrow} {path.fact.label}, {path.second.arrow}"
        table.add_row(*_weights(paths, path.key), printable(route), printable(path.second.names()))
    return table
