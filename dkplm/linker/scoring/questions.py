"""The names in a question: its topic, and any further conditions.

A question nearly always names something, however ordinary the name looks, so its spans compete to be the topic.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dkplm.core.ragged import ranges, run_starts
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.linker.index.names import ALIAS, ANCHOR, CATEGORY, LABEL, NATIONALITY, PLURAL, SHORTENED, TYPED, VARIANT
from dkplm.linker.index.table import Index
from dkplm.linker.matching import lexicon
from dkplm.linker.matching.ids import find_ids
from dkplm.linker.matching.phrases import Spans, find_phrases, is_among, is_nested
from dkplm.linker.matching.prose import Passages
from dkplm.linker.matching.words import CAPITAL, LOWER, SYMBOL, TITLE, UPPER, count_in
from dkplm.linker.scoring.features import Features
from dkplm.linker.scoring.weights import QUESTION

LOWEST, LIKELY, SURE = 0.02, 0.5, 0.9
"""The lowest scores of a topic, of a further condition, and of one that has no capital to mark it."""
NEAR = 3
"""A span within these log-odds of the topic is an alternative to it."""
MOST = 16
"""Spans kept for one question, and alternatives to its topic."""
_ENDING = re.compile(r"(?<=...)(ie?s|y|e?s|e|ed|en|ing|[eo]rs?|ions?)$")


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
        self._question_words = _stems(" ".join(lexicon.read_list("question_words")))

    def candidates(self, texts: Sequence[str]) -> tuple[Passages, Spans, Features]:
        """One row for each pair of a span and an entity, which is the span's `row`."""
        graph, index, words = self.graph, self.index, Passages(list(texts))
        named, ids = find_phrases(words, index.keys, index.prefixes), find_ids(graph, texts, words)
        sizes = index.offsets[named.row + 1] - index.offsets[named.row]
        sense, named = ranges(index.offsets[named.row], sizes), named[np.repeat(np.arange(len(named)), sizes)]
        first, stop = np.append(named.first, ids.first), np.append(named.stop, ids.stop)
        spans = Spans(first, stop, np.append(index.entity[sense], ids.row))
        case, accents = words.case(first, stop), words.accents(first, stop)
        source, cases = (
            np.append(index.source[sense], [LABEL] * len(ids)),
            np.append(index.cases[sense], case[len(named) :]),
        )
        degree = graph.offsets[spans.row + 1] - graph.offsets[spans.row]
        features = self._of_spans(texts, words, spans)
        is_cased, is_plain = features.pop("cased"), ~features["marked"]
        familiar = (2.5 - np.minimum(features["rarest"], 2.5)) * is_plain
        return (
            words,
            spans,
            features
            | {
                "other_case": is_cased & (case & cases == 0),
                "common_noun": cases == LOWER,
                "lowered_acronym": (cases == UPPER) & (case != UPPER),
                "other_accents": accents & np.append(index.accents[sense], accents[len(named) :]) == 0,
                "alias": (source == ALIAS) | (source == ANCHOR),
                "shortened": source == SHORTENED,
                "variant": is_among(source, [PLURAL, VARIANT, NATIONALITY, TYPED]),
                "degree": np.log(degree),
                "familiar_degree": np.log(degree) * familiar,
                # The more names a graph has, the more common words are among them by chance.
                "familiar_in_large": np.log10(len(index.keys) + 1) * familiar,
                "class": index.is_class[spans.row],
                "subject": signed.is_outgoing(graph.relations[graph.offsets[spans.row] + (degree > 1)]),
            },
        )

    def _of_spans(self, texts: Sequence[str], words: Passages, spans: Spans) -> Features:
        first, stop, last = spans.first, spans.stop, spans.stop - 1
        places = zip(words.text.tolist(), words.start.tolist(), words.end.tolist(), strict=True)
        stems = [_stem(texts[text][start:end]) for text, start, end in places]
        is_relation, is_frame, asks = (
            np.array([stem in listed for stem in stems], bool)
            for listed in (self._relation_words, self._question_words, ("what", "which", "man"))
        )
        is_symbol, opens = words.kind == SYMBOL, words.opens_line[:-1]
        is_article = words.is_in(lexicon.ARTICLE)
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
        is_quote = is_among(words.initial, [ord(mark) for mark in "\"'“”‘’«»[]"])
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
        order = np.lexsort((spans.row, -logit, spans.stop, spans.first))
        spans, logit = spans[order], logit[order]
        starts = run_starts(spans.first, spans.stop)
        totals = np.logaddexp.reduceat(logit, starts)
        scores = 1 / (1 + np.exp(-totals))
        # A category or a number can be a condition, however ordinary it looks.
        is_category = (features["degree"] > np.log(CATEGORY * self.graph.num_entities)) & ~features["class"]
        is_part = features["in_word"] & features["name_beside"] | features["nested"]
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
