"""Coherence features: candidates of one passage vote for each other if an edge or a shared neighbour joins them."""

from dataclasses import dataclass

import numpy as np

from dkplm.core.ragged import distinct, look_up, members, starts_of
from dkplm.graph.store import Graph
from dkplm.linker.scoring.features import Features
from dkplm.linker.words import BASE

EDGES = 24
"""Edges read for each candidate. A hub's other edges are still seen from their far ends."""
_LOW = 0xFFFFFFFF


@dataclass(frozen=True, kw_only=True)
class Voters:
    """Entities that passages may mention: where, by which name, and how likely each is."""

    passage: np.ndarray
    sentence: np.ndarray
    name: np.ndarray
    entity: np.ndarray
    probability: np.ndarray


def _numbered(high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs in order, each packed in one integer, and each item's place among them."""
    return np.unique(high << 32 | low, return_inverse=True)


def _runs(high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`_numbered` for pairs that are in order already."""
    pairs = high << 32 | low
    is_new = np.diff(pairs, prepend=-1) > 0
    return pairs[is_new], np.cumsum(is_new) - 1


def _may_recur(keys: np.ndarray) -> np.ndarray:
    """True for each key that occurs twice, and for a few others. It is far quicker than a sort."""
    bits = len(keys).bit_length() + 2
    slots = (keys.view(np.uint64) * np.uint64(BASE) >> np.uint64(64 - bits)).view(np.int64)
    places, last = np.arange(len(keys), dtype=np.int32), np.empty(1 << bits, np.int32)
    last[slots] = places
    is_shared = np.zeros(1 << bits, bool)
    is_shared[slots[last[slots] != places]] = True
    return is_shared[slots]


def _highest(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    highest = np.zeros(group.max(initial=-1) + 1)
    np.maximum.at(highest, group, values)
    return highest


def _edge_features(prefix: str, votes: np.ndarray, competitors: np.ndarray) -> Features:
    """The votes, and how far they fall behind those of the best candidate for the same name."""
    strength = np.log1p(2 * np.minimum(votes, 4))
    return {
        f"{prefix}edges": strength,
        f"{prefix}edges_behind_best": _highest(competitors, strength)[competitors] - strength,
    }


def coherence(graph: Graph, voters: Voters) -> Features:
    """The votes for each from the others, each weighted by its probability.

    A node is one sense of one name in one passage. So a name votes once however often it occurs, and never for itself.
    """
    names, name_of = _numbered(voters.passage, voters.name)
    nodes, node_of = _numbered(name_of, voters.entity)
    name, entity, probability = nodes >> 32, nodes & _LOW, _highest(node_of, voters.probability)
    passage = names[name] >> 32

    # The self edge comes first, so two names of one entity support each other.
    near, edges = members(graph.offsets, entity, EDGES)
    far = graph.neighbours[edges].astype(np.int64)
    # Most edges lead where no other of their passage does, and carry no vote.
    matters = _may_recur(far << 32 | passage[near]) | (edges == graph.offsets[entity][near])
    # Nodes are in the order of passages and names, so this one sort groups the edges into a neighbour by both.
    edges = distinct((far << 32 | near)[matters])
    far, near = edges >> 32, edges & _LOW
    reached, far_of = _runs(far, passage[near])

    # Pair each edge with the nodes whose entity is at its far end.
    own_end = reached.searchsorted(entity << 32 | passage)
    edge, places = members(starts_of(np.bincount(own_end, minlength=len(reached))), far_of)
    one, other = near[edge], np.argsort(own_end)[places]
    pairs = distinct(np.concatenate([one << 32 | other, other << 32 | one]))
    pairs = pairs[name[pairs >> 32] != name[pairs & _LOW]]
    one, other = pairs >> 32, pairs & _LOW
    votes = _edge_features("", np.bincount(one, probability[other], len(nodes)), name)

    own_of = _runs(far, name[near])[1]
    sharing = np.bincount(far_of, probability[near])[far_of] - np.bincount(own_of, probability[near])[own_of]
    # A neighbour that thousands share, such as "human", says little.
    rarity = graph.degrees(far) ** -0.5
    shared = np.bincount(near, np.clip(sharing, 0, 1) * rarity * (far != entity[near]), len(nodes))
    votes["shared_neighbours"] = np.log1p(10 * np.minimum(shared, 1))
    # Having no votes says more where there were many voters.
    others = np.bincount(passage, probability)[passage] - np.bincount(name, probability)[name]
    votes["other_mentions"] = np.log1p(np.clip(others, 0, 30))
    return {feature: values[node_of] for feature, values in votes.items()} | _in_sentence(voters, node_of, one, other)


def _in_sentence(voters: Voters, node_of: np.ndarray, one: np.ndarray, other: np.ndarray) -> Features:
    """The votes along the edges from `one` to `other` whose two ends are in one sentence."""
    occurrences, occurrence_of = _numbered(voters.sentence, node_of)
    occurrence, edges = members(one.searchsorted(np.arange(node_of.max(initial=0) + 2)), occurrences & _LOW)
    partner = look_up(occurrences, occurrences[occurrence] >> 32 << 32 | other[edges])
    weights = _highest(occurrence_of, voters.probability)[partner] * (partner >= 0)
    votes = np.bincount(occurrence, weights, len(occurrences))
    return _edge_features("sentence_", votes[occurrence_of], _numbered(voters.sentence, voters.name)[1])
