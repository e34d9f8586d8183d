"""Fits the broad profile's weights on Wiki-Fair's development articles, and on some of FewRel's sentences."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from benchmarks.quality.wiki_fair import Article
from dkplm.data.files import read_json
from dkplm.graph.store import Graph
from dkplm.linker import Linker
from dkplm.linker.prose import Passages
from dkplm.linker.scoring.weights import BROAD, NARROW
from dkplm.text.document import Mention

PENALTY = 0.5
"""The L2 penalty that pulls each weight towards `EXPECTED`, which decides where the articles hold little evidence."""
EXPECTED = NARROW | {"language_of_noun": -3.0, "lone_language": 2.0, "name_before": NARROW["proper_before"]}
"""The narrow profile's weights. Few articles show that "a German painter" is never about the language,
and "in German" nearly always."""
ROUNDS = 3
"""Coherence features depend on the weights, so they are computed again after each fit."""
SENTENCES = 500
"""FewRel's rows to fit on. It marks only real mentions, so more of them would cost precision."""


def marked_names(path: Path) -> list[Article]:
    """An article for each capitalised head and tail, which shows what a lone sentence gives to go by."""
    rows = read_json(path)
    random.Random(0).shuffle(rows)
    return [
        Article(text=row["text"], labelled=(start, end), required={(start, end, entity)}, optional=set(), outermost={})
        for row in rows[:SENTENCES]
        for entity, start, end, _ in row["ents"]
        # FewRel also marks the start of a longer name, and the "French" of "a French film" as the language.
        if row["text"][start].isupper() and not row["text"][end : end + 2].isupper()
        if row["label"] not in ("P364", "P407")
    ]


def _views(article: Article) -> Iterator[tuple[int, str, float]]:
    """An offset, a text and its weight. Users also bring single sentences, and text without capitals."""
    yield 0, article.text, 0.5
    yield 0, "".join(letter.lower()[0] for letter in article.text), 0.2
    cuts = [0, *(found.end() for found in re.finditer(r"[a-z]{3}\. |\n+", article.text)), len(article.text)]
    yield from ((start, article.text[start:end], 0.5) for start, end in pairwise(cuts))


def _examples(linker: Linker, articles: Sequence[Article]) -> tuple[list[str], list[np.ndarray]]:
    """The features' names; and each candidate's features, span, weight, and whether it is right."""
    views = [(article, *view) for article in articles for view in _views(article)]
    words = Passages([text for _, _, text, _ in views])
    spans = linker.scorer.find_names(words)
    found = linker.scorer.in_context(words, spans, prune=False)
    features = {name: values[rows] for group, rows in found.features for name, values in group.items() if name in BROAD}
    # An article that repeats a name ten times is not ten examples of it.
    repeats = Counter((id(views[text][0]), row) for text, row in zip(words.text[spans.first], spans.row, strict=True))
    spans, is_right, weight = spans[found.span], [], []
    for first, stop, row, entity in zip(spans.first, spans.stop, spans.row, found.entity, strict=True):
        article, offset, _, share = views[words.text[first]]
        link = (offset + int(words.start[first]), offset + int(words.end[stop - 1]), linker.graph.entity_id(entity))
        is_right.append(link in article.required or link in article.optional or article.extra.get(link[:2]) == link[2])
        is_labelled = article.covers(*link[:2]) or link[:2] in article.extra
        weight.append(share * is_labelled * (3 / repeats[id(article), row]) ** 0.5)
    table = np.stack(list(features.values()), axis=1).astype(float)
    kept = np.array(weight) > 0
    span = np.unique(found.span[kept], return_inverse=True)[1]
    return list(features), [table[kept], span, np.array(weight)[kept], np.array(is_right)[kept]]


def _loss(weights: np.ndarray, centre: np.ndarray, *examples: np.ndarray) -> tuple[float, np.ndarray]:
    table, span, weight, is_right = examples
    odds = np.exp(table @ weights)
    totals = 1 + np.bincount(span, odds)[span]
    # A span may have two right entities. With none, "no entity" is right, and its odds are 1.
    right = np.where(np.bincount(span, is_right) > 0, np.bincount(span, odds * is_right), 1)[span]
    loss = weight @ (np.log(totals / right) / np.bincount(span)[span])
    gradient = (weight * odds * (1 / totals - is_right / right)) @ table
    return loss + PENALTY * np.sum((weights - centre) ** 2), gradient + 2 * PENALTY * (weights - centre)


def fit_weights(linker: Linker, articles: Sequence[Article]) -> dict[str, float]:
    """Leaves the linker with the fitted weights."""
    weights: dict[str, float] = {name: EXPECTED.get(name, 0.0) for name in BROAD}
    linker.scorer = replace(linker.scorer, weights=weights)
    for _ in range(ROUNDS):
        names, examples = _examples(linker, articles)
        centre = np.array([EXPECTED.get(name, 0.0) for name in names])
        best = minimize(_loss, centre, args=(centre, *examples), jac=True, method="L-BFGS-B", tol=1e-12).x
        weights = {name: round(float(value), 2) for name, value in zip(names, best, strict=True)}
        linker.scorer = replace(linker.scorer, weights=weights)
    return weights


def cross_validated(
    graph: Graph, articles: Sequence[Article], others: Sequence[Article], folds: int = 4
) -> list[list[Mention]]:
    """Each article's links, under weights that were fitted without it, and always with the `others`."""
    linker = Linker(graph)
    linked: list[list[Mention]] = [[] for _ in articles]
    for fold in range(folds):
        fit_weights(linker, [*(article for at, article in enumerate(articles) if at % folds != fold), *others])
        linked[fold::folds] = linker.link([article.text for article in articles[fold::folds]])
    return linked
