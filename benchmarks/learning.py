"""Whether a faster step learns as well, with real weights: `python -m benchmarks.learning DATA WORK [--save]`.

Runs that have ended in WORK are not repeated. Set OMP_NUM_THREADS=1: runs are timed by their CPU time.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean
from typing import Any, Literal
from unittest.mock import patch

from benchmarks.commands import CONTEXT
from benchmarks.quality.corpus import read_rows
from benchmarks.quality.data import Inputs
from benchmarks.tables import by_seed, report
from dkplm.cli.flags import run_with_flags
from dkplm.core.atomic import write_json
from dkplm.data.files import read_json
from dkplm.pretraining.job import Pretraining, pretrain
from dkplm.pretraining.options import PretrainOptions
from dkplm.training.engine import Engine

ROBERTA, DISTILBERT = "FacebookAI/roberta-base", "distilbert/distilbert-base-uncased"
SCHEDULES = {0.0: 80, 0.75: 112}
"""For each share of token dropping, the steps that take about the same time."""
FEWREL = {"task": "relation", "epochs": 6, "lr": 5e-5, "new_lr": 1e-4}
SEEDS, FEWREL_SEEDS = (0, 1, 2), (0, 1)
FP8_STEPS, WINDOW = 300, 50


def _pretrain(options: PretrainOptions) -> None:
    spent = {"seconds": 0.0, "tokens": 0.0}

    def step(engine: Engine, number: int, micro_batches: Any, *others: Any, real: Any = Engine.step) -> Any:
        started = time.process_time()
        result = real(engine, number, micro_batches, *others)
        spent["seconds"] += time.process_time() - started
        spent["tokens"] += sum(micro.counts["tokens"] for micro in micro_batches)
        return result

    def validate(job: Pretraining, engine: Engine, real: Any = Pretraining.validate) -> dict[str, float]:
        job.batches.rewriters = []
        return real(job, engine)

    # Only the last validation is read, and only its pass over the stored texts.
    with (
        patch.object(Engine, "step", step),
        patch.multiple(Pretraining, validate=validate, validates_at=lambda job, number: number == job.steps),
    ):
        pretrain(options)
    write_json(options.out.with_suffix(".json"), spent)


def _run(inputs: Inputs, name: str, backbone: str, **settings: Any) -> Path:
    if not (out := inputs.work / name).with_suffix(".json").exists():
        options = PretrainOptions(out=out, shards=(str(inputs.default_shards(backbone)),), keep=1, **settings)
        with ProcessPoolExecutor(1, CONTEXT) as pool:
            pool.submit(_pretrain, options).result()
    return out


def _judge(inputs: Inputs, share: float, seed: int) -> dict[str, float]:
    settings = {"steps": SCHEDULES[share], "token_dropping": share, "valid_samples": 1024, "seed": seed}
    run = _run(inputs, f"dropping-{SCHEDULES[share]}-{seed}", ROBERTA, **settings)
    scores = read_rows(run / "validation.jsonl")[-1]
    figures = {"Seconds": read_json(run.with_suffix(".json"))["seconds"], "MLM loss": scores["mlm_loss"]}
    figures["Selection"] = 100 * scores["selection_accuracy"]
    if seed in FEWREL_SEEDS:
        files = {"init": run, "train": inputs.few_rows(5), "test": inputs.fewrel["dev"]}
        tuned = inputs.run("finetune", f"{run.name}-fewrel", seed=seed, **files, **FEWREL)
        figures["FewRel"] = 100 * read_json(tuned / "metrics.json")["test"]["accuracy"]
    return figures


def dropping(inputs: Inputs, save: bool) -> None:
    rows, formats = [], {"Seconds": "{:.0f}", "MLM loss": "{:.3f}", "Selection": "{:.1f}", "FewRel": "{:.1f}"}
    for share, steps in SCHEDULES.items():
        judged = {seed: _judge(inputs, share, seed) for seed in SEEDS}
        figures = {name: by_seed({seed: of[name] for seed, of in judged.items() if name in of}) for name in formats}
        rows.append({"`--token-dropping`": share, "Steps": steps} | figures)
    report("learning-dropping", rows, formats | {"`--token-dropping`": "{:g}"}, save=save)


def fp8(inputs: Inputs, save: bool) -> None:
    settings = {"steps": FP8_STEPS, "batch_size": 4, "log_every": 1, "valid_samples": 256}
    runs = {name: _run(inputs, f"precision-{name}", DISTILBERT, precision=name, **settings) for name in ("bf16", "fp8")}
    curves = {name: [row["loss"] for row in read_rows(run / "metrics.jsonl")] for name, run in runs.items()}
    rows: list[dict[str, Any]] = [
        {"Loss": f"Steps {start + 1} to {start + WINDOW}"}
        | {name: mean(curve[start : start + WINDOW]) for name, curve in curves.items()}
        for start in range(0, FP8_STEPS, WINDOW)
    ]
    final = {name: read_rows(run / "validation.jsonl")[-1] for name, run in runs.items()}
    for key, label in (("loss", "Held out"), ("mlm_loss", "Held out, MLM alone")):
        rows.append({"Loss": label} | {name: scores[key] for name, scores in final.items()})
    rows = [row | {"Difference": row["fp8"] / row["bf16"] - 1} for row in rows]
    report(
        "learning-fp8",
        rows,
        {"bf16": "{:.3f}", "fp8": "{:.3f}", "Difference": "{:+.2%}"},
        save=save,
        seed=0,
        curves=curves,
    )


def main(
    data: Path, work: Path, /, parts: tuple[Literal["dropping", "fp8"], ...] = ("dropping", "fp8"), save: bool = False
) -> None:
    """Prints a table for each part.

    Args:
        data: The folder of public data sets.
        work: Where graphs, shards and runs go.
        parts: Which tables to make.
        save: Store them in benchmarks/results.
    """
    for part in parts:
        {"dropping": dropping, "fp8": fp8}[part](Inputs(data, work), save)


if __name__ == "__main__":
    run_with_flags(main)
