"""Times what the host does for a pass on a GPU, with no GPU: `python -m benchmarks.host`.

The real engine trains a model of the real depth, on the GPU's code path, but so narrow and on so few tokens that the
arithmetic takes no time. Triton's Python runs up to the driver's call. That call and flash attention do nothing.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import orjson
import torch
import triton
from torch import Tensor
from triton.backends.compiler import GPUTarget

from benchmarks.count_inputs import CountInputs
from benchmarks.count_trace import on_the_gpu_path
from benchmarks.step_inputs import NAMES
from benchmarks.tables import ROOT, quantiles, report
from dkplm.batching.loader import BatchPlan
from dkplm.cli.flags import run_with_flags
from dkplm.model.backbones.loading import quietly
from dkplm.training.cluster import Cluster, join
from dkplm.training.deepspeed_config import read_settings
from dkplm.training.engine import Engine
from dkplm.training.options import TrainingOptions
from dkplm_kernels import backend
from dkplm_kernels.fp8 import api as fp8

BUDGET_MS, STOCK_MS = 28, 18
"""Our budget for a pass of 24 layers under ZeRO-1, on a host on which stock takes this long in our engine."""
BUDGETED = "ZeRO-1"
ROUNDS, WARM_UP, REPEATS = 4, 2, 5


@dataclass(frozen=True, kw_only=True)
class HostCase:
    model: str = "dkplm"
    """dkplm, fp8, none or stock."""
    job: str = "pre-training"
    layers: int = 24
    config: str = "zero1"
    paper: bool = False
    drops_tokens: bool = False
    launches: bool = True
    """Whether to run Triton's own Python for each launch, which binds the arguments and finds the kernel."""
    reduces: bool = False
    """Whether DeepSpeed fills and reduces its buckets at stage 1, as it does on several GPUs."""


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _flash_forward(query: Tensor, *_: Any, **__: Any) -> tuple[Tensor, ...]:
    return torch.empty_like(query, memory_format=torch.contiguous_format), *(torch.empty(0) for _ in range(4))


def _cudnn_forward(query: Tensor, *_: Any, **__: Any) -> tuple[Any, ...]:
    return torch.empty_like(query), torch.empty(0), None, None, 0, 0, torch.empty(0), torch.empty(0), None


def _attention_backward(_grad: Tensor, *inputs: Any, **__: Any) -> tuple[Tensor, ...]:
    return tuple(torch.empty_like(part) for part in inputs[:3])


def _scaled_product(x: Tensor, weight: Tensor, *_: Any, out_dtype: torch.dtype, **__: Any) -> Tensor:
    return x.new_empty((x.shape[0], weight.shape[1]), dtype=out_dtype)


@contextmanager
def _idle_gpu() -> Iterator[None]:
    def compile_nothing(function: Any, key: Any, _signature: Any, device: int, *_: Any) -> Any:
        kernel = SimpleNamespace(run=_nothing, launch_metadata=_nothing, function=None, packed_metadata=None)
        return function.device_caches[device][0].setdefault(key, kernel)

    target = GPUTarget("cuda", 90, 32)
    driver = SimpleNamespace(get_current_device=int, get_current_stream=_nothing, get_current_target=lambda: target)
    triton.runtime.driver.set_active(driver)
    library = torch.library.Library("aten", "IMPL")
    for name, forward in (
        ("_flash_attention", _flash_forward),
        ("_scaled_dot_product_cudnn_attention", _cudnn_forward),
    ):
        library.impl(f"{name}_forward" if forward is _flash_forward else name, forward, "CPU")
        library.impl(f"{name}_backward", _attention_backward, "CPU")
    # oneDNN would spend longer choosing a kernel for these tiny products than a GPU's library does.
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    with on_the_gpu_path(
        (triton.JITFunction, "_do_compile", compile_nothing),
        (backend, "require_runnable", _nothing),
        (fp8, "has_tensor_cores", lambda _: True),
        (torch, "_scaled_mm", _scaled_product),
    ):
        yield


def _steps(case: HostCase, inputs: CountInputs, cluster: Cluster) -> Iterator[float]:
    """The CPU time of one step after another, in ms. Each has one pass, and the optimizer's update."""
    stock = case.model == "stock"
    options = TrainingOptions(out=Path(), deepspeed_config=case.config, precision="bf16")
    if stock:
        model, micro = inputs.stock(case.job, 2, "cpu")
    else:
        model, micro = inputs.dkplm(case.job, 2, case.model, "cpu", paper=case.paper, drops_tokens=case.drops_tokens)

    def sums(output: Any, _: Any) -> dict[str, Tensor]:
        return getattr(output, "sums", None) or {"loss": output.loss}

    plan = BatchPlan(ranks=1 + case.reduces, batch_size=2)
    engine = Engine(model, sums, read_settings(options, cluster.device), options, cluster, plan)
    stubs = [] if case.launches else [(triton.JITFunction, "run", _nothing)]
    while True:
        with on_the_gpu_path(*stubs):
            started = time.process_time()
            engine.step(1, [micro], rate=0.0)
            spent = time.process_time() - started
        yield 1e3 * spent


def _measure_here(cases: Sequence[HostCase]) -> list[list[float]]:
    with tempfile.TemporaryDirectory() as work, quietly(), join(10, None) as cluster:
        depths = {case.layers for case in cases}
        inputs = {layers: CountInputs(Path(work, str(layers)), "narrow", 2, layers) for layers in depths}
        with _idle_gpu():
            runs = [_steps(case, inputs[case.layers], cluster) for case in cases]
            times: list[list[float]] = [[] for _ in cases]
            # The cases take turns, so that a slow spell of the machine falls on all alike.
            for _ in range(ROUNDS):
                for steps, own in zip(runs, times, strict=True):
                    own += islice(steps, WARM_UP, WARM_UP + REPEATS)
    return times


def measure(cases: Sequence[HostCase]) -> dict[HostCase, dict[str, float]]:
    """Quantiles of each case's ms. They are timed in a new process, which has no GPU and no interpreter."""
    cases = list(dict.fromkeys(cases))
    settings = {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "benchmarks.host", "--cases", orjson.dumps(list(map(asdict, cases))).decode()]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | settings)
    return dict(zip(cases, map(quantiles, orjson.loads(printed.splitlines()[-1])), strict=True))


def main(save: bool = False) -> None:
    """Prints the host's time for a pass of 24 layers. Exits with 1 if it is over its budget.

    Args:
        save: Store the table for the docs.
    """
    models = {"dkplm": HostCase(), "dropping": HostCase(drops_tokens=True)}
    models |= {name: HostCase(model=name) for name in ("fp8", "stock")}
    columns: dict[str, dict[str, Any]] = {
        BUDGETED: {"launches": False},
        "With Triton's launcher": {},
        "And on several GPUs": {"reduces": True},
        "ZeRO-2, with the launcher": {"config": "zero2"},
    }
    times = measure([replace(case, **changes) for case in models.values() for changes in columns.values()])
    table = {name: {key: times[replace(case, **of)] for key, of in columns.items()} for name, case in models.items()}
    rows = [{"Model": NAMES[name]} | figures for name, figures in table.items()]
    report("host", rows, dict.fromkeys(columns, "{:.0f}"), save=save)
    ours, allowed = table["dkplm"][BUDGETED]["p50"], BUDGET_MS / STOCK_MS * table["stock"][BUDGETED]["p50"]
    if ours > max(allowed, BUDGET_MS):
        sys.exit(f"A pass takes {ours:.1f} ms. Its budget is {BUDGET_MS} ms, or {allowed:.1f} at this host's speed.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--cases"]:
        print(orjson.dumps(_measure_here([HostCase(**fields) for fields in orjson.loads(sys.argv[2])])).decode())
    else:
        run_with_flags(main)
