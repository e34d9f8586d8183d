"""The fused graph beside the simple ways to use one, on FewRel and Open Entity.

    python -m benchmarks.finetuning DATA WORK [--backbones minilm base] [--save]

Runs that have ended in WORK are not repeated. Every choice is made on the dev files.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sklearn.metrics import accuracy_score, f1_score

import dkplm
from benchmarks import minilm
from benchmarks.quality.corpus import read_rows
from benchmarks.quality.data import MINILM, ROBERTA, SEEDS, Inputs, report_scores, write_rows
from benchmarks.quality.peers import CountModel, Row, with_facts
from benchmarks.tables import by_seed
from dkplm.cli.flags import run_with_flags
from dkplm.data.files import read_json
from dkplm.graph.store import Graph

Options = dict[str, Any]

TEXT, FACTS, COUNTS = "The text alone", "Facts pasted as text", "The text and a linear model of counts"
FUSED, PRETRAINED = "DKPLM, not pre-trained", "DKPLM"
COLUMNS = {"fewrel5": "FewRel, 5 rows", "fewrel49": "FewRel, 49 rows", "open-entity": "Open Entity"}
STRENGTHS, WEIGHTS = (1, 5, 25), (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12)
"""The linear model's choices: the inverse of its penalty, and its weight beside the text."""
TIMED_ROWS, ROUNDS = 200, 3


@dataclass(frozen=True)
class Backbone:
    name: str
    pretrain: Callable[[Inputs], Path]
    seeds: tuple[int, ...]
    runs: dict[str, dict[str, Options]]
    """Each method's options for each task."""


def _roberta(inputs: Inputs) -> Path:
    options = {"shards": inputs.shards(ROBERTA, 60_000, 10_000), "graph": inputs.graph()}
    return inputs.run("pretrain/run.py", "roberta-base", config="roberta-base-short", **options)


def _schedule(epochs: int, lr: float, new_lr: float = 1e-3, batch_size: int = 32) -> Options:
    return {"epochs": epochs, "lr": lr, "new_lr": new_lr, "batch_size": batch_size}


_NEW_HEAD = {"fewrel5": _schedule(20, 2e-4), "fewrel49": _schedule(5, 2e-4), "open-entity": _schedule(3, 2e-4)}
BACKBONES = {
    "minilm": Backbone(
        MINILM,
        lambda inputs: minilm.Benchmark(inputs).recipe(),
        SEEDS,
        {
            TEXT: _NEW_HEAD,
            FACTS: _NEW_HEAD,
            FUSED: {
                task: options | {"text_layers": 3, "summary": "none" if task == "open-entity" else "relations"}
                for task, options in _NEW_HEAD.items()
            },
            # The pair head needs less training than a new one.
            PRETRAINED: _NEW_HEAD | {"fewrel5": _schedule(6, 5e-5, 1e-4), "fewrel49": minilm.FEWREL},
        },
    ),
    "base": Backbone(
        ROBERTA,
        _roberta,
        SEEDS[:1],
        {
            TEXT: {"fewrel49": _schedule(3, 7e-5), "open-entity": _schedule(2, 5e-5, 5e-4, batch_size=16)},
            PRETRAINED: {"fewrel49": _schedule(3, 5e-5, 2e-4), "open-entity": _schedule(2, 5e-5, 5e-4, batch_size=16)},
        },
    ),
}


class Benchmark:
    def __init__(self, inputs: Inputs, backbone: Backbone) -> None:
        self.inputs, self.backbone, self.graph = inputs, backbone, Graph(inputs.graph())

    def rows(self, task: str, split: str) -> list[Row]:
        if task == "open-entity":
            return read_json(self.inputs.open_entity[split])
        if split == "train":
            return read_rows(self.inputs.few_rows(int(task.removeprefix("fewrel"))))
        return read_json(self.inputs.fewrel[split])

    def seeds(self, method: str, task: str) -> tuple[int, ...]:
        """Pasted facts take twice as long to train as the text."""
        return self.backbone.seeds[: 1 if method == FACTS else 2 if task == "open-entity" else None]

    def shown(self, method: str, rows: list[Row]) -> list[Row]:
        return with_facts(self.graph, rows) if method == FACTS else rows

    def finetune(self, method: str, task: str, seed: int) -> Path:
        start: Options = {"init": self.backbone.name, "knowledge": "none"}
        name = f"{'facts' if method == FACTS else 'text'}-{Path(self.backbone.name).name}"
        if method == FUSED:
            start, name = {"init": self.backbone.name, "graph": self.graph.path}, "backbone"
        elif method == PRETRAINED:
            start = {"init": self.backbone.pretrain(self.inputs)}
            name = start["init"].name
        name = f"{name}-{task}-{seed}"
        start["task"] = "typing" if task == "open-entity" else "relation"
        for split in ("train", "test"):
            rows = self.shown(method, self.rows(task, split))
            start[split] = write_rows(self.inputs.work / f"{name}-{split}.jsonl", rows)
        return self.inputs.run("finetune", name, seed=seed, **start, **self.backbone.runs[method][task])

    def test_scores(self, method: str, task: str) -> dict[int, float]:
        runs = {seed: self.finetune(method, task, seed) for seed in self.seeds(method, task)}
        return {seed: 100 * read_json(run / "metrics.json")["test"]["micro_f1"] for seed, run in runs.items()}

    def gold(self, task: str, split: str) -> np.ndarray:
        train, rows = self.rows(task, "train"), self.rows(task, split)
        if task != "open-entity":
            return np.unique([row["label"] for row in train]).searchsorted([row["label"] for row in rows])
        labels = sorted({label for row in train for label in row["labels"]})
        return np.array([[label in row["labels"] for label in labels] for row in rows])

    def logits(self, run: Path, task: str, split: str) -> np.ndarray:
        if not (file := run / f"logits-{split}.npy").exists():
            found = (one["probabilities"] for one in dkplm.load(run).predict_many(self.rows(task, split)))
            chances = np.array([[one[label] for label in sorted(one)] for one in found]).clip(1e-30, 1 - 1e-7)
            np.save(file, np.log(chances / (1 - chances) if task == "open-entity" else chances))
        return np.load(file)

    def with_counts(self, task: str) -> tuple[dict[int, float], CountModel]:
        """Each seed's test score, with the penalty and the weight that are best on dev."""

        def score(split: str, seed: int, evidence: np.ndarray) -> float:
            logits, right = text(seed, split) + evidence, gold(split)
            if task == "open-entity":
                return 100 * f1_score(right, logits > 0, average="micro")
            return 100 * accuracy_score(right, logits.argmax(1))

        gold, seeds = cache(partial(self.gold, task)), self.seeds(TEXT, task)
        text = cache(lambda seed, split: self.logits(self.finetune(TEXT, task, seed), task, split))
        models = [CountModel(self.graph, self.rows(task, "train"), gold("train"), one) for one in STRENGTHS]
        on_dev = {model: model.evidence(self.rows(task, "dev")) for model in models}
        model, weight = max(
            product(models, WEIGHTS),
            key=lambda choice: sum(score("dev", seed, choice[1] * on_dev[choice[0]]) for seed in seeds),
        )
        print(f"{task}: the linear model has strength {STRENGTHS[models.index(model)]} and weight {weight}.")
        evidence = weight * model.evidence(self.rows(task, "test"))
        return {seed: score("test", seed, evidence) for seed in seeds}, model

    def costs(self, counts: CountModel) -> dict[str, dict[str, float]]:
        """On some of FewRel's dev rows, from linked text to prediction. Methods take turns, and the least counts."""
        rows, seed = self.rows("fewrel49", "dev"), self.backbone.seeds[0]
        rows = rows[:: len(rows) // TIMED_ROWS]
        models = {method: dkplm.load(self.finetune(method, "fewrel49", seed)) for method in self.backbone.runs}
        seconds = dict.fromkeys([*models, COUNTS], np.inf)
        for _, method in product(range(ROUNDS), seconds):
            started = time.process_time()
            if method == COUNTS:
                counts.evidence(rows)
            else:
                models[method].predict_many(self.shown(method, rows))
            seconds[method] = min(seconds[method], time.process_time() - started)
        seconds[COUNTS] += seconds[TEXT]
        costs = {}
        for method, spent in seconds.items():
            texts = models[TEXT].tokenizer.encode([row["text"] for row in self.shown(method, rows)])
            # Four markers and two special tokens join each text.
            tokens = 6 + sum(map(len, texts)) / len(rows)
            costs[method] = {"Tokens a row": tokens, "CPU ms a row": 1000 * spent / len(rows)}
        return costs

    def table(self) -> list[Row]:
        runs = self.backbone.runs
        scores = {method: {task: self.test_scores(method, task) for task in runs[method]} for method in runs}
        added = {task: self.with_counts(task) for task in runs[TEXT]}
        scores[COUNTS] = {task: figures for task, (figures, _) in added.items()}
        costs = self.costs(added["fewrel49"][1])
        unlabelled = 100 * minilm.without_labels(self.inputs, self.backbone.pretrain(self.inputs), "test")
        return [
            {"Method": method, "FewRel, no labels": unlabelled if method == PRETRAINED else None}
            | {COLUMNS[task]: by_seed(figures) for task, figures in scores[method].items()}
            | costs[method]
            for method in (TEXT, FACTS, COUNTS, FUSED, PRETRAINED)
            if method in scores
        ]


def main(
    data: Path, work: Path, /, backbones: tuple[Literal["minilm", "base"], ...] = ("minilm", "base"), save: bool = False
) -> None:
    """Prints a table for each backbone.

    Args:
        data: The folder of public data sets.
        work: Where graphs, shards and runs go.
        backbones: Which tables to make.
        save: Store them in benchmarks/results.
    """
    for name in backbones:
        report_scores(f"finetuning-{name}", Benchmark(Inputs(data, work), BACKBONES[name]).table(), save)


if __name__ == "__main__":
    run_with_flags(main)
