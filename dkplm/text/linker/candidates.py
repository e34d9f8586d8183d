"""Scores the entities that spans may name. A span's candidates and "no entity" share one softmax."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd

import numpy as np

from dkplm.core.ragged import ranges, starts_of
from dkplm.graph.store import Graph
from dkplm.text.linker.coherence import Voters, coherence
from dkplm.text.linker.context_evidence import sense_features, span_features
from dkplm.text.linker.index import Index
from dkplm.text.linker.kinds import PERSON, WORK
from dkplm.text.linker.name_evidence import Features, forms, name_features
from dkplm.text.linker.phrases import Spans, find_phrases, is_nested, run_starts
from dkplm.text.linker.prose import Passages, is_void

HOPELESS = -3.5
"""Log-odds that votes all but never make up. Counting votes is the slow step, so such a candidate is dropped first."""
UNLIKELY, LONG_SHOTS = -1.5, 3
"""Below these log-odds, only so many of a name's best senses stay. In a large graph most words have dozens."""
BELIEVED = 0.3
"""A span this likely to be a mention counts against the shorter ones that it overlaps."""
PRIOR_LINKS = 4.0
"""The estimate from the name alone counts as much as this many learnt links."""
SURE_LINK_RATE = np.array([0.25, 0.05])
"""Editors leave most mentions unlinked, familiar names above all. A name that is linked in this share of its documents
is always a mention: without a capital, and with one."""


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """One row for each pair of a span and an entity, in the order of the spans."""

    span: np.ndarray
    entity: np.ndarray
    logit: np.ndarray
    evidence: list[tuple[Features, np.ndarray]]
    """The features behind `logit`, in groups, each with the row of it that a candidate has."""

    def __getitem__(self, chosen: np.ndarray) -> "Candidates":
        evidence = [(features, rows[chosen]) for features, rows in self.evidence]
        return Candidates(
            span=self.span[chosen], entity=self.entity[chosen], logit=self.logit[chosen], evidence=evidence
        )

    def probability(self) -> np.ndarray:
        odds = np.exp(self.logit)
        return odds / (1 + np.bincount(self.span, odds)[self.span])

    def best(self) -> np.ndarray:
        """The row of each span's likeliest candidate."""
        order = np.lexsort((-self.logit, self.span))
        return order[run_starts(self.span[order])]


def rounded(scores: np.ndarray) -> np.ndarray:
    return np.maximum(scores.round(4), 0.0001)


def _hopeful(logit: np.ndarray, form: np.ndarray) -> np.ndarray:
    """The rows worth weighing in context, in the order of their forms."""
    rows = np.flatnonzero(logit > HOPELESS)
    rows = rows[np.lexsort((-logit[rows], form[rows]))]
    rank = np.arange(len(rows)) - form[rows].searchsorted(form[rows])
    return rows[(rank < LONG_SHOTS) | (logit[rows] > UNLIKELY)]


def _with_anchors(logit: np.ndarray, form: np.ndarray, links: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Moves the odds towards link probability × commonness, which is `links / chances`, as the chances grow."""
    odds = np.exp(logit)
    prior_nothing = PRIOR_LINKS / (1 + np.bincount(form, odds)[form])
    nothing = prior_nothing + np.maximum(chances - np.bincount(form, links)[form], 0)
    return np.log((prior_nothing * odds + links) / nothing)


@dataclass(frozen=True, kw_only=True)
class Scorer:
    graph: Graph
    index: Index
    weights: Mapping[str, float]

    def _with(self, candidates: Candidates, features: Features, rows: np.ndarray) -> Candidates:
        logit = candidates.logit + self._weigh(features)[rows]
        return replace(candidates, logit=logit, evidence=[*candidates.evidence, (features, rows)])

    def _weigh(self, features: Features) -> np.ndarray:
        terms = (self.weights[name] * values for name, values in features.items())
        return reduce(iadd, terms)

    def find_names(self, words: Passages) -> Spans:
        spans = find_phrases(words, self.index.keys, self.index.beginnings)
        return spans[~is_void(words, spans)]

    def by_name(self, words: Passages, spans: Spans, *, prune: bool = True) -> Candidates:
        """Scores each way of writing a name once, however often it occurs."""
        index = self.index
        _, example, form_of = np.unique(forms(words, spans), return_index=True, return_inverse=True)
        examples = spans[example]
        sizes = index.offsets[examples.row + 1] - index.offsets[examples.row]
        form, sense = np.repeat(np.arange(len(example)), sizes), ranges(index.offsets[examples.row], sizes)
        features = name_features(self.graph, index, words, examples, form, sense)
        name, capital = examples.row[form], words.has_capital(examples.first, examples.stop)[form]
        chances = np.maximum(index.seen[name, capital] * SURE_LINK_RATE[capital], index.linked[name, capital])
        logit = _with_anchors(self._weigh(features), form, index.links[sense, capital], chances)

        hopeful = _hopeful(logit, form) if prune else np.arange(len(logit))
        sizes = np.bincount(form[hopeful], minlength=len(example))
        rows = hopeful[ranges(starts_of(sizes)[form_of], sizes[form_of])]
        span = np.repeat(np.arange(len(spans)), sizes[form_of])
        return Candidates(span=span, entity=index.entity[sense[rows]], logit=logit[rows], evidence=[(features, rows)])

    def in_context(self, words: Passages, spans: Spans, *, prune: bool = True) -> Candidates:
        """Scores the spans of running text."""
        found = self.by_name(words, spans, prune=prune)
        live, back = np.unique(found.span, return_inverse=True)
        names, rows = found.evidence[0]
        suited = sense_features(words, spans[found.span], self.index.kind[found.entity], names, rows)
        found = self._with(found, suited, np.arange(len(rows)))
        found = self._with(found, span_features(words, spans[live]), back)
        nested = is_nested(spans[live], spans[live[np.bincount(back, found.probability()) > BELIEVED]])
        found = self._with(found, {"nested": nested}, back)
        hopeful = np.flatnonzero((found.logit > HOPELESS) | (not prune))
        found, nested = found[hopeful], nested[back[hopeful]]
        first = spans.first[found.span]
        voters = Voters(
            passage=words.text[first],
            sentence=np.cumsum(words.opens_sentence)[first],
            name=spans.row[found.span],
            entity=found.entity,
            belief=found.probability() * ~nested,
        )
        return self.with_votes(found, voters)

    def with_votes(self, found: Candidates, voters: Voters) -> Candidates:
        """`voters` starts with the candidates themselves."""
        votes = coherence(self.graph, voters)
        # People and works often share a name with one that the graph lacks, so silence speaks against them most.
        has_namesakes = np.isin(self.index.kind[voters.entity], [PERSON, WORK])
        votes["stranger"] = has_namesakes * votes["company"] * np.exp(-2 * (votes["shared"] + votes["joined"]))
        return self._with(found, votes, np.arange(len(found.span)))
