"""What the labels of a task that relates a marked head and tail mean."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dkplm.batching.markers import NO_RELATION
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.tasks.pairs import TypePairs

DIRECTION = re.compile(r"\(\s*(e1\s*,\s*e2|e2\s*,\s*e1)\s*\)$")


def _spelling(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


@dataclass(frozen=True)
class RelationLabels:
    """A task that has these starts from the pair head, is checked for asked facts, and can extract."""

    names: Sequence[str] = ()
    negative: str | None = None
    """The label of a pair that is not related."""
    types: TypePairs | None = None
    """The entity types of the related pairs in training, or None if its rows gave none."""
    typed_entities: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Some entity ids of each type."""

    @property
    def are_directed(self) -> bool:
        """Whether they are SemEval's kind, such as Cause-Effect(e2,e1)."""
        return all(DIRECTION.search(name) for name in self.names if name != self.negative)

    def in_graph(self, graph: Graph) -> dict[str, int]:
        """The signed relation of each label that is the id, the label or else an alias of exactly one relation.

        If any label matches, the negative label stands for "no relation".
        """
        named: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(3)]
        for relation in range(graph.num_relations):
            label, *others = graph.relation(relation).names
            for table, names in zip(named, ([graph.relation_id(relation)], [label], others), strict=True):
                for name in names:
                    table[_spelling(name)].add(relation)
        matches = {}
        for label in self.names:
            found = next((table[_spelling(label)] for table in named if _spelling(label) in table), set())
            if len(found) == 1 and label != self.negative:
                matches[label] = signed.outgoing(*found)
        return matches | ({self.negative: NO_RELATION} if matches and self.negative else {})
