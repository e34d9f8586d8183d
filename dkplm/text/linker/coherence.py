"""How well each candidate fits the others of its passage, by the graph's edges."""

import numpy as np

from dkplm.graph.arrays import ranges
from dkplm.graph.store import Graph
from dkplm.text.linker.features import Features
from dkplm.text.linker.phrases import distinct

EDGES = 24
"""Edges read for each candidate. A hub's other edges are still seen from their far ends."""


def _totals(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each item, the weight of all the items in its cell."""
    back = np.unique(cells, return_inverse=True)[1]
    return np.bincount(back, weights)[back]


def coherence(graph: Graph, passage: np.ndarray, name: np.ndarray, entity: np.ndarray, belief: np.ndarray) -> Features:
    """Each candidate's votes from the candidates for other names in its passage, which count as far as believed.

    A name votes once however often it occurs, and never for its own senses.
    """
    voter = np.unique(passage << 32 | name, return_inverse=True)[1]
    nodes, example, back = np.unique(voter << 32 | entity, return_index=True, return_inverse=True)
    voter, passage, entity = voter[example], passage[example], entity[example]
    weight = np.zeros(len(nodes))
    np.maximum.at(weight, back, belief)

    # The self edge comes first, so two names of one entity support each other.
    sizes = np.minimum(graph.offsets[entity + 1] - graph.offsets[entity], EDGES)
    near = np.repeat(np.arange(len(nodes)), sizes)
    far = graph.neighbours[ranges(graph.offsets[entity], sizes)]
    edges = distinct(near << 32 | far)
    near, far = edges >> 32, edges & 0xFFFFFFFF
    cells, cell = np.unique(passage[near] << 32 | far, return_inverse=True)

    home = cells.searchsorted(passage << 32 | entity)
    residents = np.bincount(home, minlength=len(cells))
    one = np.repeat(near, residents[cell])
    other = np.argsort(home, kind="stable")[ranges((np.cumsum(residents) - residents)[cell], residents[cell])]
    pairs = distinct(np.concatenate([one << 32 | other, other << 32 | one]))
    one, other = pairs >> 32, pairs & 0xFFFFFFFF
    joined = np.bincount(one, weight[other] * (voter[one] != voter[other]), len(nodes))

    others = np.bincount(cell, weight[near])[cell] - _totals(voter[near] << 32 | far, weight[near])
    # A neighbour that thousands share, such as "human", says little.
    rarity = (graph.offsets[far + 1] - graph.offsets[far]) ** -0.5
    shared = np.bincount(near, np.clip(others, 0, 1) * rarity * (far != entity[near]), len(nodes))
    return {"joined": np.log1p(2 * np.minimum(joined, 4))[back], "shared": np.log1p(10 * np.minimum(shared, 1))[back]}
