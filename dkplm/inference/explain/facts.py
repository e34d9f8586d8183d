"""The facts that a model chose for a mention, with their names and importances."""

from dataclasses import dataclass
from typing import Literal

Direction = Literal["self", "outgoing", "incoming"]

TOP_FACTS = 25
"""How many of an entity's facts are listed by default. That is all of them under the default cap on neighbours."""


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
    direction: Direction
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
