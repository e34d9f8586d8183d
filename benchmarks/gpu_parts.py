"""The parts of `python -m benchmarks.gpu`. Each runs in a process of its own, and reports each row as it gets it."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
import torch

from benchmarks import sgnn, sgnn_workloads, step
from benchmarks.tables import ROOT
from dkplm.graph.store import Graph

Row = dict[str, Any]
Report = Callable[[Row], None]

REHEARSAL = step.Plan(
    size="toy",
    warm_up=1,
    steps=1,
    trials=tuple(
        replace(trial, batch_size=2)
        for trial in step.ON_GPU.trials
        if trial.batch_size == 128 and (trial.cudnn or trial.model != "compiled")
    ),
)
NEED_NO_GPU = ("test_compile.py", "test_benchmark.py", "test_counts.py")


class _Outcomes:
    """A pytest plugin that reports each test's outcome."""

    def __init__(self, report: Report, most: int | None) -> None:
        self.report, self.most = report, most

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = items[: self.most]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.report({"test": report.nodeid, "outcome": report.outcome, "seconds": report.duration})


def run_tests(folder: str, rehearse: bool, report: Report) -> None:
    """A rehearsal runs the tests of tests/cuda on the CPU, and only the first few of any other folder."""
    if rehearse:
        os.environ["DKPLM_REHEARSAL"] = "1"
    outcomes = _Outcomes(report, most=3 if rehearse and folder != "tests/cuda" else None)
    flags = ["-v", "-p", "no:cacheprovider", *(f"--ignore-glob=*/{name}" for name in NEED_NO_GPU)]
    if not rehearse and folder != "tests/cuda":
        # Most of these tests' time is Triton's compiler, which uses one core.
        flags += ["-n", str(min(8, len(os.sched_getaffinity(0))))]
    if code := pytest.main([str(ROOT / folder), *flags], [outcomes]):
        raise AssertionError(f"pytest ended with status {code}.")


def time_steps(trials: dict[step.Trial, step.Options], warm_up: int, models: tuple[str, ...], report: Report) -> None:
    for trial, options in trials.items():
        if trial.model in models:
            report(step.measure(trial, options, warm_up))


def profile_step(trial: step.Trial, options: step.Options, warm_up: int, out: Path, report: Report) -> None:
    """The costliest operators and kernels of one step. The whole trace goes to a file that Perfetto opens."""
    schedule = torch.profiler.schedule(wait=warm_up, warmup=1, active=1, repeat=1)
    with torch.profiler.profile(schedule=schedule) as profiler:

        def after_step() -> None:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            profiler.step()

        step.measure(trial, replace(options, steps=warm_up + 2), warm_up, after_step)
    profiler.export_chrome_trace(str(out / "profile-trace.json.gz"))
    rows = [
        {"name": event.key, "calls": event.count}
        | {"device_ms": event.self_device_time_total / 1e3, "host_ms": event.self_cpu_time_total / 1e3}
        for event in profiler.key_averages()
    ]
    for row in sorted(rows, key=lambda row: (-row["device_ms"], -row["host_ms"]))[:60]:
        report(row)


def time_sgnn(graph: Path, rehearse: bool, report: Report) -> None:
    """The compiled peers come last, so that the time limit cannot cost the others."""
    device, workloads = torch.device("cpu" if rehearse else "cuda"), list(sgnn_workloads.WORKLOADS)
    compiled = {name: peer for name, peer in sgnn.ON_GPU.items() if name.startswith("compiled")}
    eager = {name: peer for name, peer in sgnn.ON_GPU.items() if name not in compiled}
    if rehearse:
        sgnn.REPEATS, sgnn.COPY_BYTES = (1, 1), 1024
        workloads, compiled = [sgnn_workloads.Workload(name="toy", sequences=2, mentions=2, cap=3)], {}
    for peers, bandwidth in ((eager, sgnn.copy_bandwidth(device)), (compiled, None)):
        for workload in workloads:
            for row in sgnn.compare(Graph(graph), workload, peers, device, torch.bfloat16, bandwidth):
                report(row)
