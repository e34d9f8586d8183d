"""The demo's inputs: a graph, a corpus and a task about cities, and a backbone that has learnt nothing.

The table of places and the sentences are model-written. The task asks for a city's continent, in sentences that do
not tell. Its dev and test cities are in neither the corpus nor the training rows, so only the graph can answer.
"""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from random import Random
from string import Formatter, ascii_lowercase, digits, punctuation
from typing import Any

import torch
from transformers import BertConfig, BertForPreTraining, BertTokenizer

from dkplm.graph.store import Graph
from dkplm.graph.walks import Walker
from dkplm.model.backbones.loading import quietly
from dkplm.questions.spelling import QuestionMaker

PLACES = Path(__file__).with_name("sample_data") / "places.tsv"

CORPUS = (
    "{city} is a city in {country}. Many people there speak {language}.",
    "The capital of {country} is {capital}. The country lies in {continent}.",
    "{language} is spoken in {city}. The city belongs to {country}.",
    "We crossed {continent} to reach {city}. It was our first visit to {country}.",
    "Visitors to {country} often start in {capital}. Some of them learn a little {language}.",
    "{continent} has many cities. One of them is {city}, in {country}.",
)
BLANKS = ("Valparaíso is a city in [MASK].", "[MASK] is spoken in Valparaíso.")
"""The corpus never mentions this city."""
ASKED = ("What is the capital of the country of Valparaíso?", "Which is the largest city in Chile?")
HOPS = 2
QUESTIONS = (
    "We landed in {city} on Monday.",
    "The parcel was sent from {city}.",
    "{city} had rain all week.",
    "Our next meeting is in {city}.",
)


def _id(name: str) -> str:
    return name.lower().replace(" ", "-")


def _fill(template: str, names: dict[str, str]) -> dict[str, Any]:
    """A document in the project's JSON form, with a mention for each name."""
    text, mentions = "", []
    for literal, field, _, _ in Formatter().parse(template):
        text += literal
        if field:
            mentions.append({"start": len(text), "end": len(text) + len(names[field]), "entity": _id(names[field])})
            text += names[field]
    return {"text": text, "mentions": mentions}


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_sample(folder: Path) -> None:
    """Writes triples.tsv, languages.tsv, labels.tsv, corpus.jsonl, and train, dev and test.jsonl."""
    triples: list[tuple[str, str, str]] = []
    languages: list[tuple[str, str, str]] = []
    files: dict[str, list[dict[str, Any]]] = {"corpus": [], "train": [], "dev": [], "test": []}
    for place in csv.DictReader(PLACES.read_text(encoding="utf-8").splitlines(), delimiter="\t"):
        country, cities = place["country"], [place["capital"], *place["other cities"].split(", ")]
        triples += [(country, relation, place[relation]) for relation in ("continent", "language", "capital")]
        triples += [(city, "country", country) for city in cities]
        languages += [(city, "language", place["language"]) for city in cities]
        for city, split in zip(cities, ("train", "train", "dev", "test"), strict=True):
            names = place | {"city": city}
            if split == "train":
                files["corpus"] += [_fill(template, names) for template in CORPUS]
            for row in (_fill(template, names) for template in QUESTIONS):
                spans = [[row["mentions"][0]["start"], row["mentions"][0]["end"]]]
                files[split].append(row | {"spans": spans, "labels": [place["continent"]]})
    folder.mkdir(parents=True)
    for name, facts in {"triples": triples, "languages": languages}.items():
        _write(folder / f"{name}.tsv", (f"{_id(head)}\t{relation}\t{_id(tail)}" for head, relation, tail in facts))
    entities = sorted({name for head, _, tail in triples for name in (head, tail)})
    _write(folder / "labels.tsv", (f"{_id(name)}\t{name}" for name in entities))
    for name, rows in files.items():
        _write(folder / f"{name}.jsonl", dict.fromkeys(json.dumps(row, ensure_ascii=False) for row in rows))


def write_backbone(folder: Path, graph: Graph | None = None) -> None:
    """A two-layer BERT with random weights, so that the demo needs no download.

    It spells names letter by letter. With a `graph`, it also has the words of questions about that.
    """
    words = re.findall(r"[a-z]+", re.sub(r"\{\w+\}", "", " ".join(CORPUS + QUESTIONS)).lower())
    if graph:
        maker, random = QuestionMaker(Walker(graph), HOPS), Random(0)
        words += [word for _ in range(3000) for word in re.findall(r"\b[a-z]+", maker(random).text)]
    letters = [*ascii_lowercase, *digits]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [*special, *punctuation, *letters, *(f"##{c}" for c in letters), *words]
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    config = BertConfig(
        vocab_size=len(vocabulary), hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128
    )
    with torch.random.fork_rng(devices=[]), quietly():
        torch.manual_seed(0)
        BertForPreTraining(config).save_pretrained(folder)
        BertTokenizer(vocab=vocabulary).save_pretrained(folder)
