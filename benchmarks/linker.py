"""The linker's accuracy on Wiki-Fair, its speed, and the fit of its weights. docs/linker.md has the commands."""

import json
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tyro
from scipy.optimize import minimize

from dkplm.core.files import read_lines
from dkplm.graph.arrays import starts_of
from dkplm.graph.build import build_graph
from dkplm.graph.store import Graph
from dkplm.text.corpus import read_corpus
from dkplm.text.document import Mention
from dkplm.text.linker import Linker
from dkplm.text.linker.cache import FOLDER
from dkplm.text.linker.features import Passages
from dkplm.text.linker.weights import BROAD, NARROW

Link = tuple[int, int, str]

PENALTY = 0.5
"""Pulls each weight towards the rule-set one, which decides where the articles hold little evidence."""
ROUNDS = 3
"""Votes depend on the weights, so the features are taken again after each fit."""


@dataclass(frozen=True, kw_only=True)
class Article:
    text: str
    labelled: tuple[int, int]
    required: set[Link]
    """Labels with an entity, nested ones too."""
    optional: set[Link]
    outermost: dict[Link, set[Link]]
    """Each required label that no other contains, and the labels that count for it."""

    def covers(self, start: int, end: int) -> bool:
        return self.labelled[0] <= start and end <= self.labelled[1]


def _stands_for(part: Link, whole: Link) -> bool:
    """Wiki-Fair accepts a second entity for the same words, and a shorter name of the same entity."""
    return part[:2] == whole[:2] or (whole[0] <= part[0] and part[1] <= whole[1] and part[2] == whole[2])


def read_articles(path: Path) -> Iterator[Article]:
    for _, line in read_lines(path):
        row = json.loads(line)
        start, end = row["evaluation_span"]
        labels = [
            ((label["span"][0], label["span"][1], label["entity_id"]), label)
            for label in row["labels"]
            if label["entity_id"].startswith("Q") and label["entity_id"] != "QUANTITY" and not label.get("coref")
            if start <= label["span"][0] and label["span"][1] <= end
        ]
        outermost = {
            link: {part for part, _ in labels if _stands_for(part, link)}
            for link, label in labels
            if label.get("parent") is None and not label.get("optional")
        }
        required = {link for link, label in labels if not label.get("optional")}
        optional = {link for link, _ in labels} - required
        yield Article(
            text=row["text"], labelled=(start, end), required=required, optional=optional, outermost=outermost
        )


def tally(graph: Graph, articles: Sequence[Article], linked: Sequence[Sequence[Mention]]) -> dict[str, str]:
    names = {(name.casefold(), graph.entity_id(row)) for name, row, _ in graph.names()}
    right: Counter[str] = Counter()
    asked: Counter[str] = Counter()

    def count(measure: str, is_right: bool) -> None:
        right[measure] += is_right
        asked[measure] += 1

    for article, mentions in zip(articles, linked, strict=True):
        links = {(m.start, m.end, m.entity) for m in mentions if article.covers(m.start, m.end)}
        named = {link for link in article.required if (article.text[link[0] : link[1]].casefold(), link[2]) in names}
        for link in links - article.optional:
            count("precision", link in article.required)
        for link, alternatives in article.outermost.items():
            count("recall of all mentions", bool(links & alternatives))
            if link in named:
                count("recall of named mentions", bool(links & alternatives))
        found = {link[:2] for link in links & article.required}
        for span in {link[:2] for link in named}:
            count("recall of named spans, nested ones too", span in found)
    return {name: f"{right[name] / asked[name]:.3f} ({right[name]} of {asked[name]})" for name in sorted(asked)}


def score(graph: Path, benchmark: Path, /) -> None:
    """Links a Wiki-Fair file from its text alone, and prints precision and recall."""
    linker, articles = Linker(Graph(graph)), list(read_articles(benchmark))
    print(json.dumps(tally(linker.graph, articles, linker.link([article.text for article in articles])), indent=2))


def _views(article: Article) -> Iterator[tuple[int, str, float]]:
    """An offset, a text and its weight. Users also bring single sentences, and text without capitals."""
    yield 0, article.text, 0.5
    yield 0, "".join(letter.lower()[0] for letter in article.text), 0.2
    cuts = [0, *(found.end() for found in re.finditer(r"[a-z]{3}\. |\n+", article.text)), len(article.text)]
    yield from ((start, article.text[start:end], 0.5) for start, end in pairwise(cuts) if article.covers(start, start))


def _examples(linker: Linker, articles: Sequence[Article]) -> tuple[list[str], list[np.ndarray]]:
    """The features' names; and each candidate's features, span, weight, and whether it is right."""
    views = [(article, *view) for article in articles for view in _views(article)]
    words = Passages([text for _, _, text, _ in views])
    spans = linker.scorer.find_names(words)
    found = linker.scorer.in_context(words, spans, prune=False)
    features = {name: values[rows] for group, rows in found.evidence for name, values in group.items()}
    # An article that repeats a name ten times is not ten examples of it.
    repeats = Counter((id(views[text][0]), row) for text, row in zip(words.text[spans.first], spans.row, strict=True))
    spans, is_right, weight = spans[found.span], [], []
    for first, stop, row, entity in zip(spans.first, spans.stop, spans.row, found.entity, strict=True):
        article, offset, _, share = views[words.text[first]]
        link = (offset + int(words.start[first]), offset + int(words.end[stop - 1]), linker.graph.entity_id(entity))
        is_right.append(link in article.required or link in article.optional)
        weight.append(share * article.covers(*link[:2]) * (3 / repeats[id(article), row]) ** 0.5)
    table = np.stack(list(features.values()), axis=1).astype(float)
    return list(features), [table, np.unique(found.span, return_inverse=True)[1], np.array(weight), np.array(is_right)]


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
    weights = dict.fromkeys(BROAD, 0.0) | NARROW
    linker.scorer = replace(linker.scorer, weights=weights)
    for _ in range(ROUNDS):
        names, examples = _examples(linker, articles)
        centre = np.array([NARROW.get(name, 0.0) for name in names])
        best = minimize(_loss, centre, args=(centre, *examples), jac=True, method="L-BFGS-B", tol=1e-12).x
        weights = {name: round(float(value), 2) for name, value in zip(names, best, strict=True)}
        linker.scorer = replace(linker.scorer, weights=weights)
    return weights


def fit(graph: Path, benchmark: Path, /, folds: int = 4) -> None:
    """Prints the weights for broad graphs, and the accuracy on articles held out of the fit."""
    linker, articles = Linker(Graph(graph)), list(read_articles(benchmark))
    print("BROAD =", json.dumps(fit_weights(linker, articles), indent=4))
    linked: list[list[Mention]] = [[] for _ in articles]
    for fold in range(folds):
        fit_weights(linker, [article for at, article in enumerate(articles) if at % folds != fold])
        linked[fold::folds] = linker.link([article.text for article in articles[fold::folds]])
    print(json.dumps(tally(linker.graph, articles, linked), indent=2))


def _generated_graph(entities: int, words: Sequence[str], folder: Path) -> Graph:
    """Each entity has a label of one to four of these words, by their frequency, and five facts with skewed tails."""
    random = np.random.default_rng(0)
    rare = [f"{word}{number}" for number, word in enumerate(random.choice(sorted(set(words)), entities // 10))]
    pool = pa.array([word.capitalize() for word in (*words, *rare)])
    sizes = random.choice([1, 2, 3, 4], entities, p=[0.1, 0.5, 0.25, 0.15])
    parts = pa.LargeListArray.from_arrays(starts_of(sizes), pool.take(random.integers(len(pool), size=sizes.sum())))
    ids = pa.array([f"E{row}" for row in range(entities)])
    labels = zip(ids.to_pylist(), pc.binary_join(parts, " ").to_pylist(), strict=True)
    (folder / "labels.tsv").write_text("".join(f"{row}\t{label}\n" for row, label in labels), encoding="utf-8")
    triples = {
        "head": ids.take(np.arange(5 * entities) % entities),
        "relation": pa.array([f"R{row}" for row in range(900)]).take(random.integers(900, size=5 * entities)),
        "tail": ids.take((entities * random.random(5 * entities) ** 4).astype(int)),
    }
    pq.write_table(pa.table(triples), folder / "triples.parquet")
    return build_graph([folder / "triples.parquet"], folder / "graph", labels=[folder / "labels.tsv"])


def _time(graph: Graph, texts: Sequence[str]) -> dict[str, float]:
    def seconds(work: Callable[[], object]) -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    shutil.rmtree(graph.path / FOLDER, ignore_errors=True)
    figures = {"first open, s": seconds(lambda: Linker(graph)), "later opens, s": seconds(lambda: Linker(graph))}
    linker, megabytes = Linker(graph), sum(len(text.encode()) for text in texts) / 1e6
    sentences = [sentence for text in texts for sentence in text.split(". ")]
    for name, batch in {"articles": texts, "sentences": sentences}.items():
        figures[f"{name}, MB/s"] = megabytes / median(seconds(partial(linker.link, batch)) for _ in range(3))
    figures["index, MB"] = sum(path.stat().st_size for path in (graph.path / FOLDER).rglob("*.npy")) / 1e6
    figures["peak memory, GB"] = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e6
    return figures


def speed(graph: Path, corpus: list[Path], /, generated_entities: int = 0) -> None:
    """Prints the CPU time to open the linker and to link a corpus, on this graph or on a generated one."""
    texts = [document.text for document in read_corpus(corpus, Graph(graph))]
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
        words = re.findall(r"\w{4,}", " ".join(texts))
        timed = _generated_graph(generated_entities, words, Path(folder)) if generated_entities else Graph(graph)
        for name, figure in fresh_process.submit(_time, timed, texts).result().items():
            print(f"{name}: {figure:.2f}")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"score": score, "fit": fit, "speed": speed})
