"""The GPU code path, traced on meta tensors: no step waits for the device, and the counted figures stay in bounds."""

import pytest
import torch

from benchmarks.count_inputs import CountInputs
from benchmarks.count_trace import StepFaultError, tracing
from benchmarks.counts import trace
from dkplm_kernels import add_norm

UNFUSED_SAVED_GB = 28.85
"""Release 0.2.0's activations at batch 128, by the same count."""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return CountInputs(tmp_path_factory.mktemp("counts"), "large", 128)


def test_a_pretraining_step_meets_its_budgets(inputs):
    ours, none, stock = (trace(inputs, name, "pre-training", 128).summary() for name in ("dkplm", "none", "stock"))
    assert ours["host_waits"] == none["host_waits"] == 0
    assert ours["operators"] <= 1300
    assert ours["other_gb"] <= 70
    assert ours["saved_gb"] <= 0.75 * UNFUSED_SAVED_GB
    assert ours["modelled_ms"] <= min(stock["modelled_ms"] / 1.3, none["modelled_ms"] * 1.03)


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
        add_norm(x, vector, x, vector, vector, 1e-5, 0.1, backend="triton").grad_fn.apply(x)
    matrix, partials = 4 * rows * width, 4 * 2 * 132 * 3 * width
    expected = [4 * matrix + 4 * rows + 12 * width, 4 * matrix + 4 * rows + 4 * width + partials, partials + 12 * width]
    assert (counted.operators, [kernel.bytes for kernel in counted.kernels]) == (2, expected)
    assert counted.saved_bytes == matrix + 4 * rows
