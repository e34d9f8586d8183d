"""Scores the entities that spans may name. A span's candidates and "no entity" share one softmax."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from dkplm.graph.arrays import ranges
from dkplm.graph.store import Graph
from dkplm.text.linker.coherence import coherence
from dkplm.text.linker.features import Features, Passages, context_features, forms, name_features
from dkplm.text.linker.index import Index
from dkplm.text.linker.phrases import Spans, run_starts

HOPELESS = -5.0
"""A sense whose name alone scores below this is not weighed in context."""
PRIOR_DOCUMENTS = 4.0
"""The estimate from the name alone counts as much as this many learnt documents."""
SURE_LINK_RATE = 0.25
"""Editors leave most mentions unlinked, so a name linked in this share of its documents is always a mention."""


@dataclass(frozen=True, kw_only=True)
class Voters:
    """Entities known to be in a passage."""

    passage: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    entity: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    belief: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """One row for each pair of a span and an entity, in the order of the spans."""

    span: np.ndarray
    entity: np.ndarray
    logit: np.ndarray
    evidence: list[tuple[Features, np.ndarray]]
    """The features behind `logit`, in groups, each with the row of it that a candidate has."""

    def probability(self) -> np.ndarray:
        return _softmax(self.logit, self.span)

    def best(self) -> np.ndarray:
        """The row of each span's likeliest candidate."""
        order = np.lexsort((-self.logit, self.span))
        return order[run_starts(self.span[order])]


def _softmax(logit: np.ndarray, group: np.ndarray) -> np.ndarray:
    odds = np.exp(logit)
    return odds / (1 + np.bincount(group, odds)[group])


def _is_nested(spans: Spans, believed: np.ndarray, size: int) -> np.ndarray:
    """Whether a longer span among the believed covers each span's first or last word."""
    sizes = spans.stop - spans.first
    longest = np.zeros(size, np.int64)
    np.maximum.at(longest, ranges(spans.first[believed], sizes[believed]), np.repeat(sizes[believed], sizes[believed]))
    return np.maximum(longest[spans.first], longest[spans.stop - 1]) > sizes


@dataclass(frozen=True, kw_only=True)
class Scorer:
    graph: Graph
    index: Index
    weights: Mapping[str, float]

    def _with(self, candidates: Candidates, features: Features, rows: np.ndarray) -> Candidates:
        logit = candidates.logit + self._weigh(features)[rows]
        return replace(candidates, logit=logit, evidence=[*candidates.evidence, (features, rows)])

    def _weigh(self, features: Features) -> np.ndarray:
        return np.sum([self.weights[name] * values for name, values in features.items()], axis=0)

    def _with_anchors(self, logit: np.ndarray, form: np.ndarray, links: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Moves the odds towards link probability × commonness, the further the more documents held the name."""
        linked = np.bincount(form, links)[form]
        seen = np.maximum(seen, linked)
        mentions = np.minimum(seen, linked / SURE_LINK_RATE)
        nothing = 1 / (1 + np.bincount(form, np.exp(logit))[form])
        meant = PRIOR_DOCUMENTS * np.exp(logit) * nothing + mentions * links / np.maximum(linked, 1)
        return np.log(meant / (PRIOR_DOCUMENTS * nothing + seen - mentions))

    def by_name(self, words: Passages, spans: Spans, floor: float = HOPELESS) -> Candidates:
        """Scores each way of writing a name once, however often it occurs."""
        index = self.index
        _, example, form_of = np.unique(forms(words, spans), return_index=True, return_inverse=True)
        examples = spans[example]
        sizes = index.offsets[examples.row + 1] - index.offsets[examples.row]
        form, sense = np.repeat(np.arange(len(example)), sizes), ranges(index.offsets[examples.row], sizes)
        features = name_features(self.graph, index, words, examples, form, sense)
        has_capital = (words.tally(examples.first, examples.stop)[0] > 0).astype(int)[form]
        links, seen = index.links[sense, has_capital], index.occurrences[examples.row[form], has_capital]
        logit = self._with_anchors(self._weigh(features), form, links, seen)

        hopeful = np.flatnonzero(logit > floor)
        sizes = np.bincount(form[hopeful], minlength=len(example))
        rows = hopeful[ranges((np.cumsum(sizes) - sizes)[form_of], sizes[form_of])]
        span = np.repeat(np.arange(len(spans)), sizes[form_of])
        return Candidates(span=span, entity=index.entity[sense[rows]], logit=logit[rows], evidence=[(features, rows)])

    def in_context(self, words: Passages, spans: Spans, floor: float = HOPELESS) -> Candidates:
        """Scores the spans of running text."""
        found = self.by_name(words, spans, floor)
        live, back = np.unique(found.span, return_inverse=True)
        found = self._with(found, context_features(words, spans[live]), back)
        nested = _is_nested(spans[live], np.bincount(back, found.probability()) > 0.3, len(words))
        found = self._with(found, {"nested": nested}, back)
        return self.with_votes(words, spans, found, found.probability() * ~nested[back], Voters())

    def with_votes(
        self, words: Passages, spans: Spans, found: Candidates, belief: np.ndarray, known: Voters
    ) -> Candidates:
        votes = coherence(
            self.graph,
            np.concatenate([words.text[spans.first[found.span]], known.passage]),
            np.concatenate([spans.row[found.span], len(self.index.keys) + known.entity]),
            np.concatenate([found.entity, known.entity]),
            np.concatenate([belief, known.belief]),
        )
        return self._with(found, votes, np.arange(len(found.span)))
