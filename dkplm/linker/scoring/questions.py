"""The names in a question: its topic, and any further conditions.

A question nearly always names something, however ordinary the name looks, so its spans compete to be the topic.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dkplm.core.ragged import members, ranges, run_starts, starts_of
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.linker.index.names import ALIAS, ANCHOR, CATEGORY, LABEL, NATIONALITY, PLURAL, SHORTENED, TYPED, VARIANT
from dkplm.linker.index.table import Index
from dkplm.linker.prose import ARTICLE, Passages, read_list
from dkplm.linker.scoring.features import Features
from dkplm.linker.scoring.weights import QUESTION
from dkplm.linker.words import (
    CAPITAL,
    LETTER,
    LOWER,
    SYMBOL,
    TITLE,
    UPPER,
    Spans,
    Words,
    count_in,
    find_phrases,
    is_among,
    is_nested,
)

LOWEST, LIKELY, SURE = 0.02, 0.5, 0.9
"""The lowest scores of a topic, of a further condition, and of one that has no capital to mark it."""
NEAR = 3
"""A span within these log-odds of the topic is an alternative to it."""
MOST = 16
"""Spans kept for one question, and alternatives to its topic."""
_ENDING = re.compile(r"(?<=...)(ie?s|y|e?s|e|ed|en|ing|[eo]rs?|ions?)$")
ID_WORDS = 8
"""The most words of an id."""


@dataclass(frozen=True)
class QuestionMention:
    """`text[start:end]` names one of the entities in `rows`, which has the likeliest first."""

    start: int
    end: int
    score: float
    rows: tuple[int, ...]
    alternatives: tuple["QuestionMention", ...] = ()
    """For the topic, the spans that are nearly as likely to be it, best first. They may overlap any other."""


@lru_cache(maxsize=100_000)
def _stem(word: str) -> str:
    """One form for "writer", "writes" and "written"."""
    return re.sub(r"(.)\1$", r"\1", _ENDING.sub("", word.casefold()))


def _stems(text: str) -> set[str]:
    return set(map(_stem, re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text))))


class QuestionScorer:
    def __init__(self, graph: Graph, index: Index) -> None:
        self.graph, self.index = graph, index
        self._relation_words = _stems(" ".join(map(graph.relation_label, range(graph.num_relations))))
        self._question_words = _stems(" ".join(read_list("question_words")))

    def candidates(self, texts: Sequence[str]) -> tuple[Passages, Spans, Features]:
        """One row for each pair of a span and an entity, which is the span's `row`."""
        graph, index, words = self.graph, self.index, Passages(list(texts))
        named, ids = find_phrases(words, index.keys, index.prefixes), find_ids(graph, texts, words)
        name, sense = members(index.offsets, named.row)
        spans = replace(named[name], row=index.entity[sense]) + ids
        case, accents = words.case(spans.first, spans.stop), words.accents(spans.first, spans.stop)
        # An id counts as a label that is written just so.
        source = np.append(index.source[sense], [LABEL] * len(ids))
        cases = np.append(index.cases[sense], case[len(sense) :])
        degree, features = graph.degrees(spans.row), self._of_spans(texts, words, spans)
        is_cased, familiar = features.pop("cased"), (2.5 - np.minimum(features["rarest"], 2.5)) * ~features["marked"]
        features |= {
            "other_case": is_cased & (case & cases == 0),
            "common_noun": cases == LOWER,
            "lowered_acronym": (cases == UPPER) & (case != UPPER),
            "other_accents": accents & np.append(index.accents[sense], accents[len(sense) :]) == 0,
            "alias": (source == ALIAS) | (source == ANCHOR),
            "shortened": source == SHORTENED,
            "variant": is_among(source, [PLURAL, VARIANT, NATIONALITY, TYPED]),
            "degree": np.log(degree),
            "familiar_degree": np.log(degree) * familiar,
            "class": index.is_class[spans.row],
            "subject": signed.is_outgoing(graph.relations[graph.offsets[spans.row] + (degree > 1)]),
        }
        return words, spans, features

    def _of_spans(self, texts: Sequence[str], words: Passages, spans: Spans) -> Features:
        first, stop, last = spans.first, spans.stop, spans.stop - 1
        places = zip(words.text.tolist(), words.start.tolist(), words.end.tolist(), strict=True)
        stems = [_stem(texts[text][start:end]) for text, start, end in places]
        is_relation, is_frame, asks = (
            np.array([stem in listed for stem in stems], bool)
            for listed in (self._relation_words, self._question_words, ("what", "which", "man"))
        )
        is_symbol, opens = words.kind == SYMBOL, words.opens_line[:-1]
        is_article = words.is_in(ARTICLE)
        is_filler = words.is_function | is_symbol
        is_content = ~(is_filler | is_relation | is_frame)
        is_capital = (words.word_case & (CAPITAL | TITLE | UPPER) > 0) & ~words.ignores_case
        is_capital &= ~(opens & (words.word_case == CAPITAL) & (is_filler | is_frame))
        rarity = np.clip(6 - self.index.zipf_of(words.hash), 0, 3.5) * is_content
        is_name = is_capital & ~opens | (rarity > 2.8)
        rarest = np.maximum.reduceat(np.append(rarity, 0), np.stack([first, stop], axis=1).ravel())[::2]
        bounds = words.bounds[words.text[first]], words.bounds[words.text[first] + 1]
        capitals, content = count_in(is_capital, first, stop), count_in(is_content, first, stop)
        is_cased = count_in(is_capital & ~opens, *bounds) > 0
        is_quote = words.is_mark("\"'“”‘’«»[]")
        is_joined = np.append(False, (words.start[1:] == words.end[:-1]) & ~opens[1:])[: len(words)]
        is_covered = np.bincount(ranges(first, stop - first), minlength=len(words)) > 0
        summed = np.append(0, np.cumsum(np.rint(100 * rarity)))
        return {
            "cased": is_cased | (capitals > 0),
            "bias": np.ones(len(first)),
            "words": np.log(np.maximum(count_in(is_content | is_capital, first, stop), 1)),
            "other_words": np.log1p(count_in(~(is_content | is_capital | is_article | is_symbol), first, stop)),
            "several": count_in(~is_article, first, stop) > 1,
            "rarest": rarest,
            "rarity": np.log1p((summed[stop] - summed[first]) / 100),
            "wording": (content == 0) & (capitals == 0),
            "filler": (count_in(~is_filler, first, stop) == 0) & (capitals == 0),
            "relation": (count_in(~is_filler & ~is_relation, first, stop) == 0) & is_relation[last],
            "tiny": count_in(words.width, first, stop) < 3,
            "number": count_in(words.is_number, first, stop) == stop - first,
            "marked": (capitals > 0) | words.before(is_quote)[first] & words.after(is_quote)[last],
            "small_first": (capitals > 0) & (words.word_case[first] == LOWER),
            "small_last": (capitals > 0) & (words.word_case[last] == LOWER),
            "nested": is_nested(spans, spans[(content > 0) | (capitals > 0)]),
            "capital_beside": words.before(is_capital & ~opens)[first] | words.after(is_capital)[last],
            "name_beside": words.before(is_name)[first] | words.after(is_name)[last],
            "unknown_names": np.log1p(count_in(is_name & ~is_covered, *bounds)),
            "in_word": words.after_hyphen[first] | words.after_hyphen[stop] | (is_joined & is_filler)[first],
            "asked_for": words.before(asks & words.is_function)[first] & words.after(is_filler)[last] & (capitals == 0),
            "last": count_in(~is_symbol, stop, bounds[1]) == 0,
        }

    def link(self, texts: Sequence[str]) -> list[list[QuestionMention]]:
        words, spans, features = self.candidates(texts)
        logit = np.sum([weight * features[name] for name, weight in QUESTION.items()], axis=0)
        # An article is the question's as likely as a name's, so "the Comedy" does not hide "Comedy".
        place = starts_of(~words.is_function | words.is_proper)
        bare = Spans(place[spans.first], np.maximum(place[spans.stop], place[spans.first] + 1), spans.row)
        is_inside = is_nested(bare, bare)
        order = np.lexsort((spans.row, -logit, spans.stop, spans.first))
        spans, logit = spans[order], logit[order]
        starts = run_starts(spans.first, spans.stop)
        totals = np.logaddexp.reduceat(logit, starts)
        scores = 1 / (1 + np.exp(-totals))
        # A category or a number can be a condition, however ordinary it looks.
        is_category = (features["degree"] > np.log(CATEGORY * self.graph.num_entities)) & ~features["class"]
        is_part = features["in_word"] & features["name_beside"] | features["nested"] & is_inside
        is_ordinary = features["wording"] | features["asked_for"] | is_part
        is_condition = np.logical_or.reduceat((is_category | features["number"] & ~features["tiny"])[order], starts)
        is_condition |= scores >= np.where(features["marked"][order[starts]], LIKELY, SURE)
        is_condition &= ~is_ordinary[order[starts]]
        rows, ends = spans.row.tolist(), [*starts[1:].tolist(), len(spans)]

        def mention(at: int, least: float = 0) -> QuestionMention:
            row, score = starts[at], round(max(float(scores[at]), least), 4)
            start, end = int(words.start[spans.first[row]]), int(words.end[spans.stop[row] - 1])
            return QuestionMention(start, end, score, tuple(dict.fromkeys(rows[row : ends[at]])))

        linked: list[list[QuestionMention]] = [[] for _ in texts]
        topics: dict[int, float] = {}
        order = np.argsort(-totals, kind="stable")
        for at in order[((scores >= LOWEST) | is_condition)[order]].tolist():
            text = int(words.text[spans.first[starts[at]]])
            kept, found = linked[text], mention(at)
            if not kept:
                kept.append(found)
                topics[text] = totals[at]
                continue
            if totals[at] > topics[text] - NEAR and len(kept[0].alternatives) < MOST:
                kept[0] = replace(kept[0], alternatives=(*kept[0].alternatives, found))
            is_free = all(found.end <= other.start or other.end <= found.start for other in kept)
            if is_free and is_condition[at] and len(kept) < MOST:
                kept.append(mention(at, min(LIKELY, kept[-1].score)))
        return linked


def ids_are_names(graph: Graph, rows: np.ndarray) -> np.ndarray:
    """In a graph whose entities mostly have labels, an id such as "7" or "B" is only a key."""
    offsets = graph.labels.offsets
    return (offsets[rows] == offsets[rows + 1]) & (2 * graph.num_labels < graph.num_entities)


def find_ids(graph: Graph, texts: Sequence[str], words: Words) -> Spans:
    """The spans with a digit, or with no two letters together, that spell an id. Their `row` is the entity's.

    The index leaves out such ids as "300", "K-9" and "Q7186", because running text holds them by chance.
    """
    each = np.arange(len(words))
    letters = words.tally(each, each + 1)[2]
    is_alphanumeric = (words.kind == LETTER) & (words.width > letters)
    if not (is_alphanumeric | (letters < 2)).any():
        return Spans(each[:0], each[:0], each[:0])
    first = np.repeat(each, ID_WORDS)
    stop = first + 1 + np.arange(len(first)) % ID_WORDS
    first, stop = (ends[stop <= words.bounds[words.text[first] + 1]] for ends in (first, stop))
    has_digit = count_in(is_alphanumeric, first, stop) > 0
    first, stop = (ends[has_digit | (count_in(letters > 1, first, stop) == 0)] for ends in (first, stop))
    places = zip(words.text[first].tolist(), words.start[first].tolist(), words.end[stop - 1].tolist(), strict=True)
    typed = [texts[text][start:end] for text, start, end in places]
    cased = [form for text in typed for form in (text, text.upper(), text.lower(), text.title())]
    rows = graph.find([form for text in cased for form in (text, text.replace(" ", "_"))]).reshape(-1, 8)
    span, form = np.nonzero(rows >= 0)
    spans = Spans(first[span], stop[span], rows[span, form])
    is_code = (words.tally(spans.first, spans.stop)[2] > 0) & (count_in(words.width, spans.first, spans.stop) > 1)
    once = np.unique(span << 32 | spans.row, return_index=True)[1]
    return spans[once[(is_code | ids_are_names(graph, spans.row))[once]]]
