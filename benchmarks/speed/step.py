"""Times whole training steps, through the real loop on real shards, beside stock RoBERTa."""

import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from benchmarks.commands import CONTEXT
from benchmarks.speed import step_stock
from benchmarks.speed.step_inputs import StepInputs
from dkplm.finetuning.job import finetune
from dkplm.finetuning.options import FinetuneOptions
from dkplm.pretraining.job import pretrain
from dkplm.pretraining.options import PretrainOptions
from dkplm.storage.metrics_log import MetricsLog

Options = PretrainOptions | FinetuneOptions


@dataclass(frozen=True, kw_only=True)
class Plan:
    size: str
    warm_up: int
    steps: int
    cases: tuple[tuple[str, int, tuple[str, ...]], ...]
    """The samples (full, short or fine-tuning), the batch size, and the models to time."""


ON_GPU = Plan(
    size="large",
    warm_up=5,
    steps=25,
    cases=(
        ("full", 128, ("dkplm", "dkplm, no knowledge", "stock", "stock, compiled")),
        ("full", 32, ("dkplm", "stock")),
        ("short", 128, ("dkplm", "stock")),
    ),
)
ON_CPU = Plan(
    size="base", warm_up=1, steps=4, cases=(("full", 8, ("dkplm", "stock")), ("fine-tuning", 16, ("dkplm", "stock")))
)


def _train(options: Options, model: str, warm_up: int) -> dict[str, Any]:
    if model.startswith("stock"):
        rows = step_stock.train(replace(options, knowledge="none"), compiled=model.endswith("compiled"))
    else:
        options = replace(options, knowledge="attention" if model == "dkplm" else "none")
        pretrain(options) if isinstance(options, PretrainOptions) else finetune(options)
        rows = MetricsLog(options.out / "metrics.jsonl").read(10**9)
        shutil.rmtree(options.out)
    rows = rows[warm_up:]
    low, median, high = np.quantile([row["tokens_per_second"] for row in rows], [0.2, 0.5, 0.8]).tolist()
    shares: dict[str, float] = {
        name: float(np.mean([row[name] for row in rows])) for name in ("data_wait", "mfu") if name in rows[0]
    }
    peak = {"peak_bytes": torch.cuda.max_memory_allocated()} if torch.cuda.is_available() else {}
    return {
        "tokens_per_second_p20": low,
        "tokens_per_second_p50": median,
        "tokens_per_second_p80": high,
        **shares,
        **peak,
    }


def run(inputs: StepInputs, plan: Plan) -> list[dict[str, Any]]:
    """A row for each case and model. Each has a process of its own, and only tokens that are not padding count."""
    most = plan.steps * max(batch for _, batch, _ in plan.cases)
    makers = {"full": inputs.full_shards, "short": inputs.short_shards, "fine-tuning": inputs.relation_rows}
    data = {name: makers[name](max(most, 400)) for name in {name for name, _, _ in plan.cases}}
    results = []
    for samples, batch, models in plan.cases:
        shared: dict[str, Any] = {"batch_size": batch, "micro_batch_size": batch, "steps": plan.steps, "log_every": 1}
        shared |= {"graph": inputs.graph.path, "out": inputs.work / "run"}
        options: Options
        if samples == "fine-tuning":
            options = FinetuneOptions(task="relation", init=str(inputs.backbone), train=data[samples], **shared)
        else:
            options = PretrainOptions(
                shards=(str(data[samples]),), backbone=str(inputs.backbone), valid_samples=0, **shared
            )
        for model in models:
            with ProcessPoolExecutor(1, CONTEXT) as pool:
                figures = pool.submit(_train, options, model, plan.warm_up).result()
            results.append({"backbone": plan.size, "samples": samples, "batch_size": batch, "model": model, **figures})
    return results
