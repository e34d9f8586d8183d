"""The graphs, the pre-trained model and the splits that the quality benchmark needs. Each is made once."""

import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.commands import dkplm
from dkplm.core.files import read_json
from dkplm.graph.store import Graph
from dkplm.tasks.registry import make_task
from dkplm.text.corpus import read_corpus
from dkplm.text.document import Document

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
SPLITS = ("train", "dev", "test")


def write_rows(path: Path, rows: Iterable[Any]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


class Inputs:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work, self.log = data, work, work / "prepare.log"
        self.fewrel = {split: data / "fewrel-ernie-layout" / f"{split}.json" for split in SPLITS}
        work.mkdir(parents=True, exist_ok=True)

    def _graph(self, name: str, build: list[object], embed: list[object]) -> Path:
        out, wikidata = self.work / name, self.data / "wikidata"
        if not out.exists():
            names = ["--labels", wikidata / "entity_labels.tsv.gz", "--titles", wikidata / "wikipedia_titles.tsv.gz"]
            names += ["--relation-labels", wikidata / "relation_labels.tsv"]
            dkplm("graph", "build", wikidata / "triples.tsv.gz", *names, *build, "--out", out, log=self.log)
        if not (out / "vectors").exists():
            dkplm("graph", "embed", out, *embed, log=self.log)
        return out

    def graph(self) -> Path:
        """Without the facts that FewRel asks for, so that TransE never saw them."""
        return self._graph("graph", ["--exclude-pairs", *self.fewrel.values()], [])

    def full_graph(self) -> Path:
        return self._graph("full-graph", [], [])

    def refitted_graph(self) -> Path:
        """Without those facts too, but in the full graph's vector space."""
        return self._graph("refitted-graph", ["--exclude-pairs", *self.fewrel.values()], ["--from", self.full_graph()])

    def _corpus(self) -> Path:
        """Linked Wikipedia text, less every document that holds one of FewRel's dev or test sentences."""
        relation = make_task({"task": "relation"})
        held_out = {_letters(row.texts[0].text) for split in SPLITS[1:] for row in relation.read(self.fewrel[split])}
        sources = [self.data / "wikiextractor/links/AA/wiki_00", self.data / "fewrel/val_wiki.json.gz"]
        documents = [
            *read_corpus(sources, Graph(self.graph())),
            *(row.texts[0] for row in relation.read(self.fewrel["train"])),
        ]

        def is_clean(document: Document) -> bool:
            letters = _letters(document.text)
            return letters not in held_out if len(letters) < 2000 else not any(text in letters for text in held_out)

        rows = (
            {
                "text": d.text,
                "mentions": [{"start": m.start, "end": m.end, "entity": m.entity} for m in d.mentions or []],
            }
            for d in filter(is_clean, documents)
        )
        return write_rows(self.work / "corpus.jsonl", rows)

    def pretrained(self, *flags: str) -> Path:
        shards, run = self.work / "shards", self.work / "".join(["pretrained", *(flag[1:] for flag in flags)])
        if not (shards / "manifest.json").exists():
            options = ["--graph", self.graph(), "--backbone", SMALL_BERT, "--valid-share", 0.1, "--out", shards]
            dkplm("shards", "build", self._corpus(), *options, log=self.log)
        options = ["--epochs", 4, "--lr", 5e-5, "--new-lr", 2e-3, "--validate-every", 400, "--precision", "bf16"]
        dkplm("pretrain", "--shards", shards, "--out", run, *options, *flags, log=self.log)
        return run

    def xquad(self) -> dict[str, Path]:
        """XQuAD has no splits, so its 48 articles are dealt out 36, 4 and 8."""
        articles = read_json(self.data / "xquad/xquad.en.json")["data"]
        random.Random(0).shuffle(articles)
        parts = dict(zip(SPLITS, (articles[:36], articles[36:40], articles[40:]), strict=True))
        return {split: write_rows(self.work / f"xquad-{split}.json", [{"data": part}]) for split, part in parts.items()}
