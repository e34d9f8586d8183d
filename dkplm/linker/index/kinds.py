"""The kind of each entity, inferred from the English labels of its classes. No id is known in advance."""

import re

import numpy as np

from dkplm.core.ragged import distinct, members
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.linker.prose import read_pairs

UNKNOWN, OTHER, PAGE, TOPIC, ROLE, WORK, GROUP, PLACE, PEOPLE, LANGUAGE, PERSON = range(11)
"""An UNKNOWN entity has no class, or none with a label in English. One of several kinds has the last of them."""

_KIND_NAMES = "unknown other page topic role work group place people language person"
_BY_LABEL = {
    noun: _KIND_NAMES.split().index(kind) for kind, nouns in read_pairs("class_nouns") for noun in nouns.split(", ")
}
_PREFIX = re.compile(r"^(type|class|group|form|field|area) of ")
_SUFFIX = re.compile(r" (of|in|with|for|by) .*| \(.*")

SAMPLE = 200_000
"""Entities or edges looked at, to tell what a relation is for."""
PURITY, SMOOTHING = 0.7, 3
"""A relation implies a kind if this share of the entities with it are of that kind, after adding so many others."""


def _kind_of_members(label: str) -> int:
    """A "city of Japan" is a city, and a "type of sport" a sport."""
    words = _SUFFIX.sub("", _PREFIX.sub("", label.lower())).split()
    return _BY_LABEL.get(" ".join(words[-2:]), _BY_LABEL.get("".join(words[-1:]), OTHER))


def _evenly(size: int) -> np.ndarray:
    return np.arange(0, size, size // SAMPLE + 1)


def _usual_relation(graph: Graph, entities: np.ndarray, other_than: int = 0) -> int:
    """The outgoing signed relation that the most of these entities have."""
    entity, edges = members(graph.offsets, entities[_evenly(len(entities))], 24)
    held = distinct(entity << 32 | graph.relations[edges]) & 0xFFFFFFFF
    holders = np.bincount(held[held != other_than], minlength=3)
    return 2 + 2 * int(holders[2::2].argmax())


def _ends(graph: Graph, relation: int) -> tuple[np.ndarray, np.ndarray]:
    edges = np.flatnonzero(graph.relations == relation)
    return graph.offsets.searchsorted(edges, "right") - 1, graph.neighbours[edges]


def _kinds_of_holders(graph: Graph, kinds: np.ndarray) -> np.ndarray:
    """For each signed relation, the kind of nearly all the entities that have it and a class, or else UNKNOWN."""
    edges = _evenly(len(graph.relations))
    votes = np.zeros((signed.count(graph.num_relations), PERSON + 1))
    np.add.at(votes, (graph.relations[edges], kinds[graph.offsets.searchsorted(edges, "right") - 1]), 1)
    votes[0] = votes[:, UNKNOWN] = 0
    is_pure = votes.max(axis=1) > PURITY * (votes.sum(axis=1) + SMOOTHING)
    return np.where(is_pure, votes.argmax(axis=1), UNKNOWN).astype(np.uint8)


def classify(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Each entity's kind, and whether others are instances of it."""
    instance_of = _usual_relation(graph, np.arange(graph.num_entities))
    instances, classes = _ends(graph, instance_of)
    is_class = np.bincount(classes, minlength=graph.num_entities) > 0
    narrower, broader = _ends(graph, _usual_relation(graph, np.flatnonzero(is_class), other_than=instance_of))
    member_kind, kinds = np.zeros((2, graph.num_entities), np.uint8)
    read = np.union1d(classes, broader)
    member_kind[read] = [_kind_of_members(graph.entity_label(row)) for row in read.tolist()]
    np.maximum.at(kinds, instances, member_kind[classes])

    # Many entities have no class, but the tail of an occupation edge is a role, and so is a subclass of a role.
    inferred = np.maximum.reduceat(_kinds_of_holders(graph, kinds)[graph.relations], graph.offsets[:-1])
    kinds = np.where((kinds == UNKNOWN) | (kinds == OTHER) & np.isin(inferred, [TOPIC, ROLE]), inferred, kinds)
    inherits = (kinds[narrower] <= OTHER) & np.isin(member_kind[broader], [TOPIC, ROLE])
    np.maximum.at(kinds, narrower[inherits], member_kind[broader[inherits]])
    return kinds, is_class
