"""Times training steps, through the real loop on real shards, beside stock RoBERTa: `python -m benchmarks.step`."""

import gc
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import harmonic_mean, median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import step_stock
from benchmarks.commands import CONTEXT
from benchmarks.step_inputs import DROPPING, NAMES, StepInputs
from benchmarks.tables import report
from dkplm.cli.flags import run_with_flags
from dkplm.core.precision import Precision
from dkplm.finetuning.job import Finetuning
from dkplm.finetuning.options import FinetuneOptions
from dkplm.pretraining.job import Pretraining
from dkplm.pretraining.options import PretrainOptions
from dkplm.training.cluster import Cluster, join
from dkplm.training.job import Job
from dkplm.training.loop import open_loop
from dkplm.training.speed import StepTimer

Row = dict[str, Any]
Options = PretrainOptions | FinetuneOptions


OURS: dict[str, dict[str, Any]] = {
    "dkplm": {},
    "dropping": {"token_dropping": DROPPING},
    "fp8": {"precision": "fp8"},
    "both": {"token_dropping": DROPPING, "precision": "fp8"},
    "none": {"knowledge": "none"},
}
"""What each of our models changes. Otherwise a trial sets only its batch, its precision and the run's length."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One model, timed on one kind of batch."""

    model: str
    """stock, compiled, or one of OURS."""
    samples: str = "full"
    """full, short or fine-tuning."""
    batch_size: int
    precision: Precision = "bf16"
    cudnn: bool = True
    """Whether stock attention may use cuDNN, which torch prefers on Hopper."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    size: str
    warm_up: int
    steps: int
    """The timed steps, which follow the warm-up."""
    trials: tuple[Trial, ...]


ON_GPU = Plan(
    size="large",
    warm_up=5,
    steps=20,
    trials=(
        *(Trial(model=model, batch_size=128) for model in ("dkplm", "dropping", "none")),
        *(Trial(model=model, batch_size=128, cudnn=on) for model in ("stock", "compiled") for on in (True, False)),
        *(Trial(model=model, batch_size=32) for model in ("dkplm", "stock")),
        Trial(model="dkplm", samples="short", batch_size=128),
        # cuDNN would plan again for each new length.
        Trial(model="stock", samples="short", batch_size=128, cudnn=False),
        # Last, since a GPU without fp8 fails here.
        *(Trial(model=model, batch_size=128) for model in ("fp8", "both")),
    ),
)
ON_CPU = Plan(
    size="base",
    warm_up=1,
    steps=10,
    trials=(
        *(Trial(model=model, batch_size=4) for model in ("dkplm", "dropping", "stock")),
        Trial(model="stock", batch_size=4, precision="fp32"),
        *(Trial(model=model, samples="fine-tuning", batch_size=16) for model in ("dkplm", "stock")),
    ),
)


def prepare(inputs: StepInputs, plan: Plan) -> dict[Trial, Options]:
    """Writes the samples, and gives the options of each trial's run."""
    steps = plan.warm_up + plan.steps
    most = steps * max(trial.batch_size for trial in plan.trials)
    makers = {"full": inputs.full_shards, "short": inputs.short_shards, "fine-tuning": inputs.relation_rows}
    data = {name: makers[name](max(most, 400)) for name in sorted({trial.samples for trial in plan.trials})}

    def options(trial: Trial) -> Options:
        shared: dict[str, Any] = {"batch_size": trial.batch_size, "steps": steps}
        shared |= {"graph": inputs.graph.path, "out": inputs.work / "run", "log_every": 1, "precision": trial.precision}
        shared |= OURS.get(trial.model, OURS["none"])
        backbone, samples = str(inputs.backbone), data[trial.samples]
        if trial.samples == "fine-tuning":
            return FinetuneOptions(task="relation", init=backbone, train=samples, **shared)
        if trial.model in ("stock", "compiled"):
            # Other objectives insert markers, and stock would have to pad the samples for them.
            shared["objectives"] = ("mlm",)
        return PretrainOptions(shards=(str(samples),), backbone=backbone, valid_samples=0, **shared)

    return {trial: options(trial) for trial in plan.trials}


def _train(job: Job, cluster: Cluster, after_step: Callable[[], None]) -> list[Row]:
    """The product's own loop, without its closing checkpoint. Gives the rows of metrics.jsonl."""
    try:
        with open_loop(job, cluster) as loop:

            def step(*arguments: Any, real: Any = loop.engine.step) -> Any:
                result = real(*arguments)
                after_step()
                return result

            with patch.object(loop.saver, "start"), patch.object(loop.engine, "step", step):
                loop.train()
        return job.run.metrics.read()
    finally:
        shutil.rmtree(job.run.path, ignore_errors=True)


def measure(trial: Trial, options: Options, warm_up: int, after_step: Callable[[], None] = lambda: None) -> Row:
    """Only tokens that are not padding count. One thread is timed by its CPU time, so a busy machine matters less."""
    gc.collect()
    with join(options.timeout_minutes, None) as cluster:
        on_gpu = cluster.device.type == "cuda"
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        clock = time.process_time if torch.get_num_threads() == 1 and not on_gpu else time.perf_counter
        with patch.object(StepTimer, "clock", clock):
            job = Pretraining(options) if isinstance(options, PretrainOptions) else Finetuning(options)
            if isinstance(job, Finetuning):
                job.prepare(cluster)
            if trial.model in ("stock", "compiled"):
                rows = step_stock.train(job, options, cluster, compiled=trial.model == "compiled", cudnn=trial.cudnn)
            else:
                rows = _train(job, cluster, after_step)
    rows, share = rows[warm_up:], job.token_dropping if isinstance(job, Pretraining) and trial.model in OURS else 0.0
    speeds, dropping = [row["tokens_per_second"] for row in rows], max(int(share * job.steps) - warm_up, 0)
    # A run's last steps drop no tokens. Each kind of step counts at its median, and by its share of a long run.
    kinds = [
        (median(some), weight) for some, weight in ((speeds[:dropping], share), (speeds[dropping:], 1 - share)) if some
    ]
    figures: Row = {"tokens_per_second": harmonic_mean(*zip(*kinds, strict=True)), "steps": speeds}
    figures |= {name: float(np.mean([row[name] for row in rows])) for name in ("data_wait", "mfu") if name in rows[0]}
    return vars(trial) | figures | ({"peak_bytes": torch.cuda.max_memory_allocated()} if on_gpu else {})


def run(inputs: StepInputs, plan: Plan) -> list[Row]:
    """A row for each trial, which has a process of its own."""
    rows = []
    for trial, options in prepare(inputs, plan).items():
        with ProcessPoolExecutor(1, CONTEXT) as pool:
            rows.append({"backbone": plan.size} | pool.submit(measure, trial, options, plan.warm_up).result())
    return rows


def compare(rows: list[Row]) -> list[Row]:
    """Each of DKPLM's speeds beside those of stock on the same batches. Stock is taken at its faster attention."""

    def stock(ours: Row, precision: str) -> float | None:
        same = {"model": "stock", "precision": precision, "samples": ours["samples"], "batch_size": ours["batch_size"]}
        return max((row["tokens_per_second"] for row in rows if same.items() <= row.items()), default=None)

    table = []
    for ours in (row for row in rows if row["model"] in OURS):
        speed, same, fp32 = ours["tokens_per_second"], stock(ours, ours["precision"]), stock(ours, "fp32")
        table.append(
            {"Samples": ours["samples"].capitalize(), "Batch": ours["batch_size"], "Model": NAMES[ours["model"]]}
            | {"Tokens a second": speed, "Stock in bf16": same}
            | {"Times stock": same and speed / same, "Times stock in fp32": fp32 and speed / fp32}
        )
    return table


def main(data: Path | None = None, graph: Path | None = None, models: tuple[str, ...] = (), save: bool = False) -> None:
    """Times RoBERTa-large on a GPU, or else RoBERTa-base on the CPU.

    Args:
        data: A folder with wikiextractor/ and fewrel/, for real text. Without it, the words are random.
        graph: A graph, for real degrees and relations. Without it, a synthetic one stands in.
        models: Which of dkplm, dropping, fp8, both, none, stock and compiled to time. By default, the device's plan.
        save: Store the table in benchmarks/results/.
    """
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    plan = ON_GPU if device else ON_CPU
    plan = replace(plan, trials=tuple(trial for trial in plan.trials if not models or trial.model in models))
    with tempfile.TemporaryDirectory() as work:
        rows = run(StepInputs(Path(work), plan.size, data, graph), plan)
    formats = dict.fromkeys(("Times stock", "Times stock in fp32"), "{:.2f}")
    details = {"device": device} if device else {"threads": torch.get_num_threads()}
    report(f"step-{'gpu' if device else 'cpu'}", compare(rows), formats, save=save, trials=rows, **details)


if __name__ == "__main__":
    run_with_flags(main)
