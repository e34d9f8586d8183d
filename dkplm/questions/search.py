"""From a model's scores for one reading of a question to the paths that it may mean, and how likely each is.

A path that leads nowhere still takes its share of the probability, if entities of that kind usually have its step.
That is what lowers the confidence when the graph lacks the fact.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count

import numpy as np

from dkplm.graph import signed
from dkplm.graph.walks import Level, Walker
from dkplm.questions.meaning import REFUSALS, split_scores
from dkplm.questions.reading import Name, Reading

MOST_EDGES = 20_000_000
"""The most edges that are read for one reading."""
MOST_PATHS = 48
"""The most that are followed for one reading."""
NEGLIGIBLE = 0.01
"""A path with this share of the probability found so far is not followed."""
MISSING, UNUSUAL = 0.2, 0.02
"""The chance that a graph lacks a fact that is asked for, and that it is one that no such entity has."""
OFF_TOPIC, UNSUPPORTED = 0.3, 3.0
"""The weights of the model's reasons to decline. Unfamiliar wording looks off topic too, but a ranking is plain."""
_SAME_KIND, _NEAR_BEST = 0.02, 0.1
"""The least fit of a level to a condition: as a share of its nodes, and against the level that fits best."""
_DETAIL = 0.4


@dataclass
class Found:
    path: tuple[int, ...]
    levels: list[Level]
    mass: float
    conditions: list[tuple[Name, int, int]] = field(default_factory=list)
    """For each that narrowed the path: its name with one node, its step, and the level that it leads to."""


def nodes_meeting(walker: Walker, node: int, step: int) -> np.ndarray:
    return walker.walk(node, [step])[-1].nodes


def ways_to_meet(walker: Walker, start: int, path: Sequence[int], name: Name) -> Iterator[tuple[int, int, int]]:
    """Each node of a name and each of its steps, with the path's last level of the kind to which that step leads."""
    kinds = [walker.steps_of(start), *(np.array([signed.reverse(step)]) for step in path)]
    usual = [walker.usual(steps) for steps in kinds]
    for node in name.nodes:
        for step in walker.steps_of(node).tolist():
            beside = walker.usual(np.array([back := signed.reverse(step)]))
            fits = [max(own[back], beside[steps].max(initial=0)) for own, steps in zip(usual, kinds, strict=True)]
            # A few years are also films' titles, and that does not give years a genre.
            if levels := [at for at, fit in enumerate(fits) if fit > max(_SAME_KIND, _NEAR_BEST * max(fits))]:
                yield node, step, levels[-1]


class Search:
    def __init__(self, walker: Walker, reading: Reading, scores: np.ndarray, hops: int) -> None:
        self.walker, self.reading, self.hops = walker, reading, hops
        forms, self.steps = map(np.exp, split_scores(scores, hops))
        weights = [OFF_TOPIC if name == "unknown" else UNSUPPORTED for name in REFUSALS]
        self.refusals, self.lengths = weights * forms[: len(REFUSALS)], forms[len(REFUSALS) :]
        self.prior = reading.topic.score**2 if reading.topic else 0.0
        self.found: list[Found] = []
        self.missing: dict[tuple[int, ...], float] = {}
        """The mass of what the graph lacks, by the likeliest such path."""
        self.unmet = self.unread = 0.0
        """That of paths whose conditions nothing meets, and of those that were too broad to follow."""
        self.budget, self._meeting = MOST_EDGES, cache(partial(nodes_meeting, walker))
        if reading.topic:
            self._search(reading.topic.nodes[0])
        self.total = sum(one.mass for one in self.found) + sum(self.missing.values()) + self.refusals.sum()
        self.total += self.unmet + self.unread + np.finfo(float).tiny

    def _search(self, start: int) -> None:
        """Best first. An entry is a path that is to be taken one step further, with the levels and edges before."""
        order, at_least = count(), self.lengths[::-1].cumsum()[::-1]
        waiting: list = [(-at_least[0], next(order), 1.0, (), [], None)]
        for _ in range(MOST_PATHS):
            so_far = sum(one.mass for one in self.found) + sum(self.missing.values())
            if not waiting or -waiting[0][0] < NEGLIGIBLE * so_far:
                break
            _, _, mass, path, levels, edges = heapq.heappop(waiting)
            levels = [*levels, self.walker.advance(path, levels, edges) if path else Level.start(start)]
            if not len(levels[-1].nodes):
                self.missing[path] = MISSING * mass * at_least[len(path) - 1]
                continue
            if path:
                self._finish(Found(path, levels, mass * self.lengths[len(path) - 1]))
            if len(path) == self.hops or mass * at_least[len(path)] < NEGLIGIBLE * (so_far + self._last_mass()):
                continue
            if not self._afford(levels[-1].nodes):
                self.unread += mass * at_least[len(path)]
                continue
            edges, chances = self.walker.edges(levels[-1].nodes), mass * self.steps[len(path)]
            present = np.flatnonzero(np.bincount(edges.step))
            absent = chances * (UNUSUAL + MISSING * np.sqrt(self.walker.usual(present)))
            absent[present] = 0
            self.missing[(*path, int(absent.argmax()))] = absent.sum() * at_least[len(path)]
            for step in present[np.argsort(-chances[present])[:MOST_PATHS]].tolist():
                entry = next(order), chances[step], (*path, step), levels, edges
                heapq.heappush(waiting, (-chances[step] * at_least[len(path)], *entry))

    def _last_mass(self) -> float:
        return self.found[-1].mass if self.found else 0.0

    def _afford(self, nodes: np.ndarray) -> bool:
        if (edges := int(self.walker.degrees(nodes).sum())) > self.budget:
            return False
        self.budget -= edges
        return True

    def _finish(self, found: Found) -> None:
        finished, start = [found], int(found.levels[0].nodes[0])
        for name, chances in zip(self.reading.conditions, self.steps[self.hops :], strict=False):
            ways = sorted(ways_to_meet(self.walker, start, found.path, name), key=lambda way: -chances[way[1]])[:4]
            finished = [narrowed for one in finished for narrowed in self._narrowed(one, name, chances, ways)]
        self.found += [one for one in finished if one.mass]

    def _narrowed(
        self, found: Found, name: Name, chances: np.ndarray, fitting: Sequence[tuple[int, int, int]]
    ) -> Iterator[Found]:
        """The path with the name left out, and with each likely way in which the name is a condition."""
        walker, start = self.walker, int(found.levels[0].nodes[0])
        # The graph says which steps the name has, and the model only whether it is a condition, and which fits best.
        is_condition = 1 - chances[signed.SELF]
        total = sum(chances[step] for _, step, _ in fitting) + np.finfo(float).tiny
        self.unmet += found.mass * is_condition * MISSING * (not fitting)
        yield Found(found.path, found.levels, found.mass * (1 - is_condition), found.conditions)
        for node, step, level in fitting:
            mass = found.mass * is_condition * chances[step] / total
            if mass < NEGLIGIBLE * (found.mass + self._last_mass()):
                continue
            if not self._afford(np.concatenate([[node], *(one.nodes for one in found.levels[:-1])])):
                self.unread += mass
                continue
            only = dict(enumerate(one.nodes for one in found.levels))
            only[level] = np.intersect1d(only[level], self._meeting(node, step), assume_unique=True)
            if len(only[level]) and len((levels := walker.walk(start, found.path, only))[-1].nodes):
                yield Found(found.path, levels, mass, [*found.conditions, (name._replace(nodes=(node,)), step, level)])
            else:
                # A wrong detail of the topic, as in "the 1995 film Reef", leaves little doubt of what is meant.
                spared = mass * _DETAIL * (level == 0)
                self.unmet += mass - spared
                yield Found(found.path, found.levels, spared, found.conditions)

    def best(self) -> tuple[Found, float] | None:
        """Of the likeliest few paths, the one whose answers are likeliest, with their probability."""
        likeliest = sorted(self.found, key=lambda found: -found.mass)[:3]
        rivals = [one for one in self.found if one.mass > NEGLIGIBLE * likeliest[0].mass]
        # Of paths with the same answers, the likeliest comes first, and so gives the facts.
        return max(((one, self._support(one, rivals)) for one in likeliest), key=lambda one: one[1], default=None)

    def _support(self, found: Found, rivals: Sequence[Found]) -> float:
        """The probability of a path's answers, to which other paths add as far as they give the same."""
        nodes, mass = found.levels[-1].nodes, 0.0
        for other in rivals:
            theirs = other.levels[-1].nodes
            shared = nodes if other is found else np.intersect1d(nodes, theirs, assume_unique=True)
            mass += other.mass * len(shared) / max(len(nodes), len(theirs))
        return mass / self.total
