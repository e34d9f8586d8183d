"""Public question sets as rows of `question` and `answers`, with no mark on the entity unless a set says so."""

import html
import random
import re
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np

from dkplm.data.files import read_json, read_lines
from dkplm.graph.store import Graph

Rows = list[dict[str, Any]]

FEWEST_RELATIONS = 5


def _cells(path: Path) -> list[list[str]]:
    return [line.split("\t") for _, line in read_lines(path) if line]


def sample(rows: Rows, most: int | None) -> Rows:
    return random.Random(0).sample(rows, min(len(rows), most or len(rows)))


def metaqa(data: Path, hops: int, split: str, wording: str = "vanilla") -> Rows:
    """`topic` and `hops` are for the peer and for changing facts. The model is not given them."""
    return [
        {
            "question": re.sub(r"[\[\]]", "", html.unescape(question)),
            "answers": answers.split("|"),
            "topic": found[1] if (found := re.search(r"\[(.*)\]", question)) else "",
            "hops": hops,
        }
        for question, answers in _cells(data / f"questions/metaqa/{hops}-hop/{wording}/qa_{split}.txt.gz")
    ]


def path_question(data: Path) -> dict[str, Rows]:
    """Its two- and three-hop sets together. Half of the topics go to train, and a quarter each to dev and test."""
    splits: dict[str, Rows] = {"train": [], "dev": [], "test": []}
    for hops in (2, 3):
        for question, answers, path in _cells(data / f"questions/pathquestion/PQ-{hops}H.txt.gz"):
            topic, listed = path.split("#")[0], answers[answers.index("(") + 1 : -1].strip("/").split("/")
            split = ("dev", "test", "train", "train")[int(4 * random.Random(topic).random())]
            splits[split].append({"question": question, "answers": listed, "topic": topic, "hops": hops})
    return splits


def _place_of(name: str, question: str) -> tuple[int, int]:
    """The whole words that hold the longest part of the name."""
    block = SequenceMatcher(None, question.lower(), name.lower(), autojunk=False).find_longest_match()
    words = [
        word.span()
        for word in re.finditer(r"\w+", question)
        if block.a < word.end() and word.start() < block.a + block.size
    ]
    return (words[0][0], words[-1][1]) if words and block.size >= min(4, len(name)) else (0, 0)


def simple_questions(data: Path, split: str, graph: Graph, fewest: int = FEWEST_RELATIONS) -> Rows:
    """Rows whose subject has so many signed relations, and is given. Every answer of the asked relation is right.

    The set marks no spans, so a row is left out if its question holds no part of the subject's name.
    """
    folder = data / "questions/simplequestions-wikidata"
    names, rows = {row[0]: row[1] for row in _cells(folder / "entity_labels.tsv.gz")}, []
    for subject, asked, listed, question in _cells(folder / f"annotated_wd_data_{split}.txt.gz"):
        [row], [relation] = graph.find([subject]), graph.relation_ids.find([f"P{asked[1:]}"])
        edges = slice(graph.offsets[row] + 1, graph.offsets[row + 1])
        start, end = _place_of(names.get(subject) or graph.entity_label(row), question)
        if row >= 0 and len(np.unique(graph.relations[edges])) >= fewest and start < end:
            right = graph.neighbours[edges][graph.relations[edges] == 1 + 2 * relation + (asked[0] == "P")]
            mention = {"start": start, "end": end, "entity": subject}
            answers = [graph.entity_id(one) for one in right] if split != "train" else [listed]
            rows.append(
                {
                    "question": question,
                    "answers": answers or [listed],
                    "mentions": [mention],
                    "topic": subject,
                    "hops": 1,
                }
            )
    return rows


def geoquery(data: Path, split: str, kind: str) -> Rows:
    cells = _cells(data / "questions/geoquery/questions.tsv")
    return [
        {"question": row[2], "answers": row[3].split("|") if row[3] else []}
        for row in cells
        if row[:2] == [split, kind]
    ]


def off_topic(data: Path, split: str) -> Rows:
    """Questions that a graph of films cannot answer: search queries on other relations, and SQuAD's."""
    searches = read_json(data / f"questions/wikiwebquestions/{'dev' if split == 'test' else 'train'}.json.gz")
    asked = [
        row["utterance"]
        for row in searches
        if not re.search(r"movie|film|play|act|star|direct|wr[io]te", row["utterance"])
    ]
    articles = read_json(data / "task-layouts/squad-dev-v2.0-half.json.gz")["data"][split == "test" :: 2]
    read = [one["question"] for article in articles for paragraph in article["paragraphs"] for one in paragraph["qas"]]
    return [row for some in (asked, read) for row in sample([{"question": text, "answers": []} for text in some], 350)]
