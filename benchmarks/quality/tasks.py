"""FewRel and Open Entity: their rows, their scores, and fine-tuning on them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, f1_score

import dkplm
from benchmarks.quality.corpus import read_rows
from benchmarks.quality.data import Inputs, write_rows
from benchmarks.quality.peers import Row, with_facts
from dkplm.data.files import read_json
from dkplm.graph.store import Graph

Options = dict[str, Any]


def schedule(epochs: int, lr: float, new_lr: float = 1e-3, batch_size: int = 32) -> Options:
    return {"epochs": epochs, "lr": lr, "new_lr": new_lr, "batch_size": batch_size}


@dataclass(frozen=True)
class Task:
    name: str
    column: str
    is_typing: bool
    """A row has any number of labels, and the score is micro F1. Otherwise it has one, and the score is accuracy."""
    read: Callable[[Inputs, str], list[Row]]

    def rows(self, inputs: Inputs, split: str, pasted: bool = False) -> list[Row]:
        rows = self.read(inputs, split)
        return with_facts(Graph(inputs.graph()), rows) if pasted else rows

    def gold(self, inputs: Inputs, split: str) -> np.ndarray:
        train, rows = self.rows(inputs, "train"), self.rows(inputs, split)
        if not self.is_typing:
            return np.unique([row["label"] for row in train]).searchsorted([row["label"] for row in rows])
        labels = sorted({label for row in train for label in row["labels"]})
        return np.array([[label in row["labels"] for label in labels] for row in rows])

    def score(self, gold: np.ndarray, logits: np.ndarray) -> float:
        if self.is_typing:
            return 100 * f1_score(gold, logits > 0, average="micro")
        return 100 * accuracy_score(gold, logits.argmax(1))

    def finetune(self, inputs: Inputs, options: Options, seed: int = 0, pasted: bool = False) -> Path:
        """The run is named after its options, so benchmarks share it."""
        stem = self.name + "-facts" * pasted
        if not (train := inputs.work / f"{stem}.jsonl").exists():
            write_rows(train, self.rows(inputs, "train", pasted))
        name = "-".join([stem, *(Path(str(value)).name for value in options.values()), str(seed)])
        task = "typing" if self.is_typing else "relation"
        return inputs.run("finetune", name, task=task, train=train, seed=seed, **options)

    def logits(self, inputs: Inputs, run: Path, split: str, pasted: bool = False) -> np.ndarray:
        if not (file := run / f"logits-{split}.npy").exists():
            found = (one["probabilities"] for one in dkplm.load(run).predict_many(self.rows(inputs, split, pasted)))
            chances = np.array([[one[label] for label in sorted(one)] for one in found]).clip(1e-30, 1 - 1e-7)
            np.save(file, np.log(chances / (1 - chances) if self.is_typing else chances))
        return np.load(file)


def _fewrel(most: int) -> Task:
    def read(inputs: Inputs, split: str) -> list[Row]:
        return read_rows(inputs.few_rows(most)) if split == "train" else read_json(inputs.fewrel[split])

    return Task(f"fewrel{most}", f"FewRel, {most} rows", False, read)


FEWREL_5, FEWREL_49 = _fewrel(5), _fewrel(49)
OPEN_ENTITY = Task("open-entity", "Open Entity", True, lambda inputs, split: read_json(inputs.open_entity[split]))
