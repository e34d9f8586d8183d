"""Sentences that spell out a graph's facts with its own names. The sentence patterns are English, and model-written."""

import re
from collections.abc import Iterator
from string import Formatter

import numpy as np

from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.graph.walks import Walker
from dkplm.text.document import Document, Mention

FREQUENCY_POWER = 0.4
"""A relation's share of the sentences grows as this power of its number of facts, so rare relations are covered."""
LABEL_SHARE = 0.3
"""How often a relation's label is used for certain. Otherwise any of its names is."""
GIST_WORDS = 10
_EDGES_AT_ONCE = 2**22
_PLACEHOLDERS = {"rel", "relation", "prop", "attr"}

_PREPOSITION = re.compile(r"\b(of|in|by|at|to|for|on|with|from|as|after|into|about|under|over|through|within)$", re.I)
_AUXILIARY = re.compile(r"(is|was|are|has|had|have|can|may)\b", re.I)
_INFLECTED = re.compile(r"\w+([^siu']s|ed)\b", re.I)

_VERB = (
    "{head} {name} {tail}.",
    "{head} {name} the {tail}.",
    "{head}, which {name} {tail}, is well known.",
    "It is said that {head} {name} {tail}.",
)
_COMPLEMENT = (
    "{head} is {name} {tail}.",
    "{head} was {name} {tail}.",
    "{head} is a {name} {tail}.",
    "{head} is the {name} {tail}.",
    "{head}, {name} {tail}, is described here.",
    "{name} {tail}, {head} is often mentioned.",
)
_NOUN = (
    "The {name} of {head} is {tail}.",
    "{tail} is the {name} of {head}.",
    "{tail} was a {name} of {head}.",
    "{head}'s {name} was {tail}.",
    "{head} has the {name} {tail}.",
    "{head} has {tail} as its {name}.",
    "{head}, whose {name} is {tail}, is listed.",
    "{head} is known for the {tail} {name}.",
    "What is the {name} of {head}? {tail}.",
    "Which {name} does {head} have? It is {tail}.",
)


def as_words(name: str) -> str:
    """An id such as `/people/place_of_birth` or `dbo:birthPlace` gives its last part."""
    if " " not in name:
        last = re.split(r"[/#:]", name.rstrip("/#:"))[-1]
        name = re.sub(r"(?<=[a-z])[A-Z](?=[a-z])", lambda capital: f" {capital[0].lower()}", last).replace("_", " ")
    return " ".join(name.split())


def gist_of(description: str) -> str:
    """Its first clause, with no article and no more than a few words."""
    clause = re.split(r"[.;,:(]\s|\.$| \(", description.strip())[0]
    return " ".join(re.sub(r"^(the|an?) ", "", clause, flags=re.IGNORECASE).split()[:GIST_WORDS])


def is_cryptic(phrase: str) -> bool:
    """Whether no word of it is English, as in "P19" or "rel 07"."""
    from wordfreq import zipf_frequency

    words = set(re.findall(r"[^\W\d_]{3,}|\b(?:is a|id|in|of|by|at)\b", phrase.lower())) - _PLACEHOLDERS
    return not any(zipf_frequency(word, "en") >= 1.5 for word in words)


def relation_phrases(graph: Graph | Walker, relation: int) -> list[str]:
    """A relation's names as words. Where all are cryptic, its description stands in for them."""
    phrases = list(dict.fromkeys(filter(None, map(as_words, graph.relation(relation).names))))
    if (gist := gist_of(graph.relation(relation).description)) and all(map(is_cryptic, phrases)):
        return [gist]
    return phrases or [graph.relation(relation).id]


def patterns_for(phrase: str) -> tuple[str, ...]:
    """The sentence patterns that a relation's name fits, by its first and last words."""
    if _AUXILIARY.match(phrase):
        return _VERB
    if _PREPOSITION.search(phrase):
        return _VERB[:1] + _COMPLEMENT if _INFLECTED.match(phrase) else _COMPLEMENT
    return _VERB + _NOUN[:4] if _INFLECTED.match(phrase) else _NOUN


def _named_facts(graph: Graph) -> Iterator[np.ndarray]:
    """[facts, 3] rows, a part of the graph at a time. In a graph with no labels, the ids serve as names."""
    named = graph.has_label()
    named = named if named.any() else ~named
    for first in range(0, len(graph.relations), _EDGES_AT_ONCE):
        part = slice(first, first + _EDGES_AT_ONCE)
        edges = first + np.flatnonzero(signed.is_outgoing(graph.relations[part]) & named[graph.neighbours[part]])
        heads, tails = graph.offsets.searchsorted(edges, "right") - 1, graph.neighbours[edges]
        facts = np.stack([heads, signed.relation_of(graph.relations[edges]), tails], axis=1)
        yield facts[named[heads] & (heads != tails)].astype(np.int32)


def draw_facts(graph: Graph, count: int, seed: int) -> np.ndarray:
    """[count, 3] triples between named entities, in random order, or none if the graph has no such triple."""
    drawn, random = [np.zeros((0, 3), np.int32)], np.random.default_rng(seed)
    if not count:
        return drawn[0]
    left = np.zeros(graph.num_relations, np.int64)
    for facts in _named_facts(graph):
        left += np.bincount(facts[:, 1], minlength=len(left))
    if not left.any():
        return drawn[0]
    wanted = random.multinomial(count, left**FREQUENCY_POWER / np.sum(left**FREQUENCY_POWER))
    for facts in _named_facts(graph):
        facts = facts[facts[:, 1].argsort(kind="stable")]
        here = np.bincount(facts[:, 1], minlength=len(left))
        taken = random.binomial(wanted, here / left.clip(min=1))
        drawn.append(facts[np.repeat(here.cumsum() - here, taken) + random.integers(np.repeat(here, taken))])
        wanted, left = wanted - taken, left - here
    return random.permutation(np.concatenate(drawn))


def spell(pattern: str, phrase: str, **ends: tuple[str, str]) -> Document:
    """`ends` gives the head's and the tail's name and id. The mentions are in the order of the text."""
    text, mentions = "", []
    for literal, field, _, _ in Formatter().parse(pattern):
        text += literal
        if field in ends:
            name, entity = ends[field]
            mentions.append(Mention(len(text), len(text) + len(name), entity))
            text += name
        elif field:
            text += phrase
    return Document(text, mentions)


class SentenceMaker:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.phrases = [relation_phrases(graph, relation) for relation in range(graph.num_relations)]

    def __call__(self, fact: tuple[int, int, int], random: np.random.Generator) -> Document:
        graph, (head, relation, tail) = self.graph, fact
        use_label, which_phrase, which_pattern = random.random(3).tolist()
        phrases = self.phrases[relation]
        phrase = phrases[0 if use_label < LABEL_SHARE else int(which_phrase * len(phrases))]
        patterns = patterns_for(phrase)
        ends = {end: (graph.entity_label(row), graph.entity_id(row)) for end, row in (("head", head), ("tail", tail))}
        return spell(patterns[int(which_pattern * len(patterns))], phrase, **ends)
