"""From texts to their mentions."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.core.ragged import ranges
from dkplm.data.chunks import in_chunks
from dkplm.graph.store import Graph
from dkplm.linker.index.table import link_version
from dkplm.linker.prose import Passages, read_pairs, with_locants
from dkplm.linker.scoring.candidates import Scorer, rounded
from dkplm.linker.scoring.features import EVERYDAY
from dkplm.linker.scoring.marked import Question, link_marked
from dkplm.linker.scoring.questions import QuestionMention, QuestionScorer
from dkplm.linker.scoring.short_forms import SURNAME_CONFIDENCE, surnames, with_abbreviations
from dkplm.linker.scoring.weights import PRIOR_LINKS, THRESHOLDS, WEIGHTS
from dkplm.linker.stored import open_index
from dkplm.linker.words import Spans, count_in
from dkplm.text.document import Mention

PASSAGE = 8_000
"""Characters that are weighed together. A longer text is cut, so that memory is flat and votes come from nearby."""
MARGIN = 500
"""Characters read on either side of a passage, so that no cut splits a name."""
BATCH = 250_000
"""Characters handled by one round of array operations."""


class TextChunk(NamedTuple):
    owner: int
    offset: int
    """Where `text` starts in its owner."""
    own: tuple[int, int]
    """The part of `text` in which this passage's mentions start. The rest is margin."""
    text: str


def passages(texts: Iterable[str]) -> Iterator[list[TextChunk]]:
    """The texts in batches of overlapping passages."""
    chunks = (
        TextChunk(owner, offset, (start - offset, start - offset + PASSAGE), text[offset : start + PASSAGE + MARGIN])
        for owner, text in enumerate(texts)
        for start in range(0, len(text), PASSAGE)
        for offset in [max(start - MARGIN, 0)]
    )
    return in_chunks(chunks, size=BATCH, size_of=lambda chunk: len(chunk.text))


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
    """Finds the entities of a graph in text. A text's links never depend on the other texts of its batch.

    Args:
        graph: The graph whose names to find.
        threshold: The lowest score to keep. A score estimates the chance that a link is right. None takes the default
            of the graph's profile.
    """

    def __init__(self, graph: Graph, threshold: float | None = None) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise DkplmError(f"the link threshold is {threshold}. Give a score from 0 to 1.")
        self.graph, self.index = graph, open_index(graph)
        self.profile = profile = self.index.profile.item()
        self.threshold = THRESHOLDS[profile] if threshold is None else threshold
        weights = WEIGHTS[profile]
        if profile == "broad" and link_version(graph) == 2:
            weights = {name: float(weight) for name, weight in read_pairs("broad_weights_2")}
        self.scorer = Scorer(graph=graph, index=self.index, weights=weights, prior_links=PRIOR_LINKS[profile])

    def __reduce__(self) -> tuple[type, tuple[Graph, float]]:
        return Linker, (self.graph, self.threshold)

    def link(self, texts: Sequence[str]) -> list[list[Mention]]:
        """Each text's mentions, in order and without overlaps."""
        if isinstance(texts, str):
            raise TypeError("link takes a sequence of texts. For one text, use link([text])[0].")
        linked: list[list[Mention]] = [[] for _ in texts]
        for batch in passages(texts):
            for at, start, end, entity, score in self._link(Passages([passage.text for passage in batch])):
                owner, offset, own, _ = batch[at]
                mentions = linked[owner]
                if own[0] <= start < own[1] and (not mentions or mentions[-1].end <= start + offset):
                    mentions.append(Mention(start + offset, end + offset, entity, score))
        return list(map(with_abbreviations, texts, linked))

    def _link(self, words: Passages) -> Iterator[tuple[int, int, int, str, float]]:
        spans = self.scorer.find_names(words)
        found = self.scorer.in_context(words, spans)
        best, scores = found.best(), rounded(found.probability())
        best = best[scores[best] >= self.threshold]
        spans, entities, scores = spans[found.span[best]], found.entity[best], scores[best]

        bare, person = surnames(self.index, words, spans, entities)
        spans += Spans(bare, bare + 1, spans.row[person])
        entities = np.append(entities, entities[person])
        scores = np.append(scores, rounded(scores[person] * SURNAME_CONFIDENCE))
        kept = np.flatnonzero(scores >= self.threshold)
        kept = kept[_without_overlaps(spans[kept], scores[kept], len(words))]
        spans, entities, scores = spans[kept], entities[kept], scores[kept]

        if self.profile == "narrow":
            is_rare = (self.index.zipf_of(words.hash[spans.first]) < EVERYDAY) & (words.letters[spans.first] > 3)
            spans = with_locants(words, spans, is_rare)

        rows, back = np.unique(entities, return_inverse=True)
        ids = np.array([self.graph.entity_id(row) for row in rows.tolist()], object)[back]
        columns = words.text[spans.first], words.start[spans.first], words.end[spans.stop - 1], ids, scores
        return zip(*(column.tolist() for column in columns), strict=True)

    def link_span(self, text: str, start: int, end: int, context: Sequence[Mention] = ()) -> Mention | None:
        """The best entity for `text[start:end]`, which is known to be a name, or None if the graph has no such name.

        `context` holds other mentions of the text, such as those from `link`. They decide between entities that
        share the name.
        """
        return self.link_spans([(text, start, end, context)])[0]

    def link_spans(self, asked: Sequence[Question]) -> list[Mention | None]:
        """`link_span` for many sets of its arguments, which is far faster than one at a time."""
        parts = in_chunks(asked, BATCH // (2 * MARGIN))
        return [mention for part in parts for mention in link_marked(self.scorer, part, self.threshold)]

    @cached_property
    def question_scorer(self) -> QuestionScorer:
        return QuestionScorer(self.graph, self.index)

    def link_questions(self, texts: Sequence[str]) -> list[list[QuestionMention]]:
        """Each question's topic and then its further conditions, which do not overlap. The threshold plays no part."""
        if isinstance(texts, str):
            raise TypeError("link_questions takes a sequence of texts. For one, use link_questions([text])[0].")
        batches = in_chunks(texts, size=BATCH // 8, size_of=len)
        return [mentions for batch in batches for mentions in self.question_scorer.link(batch)]
