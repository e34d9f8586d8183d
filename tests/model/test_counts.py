"""The GPU code path, traced on meta tensors: no step waits for the device, and the counted figures stay in bounds."""

from unittest import mock

import pytest
import torch

from benchmarks import host
from benchmarks.count_inputs import CountInputs
from benchmarks.count_trace import StepFaultError, tracing
from benchmarks.counts import count, trace
from benchmarks.host import HostCase
from dkplm.model import attention
from dkplm.training import memory
from dkplm_kernels import add_norm

UNFUSED_SAVED_GB = 28.85
"""The activations of unfused layers at batch 128, by the same count."""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return CountInputs(tmp_path_factory.mktemp("counts"), "large", 128)


def test_a_pretraining_step_meets_its_budgets(inputs):
    names = "dkplm", "dropping", "both", "none", "stock", "compiled"
    ours, dropping, both, none, stock, compiled = (count(inputs, name, "pre-training", 128) for name in names)
    assert ours["host_waits"] == dropping["host_waits"] == both["host_waits"] == none["host_waits"] == 0
    assert ours["operators"] <= 1300
    assert ours["other_gb"] <= 70
    assert ours["saved_gb"] <= 0.75 * UNFUSED_SAVED_GB
    assert ours["modelled_ms"] <= min(stock["modelled_ms"] / 1.3, none["modelled_ms"] * 1.04)
    assert dropping["modelled_ms"] <= min(stock["modelled_ms"] / 1.6, compiled["modelled_ms"] / 1.25)
    assert both["modelled_ms"] <= stock["modelled_ms"] / 2
    assert compiled["matmul_tflop"] < 0.9 * stock["matmul_tflop"] and compiled["other_gb"] < 0.7 * stock["other_gb"]


def test_micro_batches_are_sized_by_the_memory_that_their_activations_take(inputs):
    model, _ = inputs.dkplm("pre-training", 1, "dkplm", "meta", paper=False, drops_tokens=False)
    saved = 1e9 * trace(inputs, "dkplm", "pre-training", 128).summary()["saved_gb"] / (128 * 256)
    assert saved < memory.token_bytes(model.config, 2, checkpointing=False) < 1.25 * saved

    def budget(gigabytes, stage=1, ranks=1, bf16=True):
        settings = {"bf16": {"enabled": bf16}, "zero_optimization": {"stage": stage, "offload_optimizer": None}}
        return memory.token_budget(model, settings, ranks, gigabytes * 1e9)

    # A pass on a small GPU still holds a fine-tuning batch of sentences, or several of them in fp32.
    assert budget(16) > 32 * 48 and budget(16, bf16=False) > 4 * 48
    assert budget(8) < budget(24) < budget(24, 3, 8) < budget(80) <= budget(140) == memory.MOST_TOKENS
    for gigabytes in (16, 24, 40, 80):
        assert 0.5 < (budget(gigabytes) * saved + 22 * model.num_parameters()) / (gigabytes * 1e9) < 0.8
    without = budget(24)
    model.encoder.gradient_checkpointing = True
    assert budget(24) > 5 * without


@pytest.mark.parametrize("kernel", ["triton", "reference"])
def test_no_forward_pass_sums_with_atomics(inputs, kernel):
    model, micro = inputs.dkplm("pre-training", 4, "dkplm", "meta", paper=False, drops_tokens=False)
    if kernel == "reference":
        # The S-GNN's own reference sums in fp64.
        model.config.kernel, model.dkplm.sgnn.forward = kernel, lambda text, *_: (entities, None, text)
        entities = torch.empty(len(micro.inputs["batch"].mention_token), 100, device="meta", dtype=torch.bfloat16)
    with tracing([]) as counted, mock.patch.object(attention, "grouped_attention", lambda query, *_: query):
        model.dkplm(micro.inputs["batch"], micro.inputs["labels"]["mlm"].tokens)
    assert not [one.name for one in counted.kernels if one.name.startswith(("index_add", "scatter_add"))]


def test_the_host_benchmark_runs_the_gpu_path_of_both_sides():
    cases = [HostCase(layers=2, drops_tokens=True, model=name) for name in ("fp8", "stock")]
    assert all(0 < times["p20"] <= times["p80"] for times in host.measure(cases).values())


@pytest.mark.parametrize("job", ["fine-tuning", "prediction"])
def test_other_jobs_never_wait_for_the_device(inputs, job):
    counted = trace(inputs, "dkplm", job, 4)
    assert counted.host_waits == []
    assert {"_flash_attention_forward", "normalise_rows", "activate"} <= {kernel.name for kernel in counted.kernels}


def test_planted_faults_are_caught():
    x = torch.empty(4, device="meta")
    for fault in (lambda: x + torch.zeros(4), lambda: x.index_select(0, torch.arange(2))):
        with pytest.raises(StepFaultError), tracing([]):
            fault()
    for fault in (lambda: float(x.sum()), lambda: bool(x.any()), x.cpu, x.nonzero, lambda: torch.ones(4).to("meta")):
        with tracing([]) as counted:
            fault()
        assert len(counted.host_waits) == 1


def test_an_operator_of_ours_counts_the_bytes_of_each_of_its_kernels():
    rows, width = 4096, 1024
    x, vector = (torch.empty(shape, device="meta", requires_grad=True) for shape in ((rows, width), (width,)))
    with tracing([vector]) as counted:
        add_norm(x, vector, x, vector, vector, 1e-5, 0.1, backend="triton").grad_fn.apply(x, None)
    matrix, partials = 4 * rows * width, 4 * 2 * 132 * 3 * width
    expected = [4 * matrix + 4 * rows + 12 * width, 4 * matrix + 4 * rows + 4 * width + partials, partials + 12 * width]
    assert (counted.operators, [kernel.bytes for kernel in counted.kernels]) == (2, expected)
    assert counted.saved_bytes == matrix + 4 * rows
