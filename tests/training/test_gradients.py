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


def add_one_dtype(totals, others, *more, real=torch._foreach_add_, **options):
    """With two dtypes, a GPU would launch a kernel for each tensor."""
    assert isinstance(others, int) or totals[0].dtype == others[0].dtype
    return real(totals, others, *more, **options)


def gradient_norm(environment, config, out):
    os.environ.update(environment)
    options = TrainingOptions(out=out, deepspeed_config=config, precision="bf16")
    with join(options.timeout_minutes, None) as cluster:
        plan = BatchPlan(rank=cluster.rank, ranks=cluster.ranks, batch_size=cluster.ranks * PASSES, most_samples=1)
        settings = read_settings(options, cluster.device)
        model = nn.Linear(4, 1, bias=False)
        torch._foreach_add_ = add_one_dtype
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


def check_alignment(config, out):
    os.environ.update(rank_environments(1)[0])
    options = TrainingOptions(out=out, deepspeed_config=config, precision="bf16")
    with join(options.timeout_minutes, None) as cluster:
        model = nn.Sequential(nn.Linear(3, 5), nn.Linear(5, 7), nn.Linear(7, 1))
        settings, before = read_settings(options, cluster.device), model[1].bias.bfloat16()
        engine = Engine(model, lambda out, _: {"loss": out.sum()}, settings, options, cluster, BatchPlan(batch_size=1))
        micro = MicroBatch(inputs={"input": torch.ones(1, 3).bfloat16()}, counts={"loss": 1})
        engine.step(1, [micro], 1000.0)
    assert {parameter.data_ptr() % 16 for parameter in model.parameters()} == {0}
    assert (model[1].bias != before).all()


@pytest.mark.parametrize("config", ["zero1", "zero2"])
def test_parameters_of_odd_sizes_stay_aligned_in_zeros_buffer(tmp_path, config):
    process = CONTEXT.Process(target=check_alignment, args=(config, tmp_path))
    process.start()
    process.join()
    assert process.exitcode == 0
