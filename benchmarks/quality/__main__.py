"""Test scores on real tasks: FewRel with every ablation, Open Entity, and the other tasks against trivial baselines.

    python -m benchmarks.quality DATA WORK [--parts fewrel open-entity others] [--jobs N]

Runs that are finished in WORK are not repeated. Settings are chosen on dev alone.
"""

import json
import statistics
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro

import dkplm
from benchmarks import commands
from benchmarks.quality.data import SMALL_BERT, SPLITS, Inputs, write_rows
from dkplm.core.files import read_json
from dkplm.graph.store import Graph
from dkplm.tasks.registry import make_task

RATES = ((1.5e-4, 1e-3), (3e-4, 1e-3), (6e-4, 3e-3), (1.2e-3, 3e-3))
"""The backbone's and the new weights'. `none` and `attention` are also run with the pair that is best on dev."""
ABLATION_RATES = RATES[1]
SEEDS = (0, 1, 2)


def finetune(out: Path, files: dict[str, Path], **options: object) -> dict[str, Any]:
    if not (out / "model.safetensors").exists():
        flags = [word for name, value in (files | options).items() for word in (f"--{name.replace('_', '-')}", value)]
        commands.dkplm("finetune", *flags, "--keep", 1, "--out", out, log=out.with_name(f"{out.name}.log"))
    return read_json(out / "metrics.json")


def fewrel(inputs: Inputs, pool: ThreadPoolExecutor) -> list[dict[str, Any]]:
    def run(name: str, rates: tuple[float, float], seed: int, options: dict[str, object]) -> dict[str, Any]:
        settings = {
            "task": "relation",
            "init": SMALL_BERT,
            "graph": inputs.graph(),
            "epochs": 6,
            "seed": seed,
        } | options
        out = inputs.work / f"fewrel-{name}-lr{rates[0]}-seed{seed}"
        return finetune(out, inputs.fewrel, lr=rates[0], new_lr=rates[1], **settings)

    def tune(knowledge: str) -> tuple[float, float]:
        runs = pool.map(lambda rates: run(knowledge, rates, 0, {"knowledge": knowledge}), RATES)
        return RATES[int(np.argmax([metrics["dev"]["accuracy"] for metrics in runs]))]

    inputs.graph()
    variants: dict[str, dict[str, object]] = {
        "none": {"knowledge": "none"},
        "attention": {"knowledge": "attention"},
        "pretrained": {"init": inputs.pretrained()},
        "static": {"knowledge": "static"},
        "attention-1-hop": {"hops": 1},
        "mean": {"knowledge": "mean"},
        "refitted": {"graph": inputs.refitted_graph()},
        "pretrained-selection-loss": {"init": inputs.pretrained("--selection-loss")},
    }
    rows = []
    tuned = [(name, tune(name)) for name in ("none", "attention")]
    for name, rates in [*tuned, *((name, ABLATION_RATES) for name in variants)]:
        options = variants[name]
        runs = list(pool.map(partial(run, name, rates, options=options), SEEDS))
        tests = [metrics["test"]["accuracy"] for metrics in runs]
        dev = statistics.mean(metrics["dev"]["accuracy"] for metrics in runs)
        rows.append(
            {
                "model": name,
                "rates": rates,
                "dev": dev,
                "test": statistics.mean(tests),
                "spread": statistics.stdev(tests),
            }
        )
    return rows


def open_entity(inputs: Inputs, pool: ThreadPoolExecutor) -> list[dict[str, Any]]:
    files = {split: inputs.data / "open-entity" / f"{split}.json" for split in SPLITS}
    graph = Graph(inputs.graph())

    def has_link(row: dict[str, Any]) -> bool:
        on_span = [
            e for e, start, end, score in row["ents"] if score > 0.3 and start < row["end"] and row["start"] < end
        ]
        return bool((graph.find(on_span) >= 0).any())

    linked = write_rows(inputs.work / "open-entity-linked.jsonl", filter(has_link, read_json(files["test"])))
    settings = {"config": "open-entity", "init": "google-bert/bert-base-uncased", "graph": graph.path}
    settings |= {"precision": "bf16", "batch_size": 32, "lr": 5e-5, "epochs": 4}

    def run(knowledge: str) -> dict[str, Any]:
        out = inputs.work / f"open-entity-{knowledge}"
        test = finetune(out, files, knowledge=knowledge, **settings)["test"]
        on_linked = dkplm.load(out).evaluate(linked)
        return {
            "model": knowledge,
            **test,
            "linked_rows": on_linked["data"]["rows"],
            "linked_f1": on_linked["micro_f1"],
        }

    return list(pool.map(run, ("none", "attention")))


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
        "banking77": ("classify", 4, {split: data / f"banking77/{split}.csv" for split in ("train", "test")}),
        "uci-sentiment": (
            "classify",
            4,
            {"train": sentiment / "imdb_labelled.txt", "test": sentiment / "yelp_labelled.txt"},
        ),
        "snli": ("classify", 6, {split: data / f"snli-cad/{split}.tsv" for split in SPLITS}),
        "xquad": ("qa", 5, inputs.xquad()),
        "wnut17": ("tag", 5, {"train": data / "wnut17/wnut17train.conll", "test": data / "wnut17/emerging.dev.conll"}),
    }
    settings = {"init": SMALL_BERT, "graph": inputs.graph(), "lr": 5e-4, "new_lr": 2e-3}

    def run(name: str) -> dict[str, Any]:
        task, epochs, files = sets[name]
        test = finetune(inputs.work / name, files, task=task, epochs=epochs, **settings)["test"]
        return {"data": name, "task": task, "trivial": trivial_score(task, files), **test}

    return list(pool.map(run, sets))


PARTS = {"fewrel": fewrel, "open-entity": open_entity, "others": others}


def main(
    data: Path,
    work: Path,
    /,
    parts: tuple[Literal["fewrel", "open-entity", "others"], ...] = ("fewrel", "open-entity", "others"),
    jobs: int = 1,
) -> None:
    """Writes each part's rows to WORK/PART.json, and prints them.

    Args:
        data: The folder of public data sets.
        work: Where graphs, runs and results go.
        parts: Which tables to make.
        jobs: Runs at a time. Set OMP_NUM_THREADS to match.
    """
    inputs = Inputs(data, work)
    with ThreadPoolExecutor(jobs) as pool:
        for part in parts:
            rows = PARTS[part](inputs, pool)
            (work / f"{part}.json").write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")
            print(*map(json.dumps, rows), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
