"""Fine-tuning with no pre-training of ours: Open Entity, and each task.

    python -m benchmarks.quality DATA WORK [--parts open-entity others] [--jobs N] [--save]

Runs that have ended in WORK are not repeated. No setting was tuned.
"""

import statistics
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import numpy as np

from benchmarks.quality.data import SMALL_BERT, SPLITS, Inputs, report_scores
from dkplm.cli.flags import run_with_flags
from dkplm.data.files import read_json
from dkplm.tasks.registry import make_task

BACKBONES = ("google-bert/bert-base-uncased", "answerdotai/ModernBERT-base")


def test_scores(inputs: Inputs, name: str, **options: object) -> dict[str, float]:
    return read_json(inputs.run("finetune", name, graph=inputs.graph(), **options) / "metrics.json")["test"]


def open_entity(inputs: Inputs, pool: ThreadPoolExecutor) -> list[dict[str, Any]]:
    settings = {"config": "open-entity", "batch_size": 16, "lr": 5e-5, "epochs": 2}
    files = {split: inputs.open_entity[split] for split in ("train", "test")}

    def run(backbone: str) -> dict[str, Any]:
        test = test_scores(inputs, f"open-entity-{Path(backbone).name}", init=backbone, **files, **settings)
        scores = {"Precision": "micro_precision", "Recall": "micro_recall", "Micro F1": "micro_f1"}
        return {"Backbone": f"`{backbone}`"} | {heading: 100 * test[name] for heading, name in scores.items()}

    return list(pool.map(run, BACKBONES))


def trivial_score(name: str, files: dict[str, Path]) -> float:
    """The commonest class, each word's commonest tag, or the whole context as the answer."""
    task = make_task({"task": name})
    train, test = task.read(files["train"]), task.read(files["test"])
    task.learn(train)
    predictions: list[dict[str, Any]]
    if name == "qa":
        predictions = [{"answer": row.texts[1].text} for row in test]
    elif name == "tag":
        seen: dict[str, Counter[str]] = defaultdict(Counter)
        for row in train:
            for span, tag in zip(row.spans, row.label, strict=True):
                seen[row.texts[0].text[slice(*span)]][tag] += 1
        tags = {word: counts.most_common(1)[0][0] for word, counts in seen.items()}
        predictions = [{"tags": [tags.get(row.texts[0].text[slice(*span)], "O") for span in row.spans]} for row in test]
    else:
        predictions = [{"label": statistics.mode(row.label for row in train)}] * len(test)
    tallies = [task.tally(row, prediction) for row, prediction in zip(test, predictions, strict=True)]
    return task.scores(np.array(tallies, np.float64))[task.main_score]


def others(inputs: Inputs, pool: ThreadPoolExecutor) -> list[dict[str, Any]]:
    """These texts have no links, so they go through the linker."""
    data = inputs.data
    sentiment = data / "uci-sentiment"
    sets = {
        "Banking77": ("classify", 4, {split: data / f"banking77/{split}.csv" for split in ("train", "test")}),
        "UCI-sentiment": (
            "classify",
            4,
            {"train": sentiment / "imdb_labelled.txt", "test": sentiment / "yelp_labelled.txt"},
        ),
        "SNLI": ("classify", 6, {split: data / f"snli-cad/{split}.tsv" for split in SPLITS}),
        "XQuAD": ("qa", 5, inputs.xquad()),
        "WNUT-17": ("tag", 5, {"train": data / "wnut17/wnut17train.conll", "test": data / "wnut17/emerging.dev.conll"}),
    }
    settings = {"init": SMALL_BERT, "lr": 5e-4, "new_lr": 2e-3}

    def run(name: str) -> dict[str, Any]:
        task, epochs, files = sets[name]
        test = test_scores(inputs, name, task=task, epochs=epochs, **files, **settings)
        score = "accuracy" if task == "classify" else "f1" if task == "qa" else "micro_f1"
        row = {"Data": name, "Task": f"`{task}`", "Score": f"`{score}`", "Ours": 100 * test[score]}
        return row | {"Trivial baseline": 100 * trivial_score(task, files)}

    return list(pool.map(run, sets))


PARTS = {"open-entity": open_entity, "others": others}


def main(
    data: Path,
    work: Path,
    /,
    parts: tuple[Literal["open-entity", "others"], ...] = ("open-entity", "others"),
    jobs: int = 1,
    save: bool = False,
) -> None:
    """Prints a table for each part.

    Args:
        data: The folder of public data sets.
        work: Where graphs and runs go.
        parts: Which tables to make.
        jobs: Runs at a time. Set OMP_NUM_THREADS to match.
        save: Store the tables in benchmarks/results.
    """
    inputs = Inputs(data, work)
    inputs.graph()
    with ThreadPoolExecutor(jobs) as pool:
        for part in parts:
            report_scores(f"finetuning-{part}", PARTS[part](inputs, pool), save)


if __name__ == "__main__":
    run_with_flags(main)
