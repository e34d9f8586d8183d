"""Spans that a task has marked as names, so that the question is only which entity each names."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.linker.index.table import link_version
from dkplm.linker.prose import FUNCTION_WORDS, Passages
from dkplm.linker.scoring.candidates import LinkCandidates, Scorer, rounded
from dkplm.linker.scoring.coherence import Voters
from dkplm.linker.scoring.questions import ids_are_names
from dkplm.linker.scoring.short_forms import abbreviated_spans
from dkplm.linker.words import SYMBOL, Spans, count_in
from dkplm.text.document import Mention

Question = tuple[str, int, int, Sequence[Mention]]
"""A text, a span's start and end, and the text's other mentions."""

MARKED = 4.0
"""What the mark adds to the log-odds."""
IGNORED = (
    "familiar_words",
    "ordinary_words",
    "familiar_noun",
    "role",
    "topic",
    "other_noun",
    "everyday_alias",
    "generic_word",
    "short_acronym",
)
"""These features tell whether ordinary words are worth a link at all, and the mark says that they are."""
AROUND = 100
"""Characters read on either side, which show whether the span's capitals mean anything."""
_FUNCTION_WORDS = frozenset(FUNCTION_WORDS.split())


def fills(link: Mention, text: str, start: int, end: int) -> bool:
    """Whether the link lies in the span and leaves out only function words and marks, as "Curie" does of "Dr Curie"."""
    if link.start < start or end < link.end:
        return False
    rest = re.findall(r"\w+", f"{text[start : link.start]} {text[link.end : end]}".lower())
    return _FUNCTION_WORDS.issuperset(rest)


def _whole(words: Passages, spans: Spans, inside: np.ndarray) -> Spans:
    """For each text, the longest name `inside` that leaves out only function words and marks, as in "the U.S.'s"."""
    matters = inside & ~words.is_function & (words.kind != SYMBOL)
    text = words.text[spans.first]
    whole = count_in(matters, spans.first, spans.stop) == count_in(matters, words.bounds[text], words.bounds[text + 1])
    order = np.lexsort((spans.first - spans.stop, text))
    order = order[(whole & inside[spans.first] & inside[spans.stop - 1])[order]]
    return spans[order[np.unique(text[order], return_index=True)[1]]]


def _voters(
    scorer: Scorer, asked: Sequence[Question], found: LinkCandidates, question: np.ndarray, name: np.ndarray
) -> Voters:
    """The candidates, which have no vote, and then the mentions outside each span."""
    others = [
        (at, mention)
        for at, (_, start, end, context) in enumerate(asked)
        for mention in context
        if not mention.overlaps(start, end)
    ]
    rows = scorer.graph.find([mention.entity for _, mention in others])
    known, rows = [other for other, row in zip(others, rows, strict=True) if row >= 0], rows[rows >= 0]
    question = np.append(question, np.array([at for at, _ in known], np.int64))
    return Voters(
        passage=question,
        sentence=question,
        name=np.append(name, len(scorer.index.keys) + rows),
        entity=np.append(found.entity, rows),
        probability=np.append(np.zeros(len(name)), np.clip([mention.score for _, mention in known], 0, 1)),
    )


def link_marked(scorer: Scorer, asked: Sequence[Question], threshold: float) -> list[Mention | None]:
    """Each span's best entity. For an abbreviation that its text defines, that is the long form's entity."""
    for text, start, end, _ in asked:
        if not 0 <= start <= end <= len(text):
            cause = f"the span from {start} to {end} is outside its text of {len(text)} characters."
            raise DkplmError(f"{cause} Count characters from 0, with an exclusive end.")
    defined = {text: abbreviated_spans(text) for text in {text for text, *_ in asked}}
    expanded: list[Question] = []
    for text, start, end, context in asked:
        long = defined[text].get((start, end))
        expanded.append((text, long.start, long.end, context) if long else (text, start, end, context))
    links = zip(_best_entities(scorer, expanded, threshold), asked, strict=True)
    return [link and replace(link, start=start, end=end) for link, (_, start, end, _) in links]


def _best_entities(scorer: Scorer, asked: Sequence[Question], threshold: float) -> list[Mention | None]:
    """Each span's best entity, unless all its candidates together score below the threshold."""
    words = Passages([text[max(start - AROUND, 0) : end + AROUND] for text, start, end, _ in asked])
    starts, sizes = np.array([(min(start, AROUND), end - start) for _, start, end, _ in asked])[words.text].T
    spans = _whole(words, scorer.find_names(words), (starts <= words.start) & (words.end <= starts + sizes))
    scorer = replace(scorer, weights={name: weight for name, weight in scorer.weights.items() if name not in IGNORED})
    is_loose = link_version(scorer.graph) >= 3
    found = scorer.by_name(words, spans, prune=False, typed=is_loose)
    question = words.text[spans.first[found.span]]
    found = scorer.with_votes(found, _voters(scorer, asked, found, question, spans.row[found.span]))
    found = replace(found, logit=found.logit + MARKED)

    linked: list[Mention | None] = [None] * len(asked)
    best, scores = found.best(), found.probability()
    for row in best[np.bincount(found.span, scores)[found.span[best]] >= threshold].tolist():
        _, start, end, _ = asked[question[row]]
        entity = scorer.graph.entity_id(found.entity[row])
        linked[question[row]] = Mention(start, end, entity, float(rounded(scores[row])))
    # Running text holds numbers by chance, so the index lacks a name such as "300".
    for at, (text, start, end, _) in enumerate(asked):
        if is_loose and not linked[at] and re.search(r"\d", name := text[start:end]):
            [row] = scorer.graph.find([name])
            linked[at] = Mention(start, end, name) if row >= 0 and ids_are_names(scorer.graph, row) else None
    return linked
