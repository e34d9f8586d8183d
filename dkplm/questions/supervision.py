"""What a question may mean, given only its answers. Training raises the probability of all such meanings together."""

from collections.abc import Iterator, Sequence

import numpy as np

from dkplm.graph import signed
from dkplm.graph.walks import Level, Walker
from dkplm.questions.meaning import NO_MEANING, UNKNOWN, meaning_of
from dkplm.questions.reading import Reading
from dkplm.questions.search import nodes_meeting, ways_to_meet

MEANINGS = 16
MOST_EDGES, ONCE_EXPLAINED = 150_000, 20_000
"""The most that are read for one question at each hop, and the most once a path gives just its answers."""
INEXACT, A_HOP = 3.0, 0.5
"""Costs, as negative log-likelihoods: of a path that gives other answers too, or misses some, and of each hop."""


class Gold:
    """A question's answers, each as the nodes that it may name."""

    def __init__(self, answers: Sequence[Sequence[int]]) -> None:
        answers = [nodes for nodes in answers if nodes]
        self.count, self.nodes = len(answers), np.array([node for nodes in answers for node in nodes], np.int64)
        self.answer = np.repeat(np.arange(self.count), [len(nodes) for nodes in answers])

    def cost(self, nodes: np.ndarray) -> float:
        """Of a path that gives these. It is infinite unless they, which are sorted, hold half of the answers."""
        if not len(nodes):
            return np.inf
        is_given = nodes.take(nodes.searchsorted(self.nodes), mode="clip") == self.nodes
        shared = min(len(set(self.answer[is_given].tolist())), len(nodes))
        f1 = 2 * shared / (len(nodes) + self.count)
        return INEXACT * (f1 < 1) - np.log(f1) if 2 * shared >= self.count else np.inf


def _paths(walker: Walker, start: int, gold: Gold, hops: int) -> Iterator[tuple[tuple[int, ...], list[Level]]]:
    frontier: list[tuple[tuple[int, ...], list[Level]]] = [((), [Level.start(start)])]
    is_explained = False
    for hop in range(1, hops + 1):
        sizes, reached = [walker.degrees(levels[-1].nodes).sum() for _, levels in frontier], []
        budget = (ONCE_EXPLAINED if is_explained else MOST_EDGES) + sizes[0] * (hop == 1) if sizes else 0
        for at in np.argsort(sizes, kind="stable").tolist():
            # Each path has a price too, as a hub can have hundreds of relations.
            if (budget := budget - sizes[at] - 500) < 0:
                break
            path, levels = frontier[at]
            edges = walker.edges(levels[-1].nodes)
            for step in np.unique(edges.step[np.isin(edges.far, gold.nodes)] if hop == hops else edges.step).tolist():
                if len((level := walker.advance((*path, step), levels, edges)).nodes):
                    reached.append(((*path, step), [*levels, level]))
        yield from reached
        is_explained = is_explained or any(gold.cost(levels[-1].nodes) == 0 for _, levels in reached)
        frontier = reached


def _with_conditions(
    walker: Walker, reading: Reading, gold: Gold, path: Sequence[int], levels: Sequence[Level], cost: float
) -> tuple[float, list[int]]:
    """The path's cost once each further name has the step that lowers it most, and those steps."""
    start, only, steps = int(levels[0].nodes[0]), dict[int, np.ndarray](), []
    for name in reading.conditions:
        best = cost, signed.SELF, only
        for node, step, level in ways_to_meet(walker, start, path, name):
            meeting = nodes_meeting(walker, node, step)
            met = only | {level: np.intersect1d(only.get(level, levels[level].nodes), meeting)}
            if (narrowed := gold.cost(walker.walk(start, path, met)[-1].nodes)) < best[0]:
                best = narrowed, step, met
            elif narrowed == cost == best[0]:
                # The answers do not tell whether it is a condition.
                best = cost, UNKNOWN, only
        cost, step, only = best
        steps.append(step)
    return cost, steps


def meanings(walker: Walker, reading: Reading, gold: Gold, hops: int) -> np.ndarray:
    """[MEANINGS, 1 + a meaning], each after its cost. If no path gives the answers, the first says nothing."""
    rows, starts = [], reading.topic.nodes if reading.topic and gold.count else ()
    for path, levels in (found for start in starts for found in _paths(walker, start, gold, hops)):
        if np.isfinite(cost := gold.cost(levels[-1].nodes)):
            cost, steps = _with_conditions(walker, reading, gold, path, levels, cost)
            rows.append((cost + A_HOP * len(path), *meaning_of(hops, path, steps)))
    table = only_meaning(meaning_of(hops))
    for row, (cost, *meaning) in zip(table, sorted(rows), strict=False):
        row[:] = cost - min(rows)[0], *meaning
    return table


def only_meaning(meaning: np.ndarray) -> np.ndarray:
    table = np.tile(np.r_[NO_MEANING, meaning], (MEANINGS, 1)).astype(np.float32)
    table[0, 0] = 0
    return table
