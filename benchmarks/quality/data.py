"""The graphs, shards and splits that the quality benchmarks need. Each is made once."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from benchmarks.commands import dkplm
from benchmarks.quality.corpus import HeldOut, read_rows, training_sentences
from benchmarks.tables import report
from dkplm.core.atomic import write_json, write_text
from dkplm.data.files import read_json
from dkplm.graph.store import Graph

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROBERTA = "FacebookAI/roberta-base"
SPLITS = ("train", "dev", "test")
SEEDS = (0, 1, 2)
FORMATS = {
    **dict.fromkeys(("Threshold", "Best threshold", "Power of the frequencies"), "{:.2f}"),
    **dict.fromkeys(("Log loss", "MLM loss before", "MLM loss after"), "{:.3f}"),
}
"""The columns that are not percentages."""


def write_rows(path: Path, rows: Iterable[Any]) -> Path:
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
    return path


class Inputs:
    def __init__(self, data: Path, work: Path) -> None:
        data, work = data.resolve(), work.resolve()
        self.data, self.work, self.log = data, work, work / "prepare.log"
        self.fewrel = {split: data / "fewrel-ernie-layout" / f"{split}.json" for split in SPLITS}
        self.open_entity = {split: data / "open-entity" / f"{split}.json" for split in SPLITS}
        self.triples = [data / "wikidata/triples.tsv.gz", data / "wikidata/triples-trex.tsv.gz"]
        work.mkdir(parents=True, exist_ok=True)

    def build_graph(self, name: str, relation_labels: Path | None = None, triples: Sequence[Path] = ()) -> Path:
        """Wikidata with T-REx's facts, and without those that FewRel asks for."""
        out, wikidata = self.work / name, self.data / "wikidata"
        if not out.exists():
            names = ["--labels", wikidata / "entity_labels.tsv.gz", wikidata / "entity_labels-trex.tsv.gz"]
            names += ["--titles", wikidata / "wikipedia_titles.tsv.gz"]
            names += ["--relation-labels", relation_labels or wikidata / "relation_labels.tsv"]
            excluded = ["--exclude-pairs", *self.fewrel.values()]
            dkplm("graph", "build", *(triples or self.triples), *names, *excluded, "--out", out, log=self.log)
        return out

    def graph(self) -> Path:
        if not ((out := self.build_graph("graph")) / "vectors").exists():
            dkplm("graph", "embed", out, log=self.log)
        return out

    def shards(self, backbone: str = MINILM, graph_sentences: int | None = None, questions: int = 0) -> Path:
        """Their graph has the same edges as `graph`, but lacks each name that could spell one of LAMA's templates."""
        out = self.work / f"shards-{Path(backbone).name}{'' if graph_sentences is None else f'-{graph_sentences}'}"
        out = out.with_name(f"{out.name}-{questions}")
        if not (out / "manifest.json").exists():
            held_out, graph = HeldOut(self.data, [self.fewrel[split] for split in SPLITS[1:]]), Graph(self.graph())
            if not (corpus := self.work / "corpus.jsonl").exists():
                write_rows(corpus, training_sentences(self.data, graph, held_out))
            names = self.work / "relation-labels.tsv"
            names.write_text("".join(held_out.safe_relation_names(graph)), encoding="utf-8")
            options = ["--graph", self.build_graph("graph-for-sentences", names), "--backbone", backbone]
            options += [] if graph_sentences is None else ["--graph-sentences", graph_sentences]
            options += ["--questions", questions]
            dkplm("shards", "build", corpus, *options, "--valid-share", 0.03, "--out", out, log=self.log)
        return out

    def default_shards(self, backbone: str) -> Path:
        """All of T-REx and the featured articles that FewRel's scored rows allow, with every option at its default."""
        out = self.work / f"default-shards-{Path(backbone).name}"
        if not (out / "manifest.json").exists():
            if not (corpus := self.work / "linked.jsonl").exists():
                held_out = HeldOut(self.data, [self.fewrel[split] for split in SPLITS[1:]])
                files = (self.data / f"linked-text/{name}.jsonl.gz" for name in ("trex", "wikipedia-featured"))
                write_rows(corpus, (row for file in files for row in read_rows(file) if not held_out.touches(row)))
            dkplm(
                "shards", "build", corpus, "--graph", self.graph(), "--backbone", backbone, "--out", out, log=self.log
            )
        return out

    def few_rows(self, most: int) -> Path:
        """The first so many of each relation's FewRel training rows."""
        rows = sorted(read_json(self.fewrel["train"]), key=itemgetter("label"))
        chosen = (row for _, some in groupby(rows, itemgetter("label")) for row in islice(some, most))
        return write_rows(self.work / f"fewrel-{most}.jsonl", chosen)

    def run(self, command: str, name: str, launch: Callable[..., None] = dkplm, /, **options: object) -> Path:
        """Runs `dkplm pretrain` or `finetune`, or a script under another launcher, unless it has ended before."""
        out, done, begun = (self.work / f"{name}{suffix}" for suffix in ("", ".done", ".flags"))
        flags = []
        for key, value in sorted(options.items()):
            flags += [f"--{key.replace('_', '-')}", *map(str, value if isinstance(value, list) else [value])]
        if begun.exists() and read_json(begun) != flags:
            raise SystemExit(f"{out} was begun with other options, and other runs may start from it. Use a new WORK.")
        write_json(begun, flags)
        if not done.exists():
            started = time.monotonic()
            launch(command, *flags, "--keep", 1, "--out", out, log=self.work / f"{name}.log")
            done.write_text(f"{time.monotonic() - started:.0f}\n")
        return out

    def minutes(self, run: Path) -> float:
        return int(run.with_name(f"{run.name}.done").read_text()) / 60


def report_scores(name: str, rows: list[dict[str, Any]], save: bool) -> None:
    """A bare figure is that of seed 0, the commands' default. Percentages are shown with one decimal."""
    formats = {
        column: FORMATS.get(column, "{:.1f}")
        for row in rows
        for column, value in row.items()
        if isinstance(value, float | dict)
    }
    report(name, rows, formats, save=save, seed=0)
