"""How often the linker finds a question's topic, and the fit of its weights for questions.

DATA holds questions/ and wikidata/. Graphs are built in WORK, and kept there. MetaQA's brackets are removed. Its
unknown names are SimpleQuestions' subjects, whose questions are also the off-topic ones, asked of GeoQuery's graph.
"""

import gzip
import json
import random
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import tyro
from scipy.optimize import minimize

from benchmarks.tables import report
from dkplm.cli.flags import joined
from dkplm.data.files import read_json
from dkplm.graph.store import Graph
from dkplm.graph.writer.build import build_graph
from dkplm.linker import Linker

Split = Literal["dev", "test"]
FIT_ROWS, PENALTY = 4000, 1e-4
AT_LEAST = dict.fromkeys(["words", "other_words", "several", "rarest", "rarity", "last", "subject"], 0.0)
AT_LEAST |= {"degree": 0.0, "familiar_degree": 0.0, "marked": 1.5}
"""Other weights are at most 0. Capitals and quotes mark a name, which sets typed mostly in lower case do not show."""


class QuestionSet(NamedTuple):
    name: str
    graph: Graph
    questions: list[tuple[str, str]]
    """Each text and its topic's id, which is empty for a question that has none in the graph."""


def _rows(path: Path) -> list[list[str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [line.rstrip("\n").split("\t") for line in lines]


def question_sets(data: Path, work: Path, split: Split) -> Iterator[QuestionSet]:
    def graph(name: str, triples: Path, **names: Any) -> Graph:
        return Graph(work / name) if (work / name).exists() else build_graph([triples], work / name, **names)

    folder, wikidata = data / "questions", data / "wikidata"
    films = graph("metaqa", folder / "metaqa/kb.txt.gz")
    marked = [row[0] for hops in "123" for row in _rows(folder / f"metaqa/{hops}-hop/vanilla/qa_{split}.txt.gz")]
    metaqa = [(re.sub(r"[][]", "", text), text[text.index("[") + 1 : text.rindex("]")]) for text in marked]
    yield QuestionSet("MetaQA", films, metaqa)
    yield QuestionSet("MetaQA, lower case", films, [(text.lower(), topic) for text, topic in metaqa])

    mixed = folder / "pathquestion/mix-hop"
    lines = zip(_rows(mixed / f"qa_{split}.txt"), _rows(mixed / f"qa_{split}_qtype.txt"), strict=True)
    paths = [(row[0], path[0].split("#")[0].replace("_", " ")) for row, path in lines]
    yield QuestionSet("PathQuestion", graph("mix", mixed / "kb.txt"), paths)

    sentences = [row for query in read_json(folder / "geoquery/geography.json.gz") for row in query["sentences"]]
    places = [
        (row["text"].replace(variable, name), name)
        for row in sentences
        if len(row["variables"]) == 1 and (row["question-split"] == "test") == (split == "test")
        for variable, name in row["variables"].items()
    ]
    states = graph("geo", folder / "geoquery/triples.tsv")
    yield QuestionSet("GeoQuery", states, places)

    simple = folder / "simplequestions-wikidata"
    labels = [*sorted(wikidata.glob("entity_labels*")), simple / "entity_labels.tsv.gz"]
    broad = graph("sq", wikidata / "triples.tsv.gz", labels=labels, relation_labels=[wikidata / "relation_labels.tsv"])
    rows = _rows(simple / f"annotated_wd_data_{'valid' if split == 'dev' else split}.txt.gz")
    yield QuestionSet("SimpleQuestions", broad, [(text, topic) for topic, _, _, text in rows])

    others = [broad.entity_label(row) for row in broad.find([row[0] for row in rows]).tolist()]
    known = {name.lower().removeprefix("the ") for name in films.entity_ids}
    unknown = [name for name in others if name.lower().removeprefix("the ") not in known]
    swapped = zip(random.Random(0).sample(metaqa, len(unknown)), unknown, strict=True)
    lacking = [(text.replace(topic, name), "") for (text, topic), name in swapped]
    yield QuestionSet("MetaQA, unknown names", films, lacking)
    yield QuestionSet("Off topic", states, [(row[3], "") for row in rows])
    if split == "dev":
        crowd = [(row["question"], row["questionEntity"]) for row in read_json(folder / "mintaka/mintaka_dev.json.gz")]
        single = [(text, str(named[0]["name"])) for text, named in crowd if len(named) == 1]
        yield QuestionSet("Mintaka", broad, [row for row in single if broad.find([row[1]])[0] >= 0])


def score(data: Path, work: Path, /, split: Split = "test", save: bool = False) -> None:
    """Counts the questions whose topic is among `link`'s links, and among the first span's entities."""
    table = []
    for name, graph, questions in question_sets(data, work, split):
        linker, (texts, ids) = Linker(graph), zip(*questions, strict=True)
        start = time.process_time()
        linked = linker.link_questions(texts)
        seconds = time.process_time() - start
        pairs = list(zip(graph.find(ids).tolist(), linked, strict=True))
        shares: dict[str, list[bool]] = {}
        if any(ids):
            links = zip(ids, linker.link(texts), strict=True)
            shares["`link`"] = [topic in {link.entity for link in found} for topic, found in links]
            shares["Topic"] = [bool(found) and row in found[0].rows for row, found in pairs]
        shares["Score ≥ 0.5"] = [bool(found) and found[0].score >= 0.5 for found in linked]
        figures = {column: 100 * float(np.mean(flags)) for column, flags in shares.items()}
        table.append({"Questions, %": name, **figures, "ms": 1000 * seconds / len(texts)})
    report("linker-questions", table, dict.fromkeys(list(table[0])[1:], "{:.1f}") | {"ms": "{:.2f}"}, save=save)


def fit(data: Path, work: Path, /) -> None:
    """Prints the weights under which the development files' topics, or having none, are likeliest."""
    parts, counted = [], 0
    for _, graph, questions in question_sets(data, work, "dev"):
        texts, ids = zip(*random.Random(0).sample(questions, min(len(questions), FIT_ROWS)), strict=True)
        words, spans, features = Linker(graph).question_scorer.candidates(texts)
        question = words.text[spans.first]
        parts.append(
            (np.stack(list(features.values()), axis=1), counted + question, spans.row == graph.find(ids)[question])
        )
        counted += len(texts)
    values, question, is_right = map(np.concatenate, zip(*parts, strict=True))
    has_none = np.bincount(question, is_right, counted) == 0

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(values @ weights)
        every, right = (
            1 + np.bincount(question, odds, counted),
            has_none + np.bincount(question, odds * is_right, counted),
        )
        slope = values.T @ (odds / every[question] - odds * is_right / right[question]) / counted
        return np.log(every / right).mean() + PENALTY * weights @ weights, slope + 2 * PENALTY * weights

    bounds = [(AT_LEAST[name], None) if name in AT_LEAST else (None, 0) for name in features]
    weights = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    print("QUESTION =", json.dumps(dict(zip(features, weights.round(2).tolist(), strict=True)), indent=4))


if __name__ == "__main__":
    commands: dict[str, Any] = {"score": score, "fit": fit}
    tyro.extras.subcommand_cli_from_dict(commands, args=joined(sys.argv[1:], *commands.values()))
