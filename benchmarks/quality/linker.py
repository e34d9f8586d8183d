"""The linker's accuracy in running text and on marked spans, and the fit of its weights. See docs/linker.md."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import tyro
from scipy.optimize import minimize

from benchmarks.quality.wiki_fair import Article, read_articles, tally, with_model_labels
from dkplm.graph.store import Graph
from dkplm.tasks.features.links import RowLinker, best_links
from dkplm.tasks.registry import make_task
from dkplm.text.document import Document, Mention
from dkplm.text.linker import Linker
from dkplm.text.linker.matching.prose import Passages
from dkplm.text.linker.scoring.weights import BROAD, NARROW

PENALTY = 0.5
"""Pulls each weight towards the rule-set one, which decides where the articles hold little evidence."""
EXPECTED = NARROW | {"language_of_noun": -3.0}
"""The rule-set weights. Few articles show that "a German painter" is not about the language, though it never is."""
ROUNDS = 3
"""Votes depend on the weights, so the features are taken again after each fit."""


def score(graph: Path, benchmark: Path, /) -> None:
    """Links a Wiki-Fair file from its text alone, and prints precision and recall."""
    linker, articles = Linker(Graph(graph)), list(read_articles(benchmark))
    print(json.dumps(tally(linker.graph, articles, linker.link([article.text for article in articles])), indent=2))


def marked(graph: Path, rows: Path, /) -> None:
    """Hides the ids of a relation file's heads and tails, and counts how often the linker puts them on the markers."""
    gold = list(make_task({"task": "relation"}).read(rows))
    bare = [replace(row, texts=(Document(row.texts[0].text, None),)) for row in gold]
    counts: Counter[str] = Counter()
    for row, [links] in zip(gold, RowLinker(Graph(graph), 0, marks_spans=True).link(bare, Counter()), strict=True):
        given = best_links(row.texts[0].mentions or [], row.spans)
        for link, right in zip(best_links(links, row.spans), given, strict=True):
            counts["no link" if not link else "right" if right and link.entity == right.entity else "another"] += 1
    print(json.dumps(counts, indent=2))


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


def fit(graph: Path, benchmark: Path, /, folds: int = 4) -> None:
    """Prints the weights for broad graphs, and the accuracy on articles held out of the fit."""
    linker, articles = Linker(Graph(graph)), with_model_labels(read_articles(benchmark))
    print("BROAD =", json.dumps(fit_weights(linker, articles), indent=4))
    linked: list[list[Mention]] = [[] for _ in articles]
    for fold in range(folds):
        fit_weights(linker, [article for at, article in enumerate(articles) if at % folds != fold])
        linked[fold::folds] = linker.link([article.text for article in articles[fold::folds]])
    print(json.dumps(tally(linker.graph, articles, linked), indent=2))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"score": score, "marked": marked, "fit": fit})
