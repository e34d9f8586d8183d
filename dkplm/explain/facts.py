"""The facts that a model chose for a mention, with their names and importances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dkplm.tasks.task import Prediction

Direction = Literal["self", "outgoing", "incoming"]


@dataclass(frozen=True, kw_only=True)
class Fact:
    """The far end of one edge."""

    entity: str
    label: str
    weight: float
    """Its share of the attention that the near end pays to its edges."""
    onward: "Choice | None"
    """What the layer below chose for this entity. None at the last hop that is shown."""


@dataclass(frozen=True, kw_only=True)
class Group:
    """Facts with one relation and direction. They tie, since a key depends on those alone (Eq. 8)."""

    relation: str | None
    """None for the self edge."""
    label: str
    direction: Direction
    weight: float
    """Of all its facts together."""
    facts: list[Fact]

    @property
    def arrow(self) -> str:
        return {"self": "(itself)", "outgoing": f"{self.label} →", "incoming": f"← {self.label}"}[self.direction]

    def names(self, most: int = 3) -> str:
        rest = len(self.facts) - most
        return ", ".join(fact.label for fact in self.facts[:most]) + (f" and {rest} more" if rest > 0 else "")


@dataclass(frozen=True, kw_only=True)
class Path:
    """Two hops: to `fact` by `first`, and on by `second`."""

    first: Group
    fact: Fact
    second: Group

    @property
    def weight(self) -> float:
        return self.fact.weight * self.second.weight

    @property
    def key(self) -> tuple[str | None, ...]:
        """The same for this path in any text."""
        return self.first.relation, self.first.direction, self.fact.entity, self.second.relation, self.second.direction


@dataclass(frozen=True, kw_only=True)
class Choice:
    """One entity's attention over its edges. The groups' weights sum to one, and the heaviest is first."""

    groups: list[Group]
    left_out: int
    """Facts of the entity that the cap on neighbours kept from the model."""

    def paths(self) -> list[Path]:
        """Those that take two real hops and do not only lead back, heaviest first."""
        [itself] = (group.facts[0].entity for group in self.groups if group.direction == "self")
        paths = [
            Path(first=first, fact=fact, second=second)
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
    """The link's."""
    choice: Choice


@dataclass(frozen=True, kw_only=True)
class ExplainedText:
    text: str
    """The two texts of a pair are joined by a line break."""
    mentions: list[ExplainedMention]
    prediction: Prediction | None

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


def mentions_by_entity(texts: Sequence[ExplainedText]) -> list[list[ExplainedMention | None]]:
    """A row for each entity, with its first mention in each text. Entities that more texts mention come first."""
    firsts = [{mention.entity: mention for mention in reversed(text.mentions)} for text in texts]
    order = dict.fromkeys(mention.entity for text in texts for mention in text.mentions)
    rows = [[first.get(entity) for first in firsts] for entity in order]
    return sorted(rows, key=lambda row: row.count(None))
