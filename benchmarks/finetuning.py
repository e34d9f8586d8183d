"""The fused graph beside the simple ways to use one, on FewRel and Open Entity.

    python -m benchmarks.finetuning DATA WORK [--backbones minilm base] [--save]

Runs that have ended in WORK are not repeated. Every choice is made on the dev files.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np

import dkplm
from benchmarks import commands, minilm
from benchmarks.prediction import median_seconds
from benchmarks.quality.data import MINILM, ROBERTA, SEEDS, Inputs, report_scores
from benchmarks.quality.peers import CountModel, Row, with_facts
from benchmarks.quality.tasks import FEWREL_5, FEWREL_49, OPEN_ENTITY, Options, Task, schedule
from benchmarks.tables import by_seed
from dkplm.cli.flags import run_with_flags
from dkplm.graph.store import Graph

TEXT, FACTS, COUNTS = "The text alone", "Facts pasted as text", "The text and a linear model of counts"
FUSED, PRETRAINED = "DKPLM, not pre-trained", "DKPLM"
STRENGTHS, WEIGHTS = (1, 5, 25), (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12)
"""The linear model's choices: the inverse of its penalty, and its weight beside the text."""
TIMED_ROWS, ROUNDS = 200, 3


@dataclass(frozen=True)
class Backbone:
    name: str
    pretrain: Callable[[Inputs], Path]
    seeds: tuple[int, ...]
    choices: dict[str, dict[Task, list[Options]]]
    """What each method tries on each task, with the first seed. The other seeds take what was best on dev."""


def _roberta(inputs: Inputs) -> Path:
    options = {"shards": inputs.shards(ROBERTA, 60_000, 10_000), "graph": inputs.graph()}
    return inputs.run("pretrain/run.py", "roberta-base", commands.deepspeed, config="roberta-base-short", **options)


_USUAL, _GENTLE = schedule(5, 2e-4), schedule(6, 1e-4)
_PEER = {
    FEWREL_5: [schedule(20, 2e-4), schedule(20, 4e-4), schedule(40, 2e-4)],
    FEWREL_49: [schedule(5, 1e-4), _USUAL, schedule(5, 4e-4)],
    OPEN_ENTITY: [_GENTLE, schedule(6, 2e-4)],
}
_BASE_TYPING = schedule(4, 3e-5, 5e-4, batch_size=16)
_BASE_PEER = {FEWREL_49: [schedule(3, 7e-5)], OPEN_ENTITY: [_BASE_TYPING]}
BACKBONES = {
    "minilm": Backbone(
        MINILM,
        lambda inputs: minilm.Benchmark(inputs).recipe(),
        SEEDS,
        {
            TEXT: _PEER,
            FACTS: _PEER,
            FUSED: {
                FEWREL_5: [schedule(20, 2e-4) | {"text_layers": 3, "summary": "relations"}],
                FEWREL_49: [_USUAL | {"text_layers": 3, "summary": "relations"}],
                OPEN_ENTITY: [_GENTLE | {"text_layers": 3, "summary": "none"}],
            },
            PRETRAINED: {
                FEWREL_5: [schedule(6, 5e-5, 1e-4)],
                FEWREL_49: [minilm.FEWREL],
                OPEN_ENTITY: [_GENTLE | {"summary": summary} for summary in ("none", "relations")],
            },
        },
    ),
    "base": Backbone(
        ROBERTA,
        _roberta,
        SEEDS[:1],
        {
            TEXT: _BASE_PEER,
            FACTS: _BASE_PEER,
            PRETRAINED: {FEWREL_49: [schedule(3, 5e-5, 2e-4)], OPEN_ENTITY: [_BASE_TYPING | {"summary": "none"}]},
        },
    ),
}


class Benchmark:
    def __init__(self, inputs: Inputs, backbone: Backbone) -> None:
        self.inputs, self.backbone, self.graph = inputs, backbone, Graph(inputs.graph())

    def finetune(self, method: str, task: Task, options: Options, seed: int) -> Path:
        start: Options = {"init": self.backbone.name, "knowledge": "none"}
        if method == FUSED:
            start = {"init": self.backbone.name, "graph": self.graph.path}
        elif method == PRETRAINED:
            start = {"init": self.backbone.pretrain(self.inputs)}
        return task.finetune(self.inputs, start | options, seed, pasted=method == FACTS)

    def score(self, method: str, task: Task, run: Path, split: str) -> float:
        return task.score(task.gold(self.inputs, split), task.logits(self.inputs, run, split, pasted=method == FACTS))

    def best_runs(self, method: str, task: Task) -> dict[int, Path]:
        """By seed. Pasted facts have one, as they take twice as long to train as the text."""
        choices, seeds = self.backbone.choices[method][task], self.backbone.seeds[: 1 if method == FACTS else None]
        on_dev = [self.score(method, task, self.finetune(method, task, one, seeds[0]), "dev") for one in choices]
        for options, score in zip(choices, on_dev, strict=True):
            print(f"{task.name}, {method}: {score:.1f} on dev with {options}.")
        return {seed: self.finetune(method, task, choices[np.argmax(on_dev)], seed) for seed in seeds}

    def with_counts(self, task: Task, runs: dict[int, Path]) -> tuple[dict[int, float], CountModel]:
        """The test score of each of the text's runs, with the penalty and the weight that are best on dev."""

        def scores(split: str, evidence: np.ndarray) -> dict[int, float]:
            text = {seed: task.logits(self.inputs, run, split) for seed, run in runs.items()}
            return {seed: task.score(gold[split], logits + evidence) for seed, logits in text.items()}

        gold = {split: task.gold(self.inputs, split) for split in ("train", "dev", "test")}
        model = CountModel(self.graph, task.rows(self.inputs, "train"), gold["train"], STRENGTHS)
        on_dev = dict(zip(STRENGTHS, model.evidence(task.rows(self.inputs, "dev"), *STRENGTHS), strict=True))
        strength, weight = max(
            product(STRENGTHS, WEIGHTS), key=lambda one: sum(scores("dev", one[1] * on_dev[one[0]]).values())
        )
        print(f"{task.name}: the linear model has strength {strength} and weight {weight}.")
        [on_test] = model.evidence(task.rows(self.inputs, "test"), strength)
        return scores("test", weight * on_test), model

    def costs(self, runs: dict[str, Path], counts: CountModel) -> dict[str, dict[str, float]]:
        """On some of FewRel's dev rows, from linked text to prediction."""

        def shown(method: str) -> list[Row]:
            return with_facts(self.graph, rows) if method == FACTS else rows

        def predict(method: str, _: int) -> None:
            models[method].predict_many(shown(method))
            if method == COUNTS:
                counts.evidence(rows, STRENGTHS[0])

        rows = FEWREL_49.rows(self.inputs, "dev")
        rows = rows[:: len(rows) // TIMED_ROWS]
        models = {method: dkplm.load(run) for method, run in runs.items()}
        models[COUNTS], costs = models[TEXT], {}
        seconds = median_seconds([partial(predict, method) for method in models], range(1 + ROUNDS), ROUNDS)
        for method, spent in zip(models, seconds, strict=True):
            texts = models[TEXT].tokenizer.encode([row["text"] for row in shown(method)])
            # Four markers and two special tokens join each text.
            tokens = 6 + sum(map(len, texts)) / len(rows)
            costs[method] = {"Tokens a row": tokens, "CPU ms a row": 1000 * spent / len(rows)}
        return costs

    def table(self) -> list[Row]:
        choices = self.backbone.choices
        runs = {method: {task: self.best_runs(method, task) for task in choices[method]} for method in choices}
        scores = {
            method: {
                task: {seed: self.score(method, task, run, "test") for seed, run in seeds.items()}
                for task, seeds in tasks.items()
            }
            for method, tasks in runs.items()
        }
        added = {task: self.with_counts(task, seeds) for task, seeds in runs[TEXT].items()}
        scores[COUNTS] = {task: figures for task, (figures, _) in added.items()}
        timed = {method: tasks[FEWREL_49][self.backbone.seeds[0]] for method, tasks in runs.items()}
        costs = self.costs(timed, added[FEWREL_49][1])
        unlabelled = 100 * minilm.without_labels(self.inputs, self.backbone.pretrain(self.inputs), "test")
        return [
            {"Method": method, "FewRel, no labels": unlabelled if method == PRETRAINED else None}
            | {task.column: by_seed(figures) for task, figures in scores[method].items()}
            | costs[method]
            for method in (TEXT, FACTS, COUNTS, FUSED, PRETRAINED)
            if method in scores
        ]


def main(
    data: Path, work: Path, /, backbones: tuple[Literal["minilm", "base"], ...] = ("minilm", "base"), save: bool = False
) -> None:
    """Prints each choice's dev score, and a table for each backbone.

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
