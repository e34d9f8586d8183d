"""From texts to their mentions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.graph.arrays import ranges
from dkplm.graph.store import Graph
from dkplm.text.document import Mention
from dkplm.text.linker.cache import index_fingerprint, open_index
from dkplm.text.linker.candidates import Scorer, Voters
from dkplm.text.linker.characters import SYMBOL
from dkplm.text.linker.features import Passages, is_void
from dkplm.text.linker.phrases import Spans, find_phrases
from dkplm.text.linker.weights import blend
from dkplm.text.linker.words import count_in

THRESHOLD = 0.35
PASSAGE = 8_000
"""Characters that are weighed together. A longer text is cut, so that memory is flat and votes come from nearby."""
MARGIN = 500
"""Characters read on either side of a passage, so that no cut splits a name."""
BATCH = 250_000
"""Characters handled by one round of array operations."""
MARKED = 4.0
"""What a task's word that a span is a name adds to its log-odds."""


class Passage(NamedTuple):
    owner: int
    offset: int
    """Where `text` starts in its owner."""
    start: int
    """Where the part of the owner that this passage answers for starts."""
    text: str


def passages(texts: Iterable[str]) -> Iterator[list[Passage]]:
    """The texts in batches of overlapping passages."""
    batch: list[Passage] = []
    size = 0
    for owner, text in enumerate(texts):
        for start in range(0, len(text), PASSAGE):
            offset = max(start - MARGIN, 0)
            batch.append(Passage(owner, offset, start, text[offset : start + PASSAGE + MARGIN]))
            if (size := size + len(batch[-1].text)) >= BATCH:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def linker_fingerprint(graph: Graph) -> str:
    """Changes whenever the links could: with the graph's edges or names, the learnt anchors, or the linker itself."""
    return index_fingerprint(graph)


def _without_overlaps(spans: Spans, scores: np.ndarray, size: int) -> np.ndarray:
    """The spans to keep, in text order. The longest wins, then the best score."""
    sizes = spans.stop - spans.first
    cover = np.bincount(ranges(spans.first, sizes), minlength=size)
    kept = count_in(cover > 1, spans.first, spans.stop) == 0
    order = np.lexsort((spans.first, -scores, -sizes))
    order = order[~kept[order]]
    taken = bytearray(size)
    for at, first, stop in zip(order.tolist(), spans.first[order].tolist(), spans.stop[order].tolist(), strict=True):
        if not (taken[first] or taken[stop - 1]):
            taken[first:stop] = b"\1" * (stop - first)
            kept[at] = True
    return np.flatnonzero(kept)[np.argsort(spans.first[kept])]


class Linker:
    """Finds the entities of a graph in text. A text's links never depend on the texts that come with it.

    Args:
        graph: The graph whose names to find.
        threshold: The lowest score to keep. A score estimates the chance that the link is right.
    """

    def __init__(self, graph: Graph, threshold: float = THRESHOLD) -> None:
        if not 0 <= threshold <= 1:
            raise DkplmError(f"The link threshold is {threshold}. Give a score from 0 to 1.")
        self.graph, self.threshold = graph, threshold
        self.index = open_index(graph)
        self.scorer = Scorer(graph=graph, index=self.index, weights=blend(float(self.index.breadth[0])))

    def __reduce__(self) -> tuple[type, tuple[Graph, float]]:
        return Linker, (self.graph, self.threshold)

    def find_names(self, words: Passages) -> Spans:
        spans = find_phrases(words, self.index.keys, self.index.beginnings)
        return spans[~is_void(words, spans)]

    def link(self, texts: Sequence[str]) -> list[list[Mention]]:
        """Each text's mentions, in order and without overlaps."""
        if isinstance(texts, str):
            raise TypeError("link takes a sequence of texts. For one text, use link([text])[0].")
        linked: list[list[Mention]] = [[] for _ in texts]
        for batch in passages(texts):
            for at, start, end, entity, score in self._link(Passages([passage.text for passage in batch])):
                owner, offset, own_start, _ = batch[at]
                mentions, start = linked[owner], start + offset
                if own_start <= start < own_start + PASSAGE and (not mentions or mentions[-1].end <= start):
                    mentions.append(Mention(start, end + offset, entity, score))
        return linked

    def _link(self, words: Passages) -> Iterator[tuple[int, int, int, str, float]]:
        spans = self.find_names(words)
        found = self.scorer.in_context(words, spans)
        best, scores = found.best(), _rounded(found.probability())
        best = best[scores[best] >= self.threshold]
        best = best[_without_overlaps(spans[found.span[best]], scores[best], len(words))]
        spans, entities, scores = spans[found.span[best]], found.entity[best], scores[best]
        rows, back = np.unique(entities, return_inverse=True)
        ids = np.array([self.graph.entity_id(row) for row in rows.tolist()], object)[back]
        columns = words.text[spans.first], words.start[spans.first], words.end[spans.stop - 1], ids, scores
        return zip(*(column.tolist() for column in columns), strict=True)

    def link_span(self, text: str, start: int, end: int, context: Sequence[Mention] = ()) -> Mention | None:
        """The best entity for `text[start:end]`, which is known to be a name, or None if the graph has no such name.

        `context` holds other mentions of the text, such as those from `link`. They decide between namesakes.
        """
        return self.link_spans([(text, start, end, context)])[0]

    def link_spans(self, asked: Sequence[tuple[str, int, int, Sequence[Mention]]]) -> list[Mention | None]:
        """`link_span` for many spans at once, which is far quicker."""
        for text, start, end, _ in asked:
            if not 0 <= start <= end <= len(text):
                raise DkplmError(f"The span from {start} to {end} is not within its text of {len(text)} characters.")
        words = Passages([text[start:end] for text, start, end, _ in asked])
        spans = _whole(words, self.find_names(words))
        found = self.scorer.by_name(words, spans, floor=-np.inf)
        others = [
            (at, mention)
            for at, (_, start, end, context) in enumerate(asked)
            for mention in context
            if mention.end <= start or end <= mention.start
        ]
        rows = self.graph.find([mention.entity for _, mention in others])
        known = Voters(
            passage=np.array([at for at, _ in others], np.int64)[rows >= 0],
            entity=rows[rows >= 0],
            belief=np.clip([mention.score for _, mention in others], 0, 1)[rows >= 0],
        )
        found = self.scorer.with_votes(words, spans, found, np.zeros(len(found.span)), known)
        scores = _rounded(replace(found, logit=found.logit + MARKED).probability())
        linked: list[Mention | None] = [None] * len(asked)
        for row in found.best().tolist():
            at = words.text[spans.first[found.span[row]]]
            linked[at] = Mention(*asked[at][1:3], self.graph.entity_id(found.entity[row]), float(scores[row]))
        return linked


def _rounded(scores: np.ndarray) -> np.ndarray:
    return np.maximum(scores.round(4), 0.0001)


def _whole(words: Passages, spans: Spans) -> Spans:
    """For each text, the longest span that leaves out only function words and punctuation, as in "the U.S.'s"."""
    matters = ~words.is_function & (words.kind != SYMBOL)
    text = words.text[spans.first]
    whole = count_in(matters, spans.first, spans.stop) == count_in(matters, words.bounds[text], words.bounds[text + 1])
    order = np.lexsort((spans.first - spans.stop, text))
    order = order[whole[order]]
    return spans[order[np.unique(text[order], return_index=True)[1]]]
