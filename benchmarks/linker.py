"""The linker's accuracy in running text and on marked spans, and the fit of its weights.

`field` was run on BC5CDR's CDR_TrainingSet and CDR_DevelopmentSet. Its graph joins CTD's disease vocabulary
(isglobal-brge/CTDquerier at fcc1cfb), with its synonyms, parents and categories, to MeSH's chemical tree
(dhimmel/mesh), without synonyms. Ids are written as in BC5CDR.
"""

import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tyro

from benchmarks.quality.exact_links import dictionary_links, exact_scores
from benchmarks.quality.linker_fit import cross_validated, fit_weights, marked_names
from benchmarks.quality.wiki_fair import read_articles, shares, tally, with_model_labels
from benchmarks.tables import report
from dkplm.cli.flags import joined
from dkplm.data.files import read_json
from dkplm.graph.store import Graph
from dkplm.linker import Linker
from dkplm.linker.learn import learn
from dkplm.tasks.features.links import RowLinker, best_links
from dkplm.tasks.registry import make_task
from dkplm.text.corpus import Corpus, read_corpus
from dkplm.text.document import Document, Mention


def score(graph: Path, benchmark: Path, /) -> None:
    """Links a Wiki-Fair file from its text alone, and prints precision and recall."""
    linker, articles = Linker(Graph(graph)), list(read_articles(benchmark))
    print(json.dumps(tally(linker.graph, articles, linker.link([article.text for article in articles])), indent=2))


def wiki_fair(graph: Path, benchmark: Path, fewrel: Path, /, save: bool = False) -> None:
    """Compares the linker with the dictionary on Wiki-Fair's development file. `fewrel` is its training file."""
    opened, plain, names = Graph(graph), list(read_articles(benchmark)), marked_names(fewrel)
    texts = [article.text for article in plain]
    every = dictionary_links(opened, texts)
    capitalised = [[m for m in links if text[m.start].isupper()] for text, links in zip(texts, every, strict=True)]
    methods = {
        "Dictionary": every,
        "Dictionary, capitalised names only": capitalised,
        "Linker, 4-fold cross-validation": cross_validated(opened, with_model_labels(plain), names),
        "The same, without the model-labelled names": cross_validated(opened, plain, names),
        "Linker, as shipped: fitted on these articles": Linker(opened).link(texts),
    }
    rows = [{"Method": name, **shares(opened, plain, linked)} for name, linked in methods.items()]
    report("linker-wiki-fair", rows, save=save)


def field(graph: Path, train: Path, scored: Path, /, save: bool = False) -> None:
    """Scores exact spans and ids on a linked corpus, before and after learning from another in a copy of the graph."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Graph(shutil.copytree(graph, Path(folder, "graph"), ignore=shutil.ignore_patterns("anchors", "vectors")))
        documents = list(read_corpus([scored], copy))
        texts = [document.text for document in documents]

        def row(method: str, link: Callable[[Sequence[str]], list[list[Mention]]]) -> dict[str, object]:
            start = time.process_time()
            linked = link(texts)
            speed = sum(len(text.encode()) for text in texts) / 1e6 / (time.process_time() - start)
            return {"Method": method, **exact_scores(documents, linked), "MB/s": speed}

        rows = [row("Dictionary", partial(dictionary_links, copy)), row("Linker", Linker(copy).link)]
        learn(Corpus([train], copy))
        rows.append(row("Linker, after `--learn` on the training file", Linker(copy).link))
    report("linker-bc5cdr", rows, {"MB/s": "{:.1f}"}, save=save)


def marked(graph: Path, rows: Path, /, save: bool = False) -> None:
    """Hides the ids of a relation file's heads and tails, and counts how often the linker puts them on the markers."""
    gold = list(make_task({"task": "relation"}).read(rows))
    bare = [replace(row, texts=(Document(row.texts[0].text, None),)) for row in gold]
    counts: Counter[str] = Counter()
    for row, [links] in zip(gold, RowLinker(Graph(graph), 0, marks_spans=True).link(bare, Counter()), strict=True):
        given = best_links(row.texts[0].mentions or [], row.spans)
        for link, right in zip(best_links(links, row.spans), given, strict=True):
            counts["no link" if not link else "right" if right and link.entity == right.entity else "another"] += 1
    found = {"Their own entity": counts["right"], "Another": counts["another"], "None": counts["no link"]}
    report("linker-marked", [{"Marked spans": counts.total(), **found}], save=save)


def unmarked(graph: Path, rows: Path, /) -> None:
    """Links FewRel's sentences as plain text. Recall is of the heads and tails whose text is a name of their entity."""
    opened, sentences = Graph(graph), read_json(rows)
    names = {(name.casefold(), opened.entity_id(row)) for name, row, _ in opened.names()}
    counts: Counter[str] = Counter()
    for row, links in zip(sentences, Linker(opened).link([row["text"] for row in sentences]), strict=True):
        for entity, start, end, _ in row["ents"]:
            is_named = (row["text"][start:end].casefold(), entity) in names
            is_right = any((link.start, link.end, link.entity) == (start, end, entity) for link in links)
            counts.update(named=int(is_named), right=int(is_right), found=int(is_named and is_right))
            counts["links"] += sum(link.overlaps(start, end) for link in links)
    shares = {"Recall": counts["found"] / counts["named"], "Precision on spans": counts["right"] / counts["links"]}
    print(json.dumps({"Named spans": counts["named"], **shares}, indent=2))


def fit(graph: Path, benchmark: Path, fewrel: Path, /, folds: int = 4) -> None:
    """Prints the weights for broad graphs, and the accuracy on articles held out of the fit."""
    opened, articles, names = Graph(graph), with_model_labels(read_articles(benchmark)), marked_names(fewrel)
    print("BROAD =", json.dumps(fit_weights(Linker(opened), articles + names), indent=4))
    print(json.dumps(tally(opened, articles, cross_validated(opened, articles, names, folds)), indent=2))


if __name__ == "__main__":
    commands: dict[str, Any] = {"score": score, "wiki-fair": wiki_fair, "field": field, "fit": fit}
    commands |= {"marked": marked, "unmarked": unmarked}
    tyro.extras.subcommand_cli_from_dict(commands, args=joined(sys.argv[1:], *commands.values()))
