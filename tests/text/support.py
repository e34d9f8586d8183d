"""A small graph and real tokenizers, for the tests of readers and shards."""

import json
from functools import cache

from dkplm.graph.writer.build import build_graph
from dkplm.text.tokenizer import Tokenizer

BERT, ROBERTA = "google/bert_uncased_L-2_H-128_A-2", "FacebookAI/roberta-base"
TITLES = {
    "Ada Lovelace": "ada",
    "Charles Babbage": "babbage",
    "London": "london",
    "New York": "nyc",
    "Steam engine": "engine",
    "Mercury (planet)": "planet",
    "Mercury (element)": "metal",
    "東京": "tokyo",
}

tokenizer = cache(Tokenizer.load)


def small_graph(folder):
    ids = list(TITLES.values())
    triples = [f"{head}\tnear{step}\t{ids[at - step]}\n" for at, head in enumerate(ids) for step in (1, 3)]
    (folder / "triples.tsv").write_text("".join(triples))
    (folder / "titles.tsv").write_text("".join(f"{title}\t{id}\n" for title, id in TITLES.items()), encoding="utf-8")
    return build_graph([folder / "triples.tsv"], folder / "graph", titles=[folder / "titles.tsv"])


def row(text, **names):
    """A document in the project's JSON form, with a mention wherever each entity's words occur."""
    mentions = [
        {"start": at, "end": at + len(words), "entity": entity}
        for entity, words in names.items()
        for at in range(len(text))
        if text.startswith(words, at)
    ]
    return {"text": text, "mentions": mentions}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def named(document):
    return [(document.text[mention.start : mention.end], mention.entity) for mention in document.mentions]
