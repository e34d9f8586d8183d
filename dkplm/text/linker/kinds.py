"""What sort of thing each entity is, told by the English labels of its classes. No id is known in advance."""

import re

import numpy as np

from dkplm.core.ragged import ranges
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.text.linker.phrases import distinct

UNKNOWN, OTHER, PAGE, TOPIC, ROLE, WORK, GROUP, PLACE, PEOPLE, LANGUAGE, PERSON = range(11)
"""An UNKNOWN entity has no class, or none with a label in English. One of several kinds has the last of them."""

_HEADS = {
    TOPIC: """
    genre style sport discipline major specialty science branch religion denomination ideology movement disease disorder
    symptom cause cancer syndrome injury medication medicine drug compound element substance mineral metal alloy color
    colour season organ bone tissue instrument dance hobby degree therapy treatment
    """,
    ROLE: "profession occupation position office title",
    PEOPLE: "people nationality tribe ethnicity",
    LANGUAGE: "language dialect languoid macrolanguage",
    WORK: """
    film series miniseries sitcom program programme episode album single song composition opera musical play work book
    novel novella story poem comic manga painting sculpture game franchise character
    """,
    GROUP: """
    business enterprise company corporation manufacturer developer publisher label studio bank airline brand band duo
    club team party organization organisation agency institution institute university college school society museum
    legislature house unit newspaper magazine journal channel network website
    """,
    PLACE: """
    country state province region territory county district municipality comune commune parish borough township city
    town village hamlet settlement capital seat place community neighborhood suburb subdivision island archipelago
    peninsula continent mountain range hill river lake sea ocean bay gulf desert valley
    """,
    PERSON: "human person",
    PAGE: "name surname page",
}
_BY_LABEL = {head: kind for kind, heads in _HEADS.items() for head in heads.split()} | {
    "anatomical structure": TOPIC,
    "military rank": ROLE,
    "ethnic group": PEOPLE,
    "musical group": GROUP,
    "rock group": GROUP,
    "fictional human": WORK,
    "list article": PAGE,
    "wikimedia category": PAGE,
    "sports season": OTHER,
    "series season": WORK,
}
_PREFIX = re.compile(r"^(type|class|group|form|field|area) of ")
_SUFFIX = re.compile(r" (of|in|with|for|by) .*| \(.*")

SAMPLE = 200_000
"""Entities or edges looked at, to tell what a relation is for."""
PURITY, DOUBT = 0.7, 3
"""A relation tells the kind of its holders if this share are of one kind, after so many votes against are added."""


def _kind_of_members(label: str) -> int:
    """A "city of Japan" is a city, and a "type of sport" a sport."""
    words = _SUFFIX.sub("", _PREFIX.sub("", label.lower())).split()
    return _BY_LABEL.get(" ".join(words[-2:]), _BY_LABEL.get("".join(words[-1:]), OTHER))


def _evenly(size: int) -> np.ndarray:
    return np.arange(0, size, size // SAMPLE + 1)


def _usual_relation(graph: Graph, entities: np.ndarray, other_than: int = 0) -> int:
    """The outgoing signed relation that the most of these entities have."""
    sample = entities[_evenly(len(entities))]
    sizes = np.minimum(np.diff(graph.offsets)[sample], 24)
    held = distinct(np.repeat(sample, sizes) << 32 | graph.relations[ranges(graph.offsets[sample], sizes)]) & 0xFFFFFFFF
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
    is_pure = votes.max(axis=1) > PURITY * (votes.sum(axis=1) + DOUBT)
    return np.where(is_pure, votes.argmax(axis=1), UNKNOWN).astype(np.uint8)


def classify(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Each entity's kind, and whether others are instances of it."""
    instance_of = _usual_relation(graph, np.arange(graph.num_entities))
    members, classes = _ends(graph, instance_of)
    is_class = np.bincount(classes, minlength=graph.num_entities) > 0
    narrower, broader = _ends(graph, _usual_relation(graph, np.flatnonzero(is_class), other_than=instance_of))
    gives, kinds = np.zeros((2, graph.num_entities), np.uint8)
    read = np.union1d(classes, broader)
    gives[read] = [_kind_of_members(graph.entity_label(row)) for row in read.tolist()]
    np.maximum.at(kinds, members, gives[classes])

    # Many entities have no class, but whatever is someone's occupation is a role, and so is a sort of any role.
    told = np.maximum.reduceat(_kinds_of_holders(graph, kinds)[graph.relations], graph.offsets[:-1])
    kinds = np.where((kinds == UNKNOWN) | (kinds == OTHER) & np.isin(told, [TOPIC, ROLE]), told, kinds)
    inherits = (kinds[narrower] <= OTHER) & np.isin(gives[broader], [TOPIC, ROLE])
    np.maximum.at(kinds, narrower[inherits], gives[broader[inherits]])
    return kinds, is_class
