"""Gradients of bf16 weights are summed in fp32."""

import os

import pytest
import torch
from torch import nn

from benchmarks.commands import CONTEXT
from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.training.cluster import join
from dkplm.training.deepspeed_config import read_settings
from dkplm.training.engine import Engine
from dkplm.training.options import TrainingOptions
from tests.launch import rank_environments

SMALL, PASSES = 2**-9, 34
"""In bf16, 1 + SMALL rounds to 1."""


def gradient_norm(environment, config, out):
    os.environ.update(environment)
    options = TrainingOptions(out=out, deepspeed_config=config, precision="bf16")
    with join(options.timeout_minutes, None) as cluster:
        plan = BatchPlan(rank=cluster.rank, ranks=cluster.ranks, batch_size=cluster.ranks * PASSES, most_samples=1)
        settings = read_settings(options, cluster.device)
        model = nn.Linear(4, 1, bias=False)
        engine = Engine(model, lambda output, _: {"loss": output.float().sum()}, settings, options, cluster, plan)
        # A weight's gradient is the sum of its inputs. The first pass holds the whole denominator.
        rows = [(1.0, 1), *[(SMALL, 0)] * (PASSES - 2), (0.0, 0)]
        micro_batches = [
            MicroBatch(inputs={"input": torch.tensor([[value, 0, 0, 0]]).bfloat16()}, counts={"loss": count})
            for value, count in rows
        ]
        norms = [engine.step(step, micro_batches, 1.0)().gradient_norm for step in (1, 2)]
    assert norms == pytest.approx([1 + 32 * SMALL] * 2, abs=1e-6)


@pytest.mark.parametrize(
    ("ranks", "config"), [(1, "zero1"), (2, "zero1"), (2, "zero2"), (2, "zero3"), (1, "zero3-offload")]
)
def test_small_gradients_survive_accumulation(tmp_path, ranks, config):
    processes = [
        CONTEXT.Process(target=gradient_norm, args=(own, config, tmp_path)) for own in rank_environments(ranks)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * ranks
