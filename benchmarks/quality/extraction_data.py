"""BC5CDR as the extraction benchmark uses it: its splits, its graph, and the models that are trained on them."""

import random
from pathlib import Path

from benchmarks.commands import dkplm
from benchmarks.quality.data import MINILM, SMALL_BERT, Inputs, write_rows
from dkplm.text.annotations import AnnotatedText
from dkplm.text.readers.annotated import PubTator, read_annotated

HELD_OUT = 100
"""Abstracts of the training file that nothing is fitted to. They choose the thresholds."""
MODELS: dict[str, dict[str, object]] = {
    "relation": {"init": MINILM, "epochs": 2, "batch_size": 32, "lr": 1e-4},
    "tag": {"init": SMALL_BERT, "epochs": 3, "batch_size": 32, "lr": 5e-4, "new_lr": 2e-3},
}


class Bc5cdr:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.folder = inputs, inputs.data / "biomedical"
        blocks = [raw.strip() for _, raw in PubTator(self.folder / "CDR_TrainingSet.PubTator.txt.gz").records()]
        random.Random(0).shuffle(blocks)
        self.files = {"development": self.folder / "CDR_DevelopmentSet.PubTator.txt.gz"}
        for split, part in {"held-out": blocks[:HELD_OUT], "train": blocks[HELD_OUT:]}.items():
            self.files[split] = inputs.work / f"cdr-{split}.pubtator"
            if not self.files[split].exists():
                self.files[split].write_text("\n\n".join(part) + "\n", encoding="utf-8")

    def documents(self, split: str) -> list[AnnotatedText]:
        return [annotated for _, annotated in read_annotated(self.files[split], "pubtator")]

    def raw_text(self, split: str) -> Path:
        """The abstracts with none of their annotations."""
        rows = ({"id": one.id, "text": one.text} for one in self.documents(split))
        return write_rows(self.inputs.work / f"cdr-{split}.jsonl", rows)

    def graph(self) -> Path:
        """MeSH, which holds no relation between a chemical and a disease. Its linker learns from the training part."""
        out, log = self.inputs.work / "mesh", self.inputs.log
        if not out.exists():
            files = [self.folder / "mesh-triples.tsv.gz", "--labels", self.folder / "mesh-labels.tsv.gz"]
            dkplm("graph", "build", *files, "--out", out, log=log)
        if not (out / "vectors").exists():
            dkplm("link", self.files["train"], "--graph", out, "--learn", log=log)
            dkplm("graph", "embed", out, log=log)
        return out

    def model(self, task: str, with_graph: bool) -> Path:
        knowledge = {"graph": self.graph()} if with_graph else {"knowledge": "none"}
        name = f"cdr-{task}-{'graph' if with_graph else 'plain'}"
        return self.inputs.run("finetune", name, task=task, train=self.files["train"], **MODELS[task], **knowledge)
