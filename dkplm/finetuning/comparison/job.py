"""Trains the runs of a comparison, one after another, and gathers their scores."""

import logging
import time
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from dkplm.core.atomic import write_text
from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.files import read_json
from dkplm.data.formats import Format
from dkplm.finetuning.comparison.chart import Curve
from dkplm.finetuning.comparison.report import ARMS, PAGE_TITLE, ArmScore, Report, Subset
from dkplm.finetuning.job import finetune
from dkplm.finetuning.options import CompareOptions, FinetuneOptions
from dkplm.graph.arrays import open_array
from dkplm.storage.run_folder import MetricsLog, RunFolder
from dkplm.storage.source import ModelSource
from dkplm.tasks.registry import make_task

logger = logging.getLogger(__name__)

FORMAT = Format(kind="comparison", file="comparison.json", version=1, made_by="dkplm compare")
CHANGES: dict[str, dict[str, Any]] = {
    "graph": {},
    "none": {"knowledge": "none", "graph": None, "summary": None},
    "shuffled": {"shuffle_entities": True},
}
"""How each arm's options differ from the user's."""
PATH_OPTIONS = ("train", "dev", "test", "out", "graph", "html")


def _folder(options: CompareOptions, arm: str, seed: int) -> Path:
    return options.out / arm / f"seed-{seed}"


def _check_outputs(options: CompareOptions) -> None:
    """A comparison replaces its own results and its own page, and nothing else."""
    out, html = options.out, options.html
    # Another rank may be writing the comparison's file, under a hidden name.
    is_used = out.exists() and (not out.is_dir() or any(out.glob("[!.]*")))
    if is_used and not (out / FORMAT.file).is_file():
        raise DkplmError(f"{out}: already exists and is not a comparison. Name another --out.")
    if html and html.exists() and not (html.is_file() and f"<title>{PAGE_TITLE}".encode() in html.read_bytes()):
        raise DkplmError(f"{html}: already exists and is not a comparison's page. Name another --html.")


def _require_graph(options: CompareOptions) -> None:
    """Fine-tuning would train a plain model where there is no graph, and all three arms would be the same."""
    config = ModelSource.load(options.init).config
    if (options.knowledge or config.knowledge) == "none":
        raise DkplmError(f"{options.init}: is a model without knowledge. Add --knowledge attention and a --graph.")
    if options.graph is None and config.graph is None:
        raise DkplmError(f"{options.init}: has no graph of its own. Name the graph to test with --graph.")


def _curves(options: CompareOptions, seeds: range, file: str, key: str) -> list[Curve]:
    curves = []
    for arm, seed in product(ARMS, seeds):
        if rows := MetricsLog(_folder(options, arm, seed) / file).read():
            curves.append(Curve(arm, seed, steps=[row["step"] for row in rows], values=[row[key] for row in rows]))
    return curves


def _report(options: CompareOptions, seeds: range, metrics: dict[tuple[str, int], Any]) -> Report:
    split, first = "test" if options.test else "dev", _folder(options, "graph", seeds[0])
    task = make_task(**read_json(first / "config.json")["task"])

    def score(tallies: np.ndarray) -> float:
        return task.scores(tallies)[task.main_score]

    def subset(rows: np.ndarray) -> Subset:
        files = {arm: [_folder(options, arm, seed) / f"tallies-{split}.npy" for seed in seeds] for arm in ARMS}
        tallies = {arm: [open_array(file, len(rows))[rows] for file in files[arm]] for arm in ARMS}
        return Subset.of(score, tallies, documents[rows])

    linked = np.array(open_array(first / f"linked-{split}.npy"))
    # Runs of release 0.3.0 did not note their rows' documents.
    noted = next(options.out.glob(f"*/seed-*/documents-{split}.npy"), None)
    documents = np.array(open_array(noted, len(linked))) if noted else np.arange(len(linked))
    return Report(
        score=task.main_score,
        split=split,
        seeds=list(seeds),
        all_rows=subset(np.ones_like(linked)),
        linked_rows=subset(linked) if linked.any() else None,
        other_scores={
            name: {arm: ArmScore.of(np.array([metrics[arm, seed][split][name] for seed in seeds])) for arm in ARMS}
            for name in metrics["graph", seeds[0]][split]
            if name != task.main_score
        },
        training_loss=_curves(options, seeds, "metrics.jsonl", "loss"),
        dev_score=_curves(options, seeds, "validation.jsonl", task.main_score),
    )


def run_comparison(options: CompareOptions) -> Report | None:
    """Runs or resumes every run, on every rank. Rank 0 gets the report. Raises Stopped if a run ends early."""
    started, seeds = time.monotonic(), range(options.seed, options.seed + options.seeds)
    _check_outputs(options)
    if not RunFolder(_folder(options, "graph", seeds[0])).exists():
        _require_graph(options)
    if not (options.out / FORMAT.file).exists():
        FORMAT.write(options.out, {})
    shared: dict[str, Any] = {field.name: getattr(options, field.name) for field in fields(FinetuneOptions)}
    metrics = {}
    for number, (seed, arm) in enumerate(product(seeds, ARMS), 1):
        logger.info("Run %d of %d: %s, seed %d.", number, len(seeds) * len(ARMS), ARMS[arm].lower(), seed)
        own: dict[str, Any] = CHANGES[arm] | {"seed": seed, "out": _folder(options, arm, seed)}
        if options.max_minutes is not None:
            own["max_minutes"] = max(options.max_minutes - (time.monotonic() - started) / 60, 0)
        metrics[arm, seed] = finetune(FinetuneOptions(**shared | own))
    if None in metrics.values():
        return None
    report = _report(options, seeds, metrics)
    FORMAT.write(options.out, report.to_json())
    if options.html:
        _check_outputs(options)
        write_text(options.html, report.html())
    return report


def compare(task: str, *, init: StrPath, train: StrPath, out: StrPath, **options: Any) -> Report | None:
    """Fine-tunes with the graph, without it and with shuffled entities. `options` are those of `dkplm compare`.

    Calling it again resumes. Under a launcher, the ranks other than 0 get None.
    """
    options |= {"task": task, "init": str(init), "train": train, "out": out}
    options |= {name: Path(options[name]) for name in PATH_OPTIONS if options.get(name) is not None}
    return run_comparison(CompareOptions(**options))
