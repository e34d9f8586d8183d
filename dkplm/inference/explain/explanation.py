"""The facts that a model chose, as objects that give JSON, terminal tables or a page, and render in a notebook."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from dkplm.core.rendering import fill_template, printable, terminal_text, whole_page

TOP_FACTS = 25
"""How many of an entity's facts are listed by default. That is all of them under the default cap on neighbours."""
PATHS = 5
"""How many two-hop paths a table shows."""


@dataclass(frozen=True, kw_only=True)
class Neighbour:
    """The entity at the other end of one edge."""

    entity: str
    label: str
    weight: float
    """This edge's attention weight among the edges of the entity that it starts from."""
    onward: "Choice | None"
    """The attention of the layer below over this entity's own edges. None at the last hop that is shown."""


@dataclass(frozen=True, kw_only=True)
class Group:
    """Facts with one relation and direction. They have equal weights, since a key depends on those alone."""

    relation: str | None
    """None for the self edge."""
    label: str
    direction: Literal["self", "outgoing", "incoming"]
    weight: float
    """The sum over all its facts, listed or not."""
    facts: list[Neighbour]
    unlisted: int
    """How many more facts the group has than `facts` lists."""

    @property
    def arrow(self) -> str:
        return {"self": "(itself)", "outgoing": f"{self.label} →", "incoming": f"← {self.label}"}[self.direction]

    def names(self, most: int = 3) -> str:
        rest = len(self.facts[most:]) + self.unlisted
        return ", ".join(fact.label for fact in self.facts[:most]) + (f" and {rest:,} more" if rest else "")


@dataclass(frozen=True, kw_only=True)
class TwoHops:
    """Two hops: to `fact` by `first`, and on by `second`."""

    first: Group
    fact: Neighbour
    second: Group

    @property
    def weight(self) -> float:
        return self.fact.weight * self.second.weight

    @property
    def key(self) -> tuple[str | None, ...]:
        """Identifies this path across texts."""
        return self.first.relation, self.first.direction, self.fact.entity, self.second.relation, self.second.direction


@dataclass(frozen=True, kw_only=True)
class Choice:
    """One entity's attention over its edges. With no group unlisted, the weights sum to one."""

    groups: list[Group]
    """Heaviest first. The self edge is always among them."""
    unlisted: int
    """How many facts the model read that no group lists."""
    left_out: int
    """How many of the entity's facts the cap on neighbours kept from the model."""
    withheld: int
    """How many were kept from the model because they join the head and the tail that it classifies."""

    @property
    def summary(self) -> str:
        """Accounts for every fact that the graph has about the entity."""
        listed = sum(len(group.facts) for group in self.groups) - 1
        clauses = [f"{listed + self.unlisted:,} fact(s)", f"{self.left_out:,} left out by the cap"]
        if self.unlisted:
            clauses[0] += f", of which the top {listed:,} are listed"
        if self.withheld:
            clauses.insert(1, f"{self.withheld:,} withheld for joining the head and the tail")
        return f"{', '.join(clauses[:-1])}, and {clauses[-1]}"

    def paths(self) -> list[TwoHops]:
        """The two-hop paths that use no self edge and do not just return to this entity, heaviest first."""
        [itself] = (group.facts[0].entity for group in self.groups if group.direction == "self")
        paths = [
            TwoHops(first=first, fact=fact, second=second)
            for first in self.groups
            for fact in first.facts
            for second in (fact.onward.groups if fact.onward else ())
            if "self" not in (first.direction, second.direction) and any(end.entity != itself for end in second.facts)
        ]
        return sorted(paths, key=lambda path: -path.weight)


@dataclass(frozen=True, kw_only=True)
class ExplainedMention:
    start: int
    end: int
    entity: str
    label: str
    score: float
    """The link's score."""
    choice: Choice


@dataclass(frozen=True, kw_only=True)
class MarkedSpan:
    """A span that the prediction is about."""

    role: str
    """What the task calls it, such as span, head or tail."""
    start: int
    end: int
    text: str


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
        blocks: list[Any] = []
        for number, explanation in enumerate(self.explanations, 1):
            blocks.append(f"Text{f' {number}' * (len(self.explanations) > 1)}: {printable(explanation.text)}")
            blocks += [f"{span.role.capitalize()}: {printable(span.text)}" for span in explanation.marked]
            if explanation.verdict:
                blocks.append(f"Prediction: {printable(explanation.verdict)}")
            if not explanation.mentions:
                blocks.append("No entity of the graph was found in it.")
        for entity, mentions in self._by_entity().items():
            first = next(filter(None, mentions))
            blocks += [f"\n{printable(f'{first.label} ({entity})')}: {first.choice.summary}", _entity_table(mentions)]
        return terminal_text(blocks)


def _weights(by_text: Sequence[Mapping[Any, Group | TwoHops]], key: Any) -> list[str]:
    """A cell for each text. It is empty where the group or the path is not among those listed for that text."""
    return [f"{of_text[key].weight:.1%}" if key in of_text else "" for of_text in by_text]


def _entity_table(mentions: list[ExplainedMention | None]) -> Any:
    """One entity's facts, like the paper's Table 2, with a column of importances for each text that mentions it."""
    from rich import box
    from rich.table import Column, Table

    present = {number: mention for number, mention in enumerate(mentions, 1) if mention}
    headers = [f"Text {number}" if len(mentions) > 1 else "Importance" for number in present]
    columns = [Column(header, justify="right") for header in headers]
    table = Table(*columns, "Relation", Column("Entity", overflow="fold"), box=box.SIMPLE_HEAD, show_edge=False)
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
