"""Scores the entities that spans may name. A span's candidates and "no entity" share one softmax."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd

import numpy as np

from dkplm.core.ragged import members, run_starts, starts_of
from dkplm.graph.store import Graph
from dkplm.linker.index.kinds import PERSON, WORK
from dkplm.linker.index.names import ALIAS, DERIVED, TYPED
from dkplm.linker.index.table import Index
from dkplm.linker.prose import Passages, cannot_be_name
from dkplm.linker.scoring.coherence import Voters, coherence
from dkplm.linker.scoring.features import Features, forms, name_features, sense_features, span_features
from dkplm.linker.words import Spans, find_phrases, is_nested

MIN_LOGIT = -3.5
"""A candidate below these log-odds is dropped before the slow coherence step, which would almost never rescue it."""
UNLIKELY, UNLIKELY_KEPT = -1.5, 3
"""Below these log-odds, only so many of a name's best senses stay. In a large graph most words have dozens."""
PROBABLE = 0.3
"""A span this likely to be a mention counts against the shorter ones that it overlaps."""


@dataclass(frozen=True)
class LinkCandidates:
    """One row for each pair of a span and an entity, in the order of the spans."""

    span: np.ndarray
    entity: np.ndarray
    logit: np.ndarray
    features: list[tuple[Features, np.ndarray]]
    """The features behind `logit`, in groups, each with the row of it that a candidate has."""

    def __getitem__(self, chosen: np.ndarray) -> "LinkCandidates":
        features = [(features, rows[chosen]) for features, rows in self.features]
        return LinkCandidates(self.span[chosen], self.entity[chosen], self.logit[chosen], features)

    def probability(self) -> np.ndarray:
        odds = np.exp(self.logit)
        return odds / (1 + np.bincount(self.span, odds)[self.span])

    def best(self) -> np.ndarray:
        """The row of each span's likeliest candidate."""
        order = np.lexsort((-self.logit, self.span))
        return order[run_starts(self.span[order])]


def rounded(scores: np.ndarray) -> np.ndarray:
    return np.maximum(scores.round(4), 0.0001)


def _plausible(logit: np.ndarray, form: np.ndarray) -> np.ndarray:
    """The rows worth weighing in context, in the order of their forms."""
    rows = np.flatnonzero(logit > MIN_LOGIT)
    rows = rows[np.lexsort((-logit[rows], form[rows]))]
    rank = np.arange(len(rows)) - form[rows].searchsorted(form[rows])
    return rows[(rank < UNLIKELY_KEPT) | (logit[rows] > UNLIKELY)]


def _with_anchors(
    logit: np.ndarray, form: np.ndarray, links: np.ndarray, occurrences: np.ndarray, prior: float
) -> np.ndarray:
    """Moves the odds towards link probability × commonness, `links / occurrences`, as the occurrences grow."""
    odds = np.exp(logit)
    prior_unlinked = prior / (1 + np.bincount(form, odds)[form])
    unlinked = prior_unlinked + np.maximum(occurrences - np.bincount(form, links)[form], 0)
    return np.log((prior_unlinked * odds + links) / unlinked)


@dataclass(frozen=True, kw_only=True)
class Scorer:
    graph: Graph
    index: Index
    weights: Mapping[str, float]
    prior_links: float

    def _with(self, candidates: LinkCandidates, features: Features, rows: np.ndarray) -> LinkCandidates:
        logit = candidates.logit + self._weigh(features)[rows]
        return replace(candidates, logit=logit, features=[*candidates.features, (features, rows)])

    def _weigh(self, features: Features) -> np.ndarray:
        terms = (self.weights[name] * values for name, values in features.items() if name in self.weights)
        return reduce(iadd, terms, np.zeros(len(next(iter(features.values())))))

    def find_names(self, words: Passages) -> Spans:
        spans = find_phrases(words, self.index.keys, self.index.prefixes)
        return spans[~cannot_be_name(words, spans)]

    def by_name(self, words: Passages, spans: Spans, *, prune: bool = True, typed: bool = False) -> LinkCandidates:
        """Scores each way of writing a name once, however often it occurs."""
        index = self.index
        _, example, form_of = np.unique(forms(words, spans), return_index=True, return_inverse=True)
        examples = spans[example]
        form, sense = members(index.offsets, examples.row)
        features = name_features(self.graph, index, words, examples, form, sense)
        name, capital = examples.row[form], words.has_capital(examples.first, examples.stop)[form]
        occurrences = np.maximum(index.seen[name, capital] * index.link_rate[capital], index.linked[name, capital])
        logit = _with_anchors(self._weigh(features), form, index.links[sense, capital], occurrences, self.prior_links)
        # A derived name gives way to an exact one, unless a corpus has linked it. "aids" is not the exact "AIDS".
        is_exact = (index.source[sense] <= ALIAS) & ~features["lowered_acronym"]
        is_derived = np.isin(index.source[sense], DERIVED) & ~index.links[sense].any(axis=1)
        is_loose = (index.source[sense] == TYPED) & (not typed)
        allowed = np.flatnonzero(~is_loose & ~(is_derived & (np.bincount(form, is_exact)[form] > 0)))

        plausible = allowed[_plausible(logit[allowed], form[allowed])] if prune else allowed
        span, places = members(starts_of(np.bincount(form[plausible], minlength=len(example))), form_of)
        rows = plausible[places]
        return LinkCandidates(span, index.entity[sense[rows]], logit[rows], [(features, rows)])

    def in_context(self, words: Passages, spans: Spans, *, prune: bool = True) -> LinkCandidates:
        """Scores the spans of running text."""
        found = self.by_name(words, spans, prune=prune)
        scored, back = np.unique(found.span, return_inverse=True)
        names, rows = found.features[0]
        context = sense_features(words, spans[found.span], self.index.kind[found.entity], names, rows)
        found = self._with(found, context, np.arange(len(rows)))
        found = self._with(found, span_features(words, spans[scored]), back)
        nested = is_nested(spans[scored], spans[scored[np.bincount(back, found.probability()) > PROBABLE]])
        found = self._with(found, {"nested": nested}, back)
        plausible = np.flatnonzero((found.logit > MIN_LOGIT) | (not prune))
        found, nested = found[plausible], nested[back[plausible]]
        first = spans.first[found.span]
        voters = Voters(
            passage=words.text[first],
            sentence=np.cumsum(words.opens_sentence)[first],
            name=spans.row[found.span],
            entity=found.entity,
            probability=found.probability() * ~nested,
        )
        return self.with_votes(found, voters)

    def with_votes(self, found: LinkCandidates, voters: Voters) -> LinkCandidates:
        """`voters` starts with the candidates themselves."""
        votes = coherence(self.graph, voters)
        # People and works often share a name with one that the graph lacks, so they need votes the most.
        has_namesakes = np.isin(self.index.kind[voters.entity], [PERSON, WORK])
        lack = np.exp(-2 * (votes["shared_neighbours"] + votes["edges"]))
        votes["unsupported"] = has_namesakes * votes["other_mentions"] * lack
        return self._with(found, votes, np.arange(len(found.span)))
