"""Counts a step of each shipped recipe, as the product itself sets it up for H100s, on real text."""

from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks import host
from benchmarks.count_inputs import placed
from benchmarks.count_trace import trace_step
from benchmarks.host import HostCase
from benchmarks.quality.data import Inputs
from benchmarks.tables import ROOT
from dkplm.batching.loader import BatchPlan
from dkplm.cli.train import parse
from dkplm.finetuning.job import Finetuning
from dkplm.finetuning.options import FinetuneOptions
from dkplm.pretraining.job import Pretraining
from dkplm.pretraining.options import PretrainOptions
from dkplm.training.cluster import Cluster, join
from dkplm.training.deepspeed_config import read_settings
from dkplm.training.memory import token_budget

H100_BYTES = 85e9
GPUS = {"roberta-large-cluster": 32}
"""The other recipes are counted on one."""
BASE = "FacebookAI/roberta-base"
FORMATS = {"Tokens a GPU": "{:,.0f}", "Passes": "{:.1f}", "GPU ms": "{:.1f}", "Host ms": "{:.1f}", "Ratio": "{:.2f}"}

Job = Pretraining | Finetuning


def _jobs(inputs: Inputs, out: Path, cluster: Cluster) -> Iterator[tuple[str, Job]]:
    """TACRED and FIGER are not public, so FewRel's and Open Entity's rows stand in for theirs."""
    for file in sorted(ROOT.glob("pretrain/*.yaml")):
        flags = ["--config", file.stem, "--out", str(out / file.stem), "--shards"]
        backbone = parse(PretrainOptions, "pretrain", [*flags, "any"]).backbone or BASE
        # The two sizes of RoBERTa have one tokenizer.
        shards = inputs.default_shards(BASE if "roberta" in backbone else backbone)
        options = parse(PretrainOptions, "pretrain", [*flags, str(shards)])
        yield file.stem, Pretraining(options, gpus=GPUS.get(file.stem, 1))
    for file in sorted(ROOT.glob("finetune/*.yaml")):
        flags = ["--config", file.stem, "--out", str(out / file.stem), "--init", BASE, "--graph", str(inputs.graph())]
        files = inputs.fewrel if file.stem in ("fewrel", "tacred") else inputs.open_entity
        job = Finetuning(parse(FinetuneOptions, "finetune", [*flags, "--train", str(files["train"])]))
        job.prepare(cluster)
        yield file.stem, job


def _row(name: str, job: Job) -> tuple[HostCase, dict[str, Any]]:
    """What the host does for a pass, and the recipe's other figures. An epoch's short last step is left out."""
    options, config, ranks = job.options, job.model.config, GPUS.get(name, 1)
    config.kernel = "triton"
    settings = read_settings(options, torch.device("cpu"), "bf16")
    plan = BatchPlan(
        ranks=ranks,
        batch_size=job.order.batch_size,
        most_tokens=token_budget(job.model, settings, ranks, H100_BYTES),
        most_samples=options.micro_batch_size,
    )
    model, pretrains = placed(job.model, "meta"), isinstance(job, Pretraining)

    steps = [job.micro_batches(plan, step) for step in (1, 2, 3)[: job.order.steps_per_epoch - 1]]
    case = HostCase(
        job="pre-training" if pretrains else "fine-tuning",
        layers=config.num_hidden_layers,
        config=options.deepspeed_config,
        paper=config.scorer == "paper",
        reduces=ranks > 1,
    )
    traces = [trace_step(model, [micro.to("meta") for micro in step]) for step in steps]
    return case, {
        "Recipe": f"`{name}`",
        "GPUs": ranks,
        "Batch": plan.batch_size,
        "Tokens a GPU": mean(sum(micro.counts["tokens"] for micro in step) for step in steps),
        "Passes": mean(map(len, steps)),
        "GPU ms": mean(trace.summary()["modelled_ms"] for trace in traces),
    }


def rows(data: Path, work: Path) -> list[dict[str, Any]]:
    with TemporaryDirectory() as out, join(10, None) as cluster:
        counted = [_row(name, job) for name, job in _jobs(Inputs(data, work), Path(out), cluster)]
    times = host.measure([case for case, _ in counted])
    for case, row in counted:
        row["Host ms"] = row["Passes"] * times[case]["p50"]
        row["Ratio"] = row["GPU ms"] / row["Host ms"]
    return [row for _, row in counted]
