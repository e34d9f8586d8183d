"""The ways to read a question: which name is its topic, which entity that is, and which names may be conditions."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from dkplm.core.errors import excerpt
from dkplm.data.records import Place
from dkplm.graph.store import Graph
from dkplm.graph.walks import Walker
from dkplm.linker import Linker
from dkplm.questions.meaning import CONDITIONS, readouts_of
from dkplm.text.document import Mention
from dkplm.text.encoding import Tokens
from dkplm.text.entity_ids import IdMatcher
from dkplm.text.graph_sentences import relation_phrases
from dkplm.text.tokenizer import Tokenizer

MOST_READINGS, MOST_NAMESAKES = 4, 8
NAMESAKE_ODDS = 0.7
"""The odds of each entity of a name against the one before it."""
BLANK = "\0blank"
"""The key under which `fill` gives its blank, as a `Name`."""
_VALUE_WORDS = 5
_WORD = re.compile(r"(?:(?<![\w-])-(?=\d))?\w+(?:[-.,:/]\w+)*")


class Name(NamedTuple):
    start: int
    end: int
    score: float = 0.0
    nodes: tuple[int, ...] = ()
    """Best first, or none for a name that the graph lacks."""

    def overlaps(self, other: "Name") -> bool:
        return self.start < other.end and other.start < self.end


class Reading(NamedTuple):
    topic: Name | None
    conditions: tuple[Name, ...] = ()
    is_whole: bool = True
    """Whether the question has no more names than these."""

    @property
    def names(self) -> tuple[Name | None, ...]:
        return self.topic, *self.conditions

    def namesakes(self) -> list["Reading"]:
        """One for each node of the topic. The model reads only the first, so that no other can bend the meaning."""
        if (topic := self.topic) is None:
            return [self]
        each = (Name(*topic[:2], topic.score * NAMESAKE_ODDS**at, (node,)) for at, node in enumerate(topic.nodes))
        return [self._replace(topic=one) for one in each]


def encode_question(
    tokens: Tokens, tokenizer: Tokenizer, topic: tuple[int, int] | None, conditions: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The topic and the conditions' starts count characters. The topic is masked, as its words would mislead."""
    first, last = tokens.spans([topic[0]], [topic[1]])[0].tolist() if topic else (len(tokens), len(tokens))
    last, mask = max(first, last), [tokenizer.mask_id] * bool(topic)
    ids = np.array([tokenizer.cls_id, *tokens.ids[:first], *mask, *tokens.ids[last:], tokenizer.sep_id])
    places = tokens.ends.searchsorted(conditions, "right")
    places = 1 + places + (places >= last) * (len(mask) - last + first)
    return ids, readouts_of(1 + first if topic else 0, places.tolist(), range(len(ids)))


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


class QuestionReader:
    """For a model that follows up to so many hops in this graph."""

    def __init__(self, graph: Graph, hops: int) -> None:
        self.walker, self.hops = Walker(graph), hops
        # A question's readings are needed both before and after the model has run.
        self._names = lru_cache(4096)(self._find_names)

    @cached_property
    def _by_name(self) -> dict[str, set[int]]:
        graph, found = self.walker.graph, defaultdict(set)
        unlabelled = ((graph.entity_label(row), row, "") for row in np.flatnonzero(~graph.has_label()).tolist())
        for name, row, _ in chain(graph.names(), unlabelled):
            found[_folded(name)].add(row)
        return found

    def nodes_named(self, name: str) -> list[int]:
        """The entity with this id, or else all with this name, and the value with this text."""
        graph = self.walker.graph
        [row], [value] = graph.find([name]).tolist(), graph.values.texts.find([name]).tolist()
        entities = [row] if row >= 0 else sorted(self._by_name.get(_folded(name), ()))
        return entities + [graph.num_entities + value] * (value >= 0)

    @cached_property
    def _ids(self) -> IdMatcher:
        return IdMatcher(self.walker.graph)

    def _given(self, mention: Mention, place: Place) -> Name:
        graph, [id] = self.walker.graph, self._ids.match([mention.entity])
        [row], [value] = graph.find([id]).tolist(), graph.values.texts.find([id]).tolist()
        if max(row, value) < 0:
            raise place.error(f"mentions {excerpt(id)}, an id that the graph lacks. Give one of its ids.")
        return Name(mention.start, mention.end, 1.0, (row if row >= 0 else graph.num_entities + value,))

    @cached_property
    def linker(self) -> Linker:
        return Linker(self.walker.graph)

    def _values(self, text: str) -> list[Name]:
        """Runs of words that are a literal value, longest first."""
        if not self.walker.values.count:
            return []
        found, bounds = [], [word.span() for word in _WORD.finditer(text)]
        spans = [(start, end) for at, (start, _) in enumerate(bounds) for _, end in bounds[at : at + _VALUE_WORDS]]
        spelt = [(span, case(text[slice(*span)])) for span in spans for case in (str, str.lower, str.title)]
        for ((start, end), _), row in zip(
            spelt, self.walker.values.texts.find([form for _, form in spelt]), strict=True
        ):
            if row >= 0:
                score = 0.3 if text[start:end].isalpha() and (not start or text[start:end].islower()) else 0.7
                found.append(Name(start, end, score, (self.walker.graph.num_entities + int(row),)))
        return sorted(set(found), key=lambda name: (name.start - name.end, name))

    @cached_property
    def _relation_words(self) -> set[str]:
        phrases = (phrase for at in range(self.walker.relations) for phrase in relation_phrases(self.walker, at))
        return {word for phrase in phrases for word in phrase.casefold().split()}

    def _unlinked(self, text: str, known: Sequence[Name]) -> list[Name]:
        """The other numbers and capitalised words. To pass over a condition would give too many answers."""
        free = [word for word in _WORD.finditer(text) if not any(Name(*word.span()).overlaps(one) for one in known)]
        has_case, names = any(word[0].islower() for word in free), list[Name]()
        for word in free:
            opens_sentence = text[: word.start()].rstrip()[-1:] in ".?!:"
            is_capital = has_case and word[0].istitle() and word[0][1:] and not opens_sentence
            if word[0].lstrip("-")[0].isdigit() or (is_capital and word[0].casefold() not in self._relation_words):
                goes_on = names and text[names[-1].end : word.start()] == " "
                names.append(Name(names.pop().start if goes_on else word.start(), word.end()))
        # The graph may have such a name, though the linker doubted it. With no score it is never the topic.
        links = self.linker.link_spans([(text, name.start, name.end, ()) for name in names])
        rows = (self.walker.graph.find([link.entity] if link else []).tolist() for link in links)
        return [name._replace(nodes=tuple(nodes)) for name, nodes in zip(names, rows, strict=True)]

    def _find_names(self, text: str) -> tuple[list[Name], list[Name]]:
        """The names that do not overlap, likeliest topic first, and others that may be the topic instead."""
        [links] = self.linker.link_questions([text])
        names, others = (
            [Name(link.start, link.end, link.score, tuple(map(int, link.rows[:MOST_NAMESAKES]))) for link in some]
            for some in (links, links[0].alternatives if links else ())
        )
        for value in self._values(text):
            if (at := next((at for at, name in enumerate(names) if name.overlaps(value)), None)) is None:
                names.append(value)
            elif names[at][:2] == value[:2]:
                names[at] = names[at]._replace(nodes=names[at].nodes + value.nodes)
        return names + self._unlinked(text, names + others), others

    def readings(
        self, text: str, given: Sequence[Mention] | None, place: Place, blank: tuple[int, int] = (0, 0)
    ) -> list[Reading]:
        """`given` are the user's own mentions. There is always a reading, if only one with no topic.

        The word at `blank` stands in for a mask, so it is part of no name, even where the graph has a "What?".
        """
        found = self._names(text) if given is None else ([self._given(mention, place) for mention in given], [])
        names, others = ([name for name in some if not name.overlaps(Name(*blank))] for some in found)
        topics = sorted((name for name in (*names, *others) if name.nodes and name.score), key=lambda name: -name.score)
        readings = []
        for topic in topics[:MOST_READINGS]:
            rest = tuple(name for name in names if not name.overlaps(topic))
            readings.append(Reading(topic, rest[:CONDITIONS], is_whole=len(rest) <= CONDITIONS))
        return readings or [Reading(None)]
