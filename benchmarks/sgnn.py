"""Times the two-hop S-GNN, forward and backward, beside its peers: `python -m benchmarks.sgnn --graph GRAPH`.

Beside the two backends, `pyg` is Eq. 4-8 edge by edge in PyTorch Geometric. `dense` pads every segment to the longest,
as the authors' code does, but has our two identities, and is skipped where it cannot fit. The reference and `dense`
also run under `torch.compile`, with dynamic shapes. The memory floor is the bytes that the aggregations must move, over
the measured copy bandwidth: with each distinct row read once, and with a row read for every edge.

The workload `paper` has 32 sequences of 8 mentions, and a cap of 20 edges. `large` has 256 of 32, and a cap of 64.
`hubs` is `paper` with no cap, and with the largest hub.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.table import Table

from benchmarks import sgnn_peers as peers
from benchmarks.sgnn_workloads import WORKLOADS, Problem, Workload, make_problem, synthetic_graph
from benchmarks.tables import quantiles, report
from dkplm.cli.flags import run_with_flags
from dkplm.cli.main import user_errors
from dkplm.core.atomic import refuse_existing, write_json
from dkplm.graph.store import Graph
from dkplm_kernels import check_kernels

Row = dict[str, Any]
Implementations = dict[str, Callable[[Problem], peers.Forward]]

ON_CPU: Implementations = {
    "reference": partial(peers.ours, backend="reference"),
    "pyg": peers.pyg,
    "dense": peers.dense,
}
ON_GPU: Implementations = {
    "triton": partial(peers.ours, backend="triton"),
    **ON_CPU,
    "compiled reference": partial(peers.ours, backend="reference", compiled=True),
    "compiled dense": partial(peers.dense, compiled=True),
}
SECONDS = 1.0
"""How long each row is timed for, within the bounds of REPEATS."""
REPEATS = (5, 200)
COPY_BYTES = 2**28
"""Several times any GPU's cache."""


def time_calls(call: Callable[[], object], device: torch.device) -> Row:
    """Quantiles of the wall time, or of one thread's CPU time. On a GPU each call starts with a cold cache."""
    on_gpu = device.type == "cuda"
    clock = time.perf_counter if on_gpu or torch.get_num_threads() > 1 else time.process_time
    synchronize = partial(torch.cuda.synchronize, device) if on_gpu else lambda: None
    sweeper = torch.empty(COPY_BYTES if on_gpu else 0, dtype=torch.uint8, device=device)
    call()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
    resident = torch.cuda.memory_allocated(device) if on_gpu else 0
    seconds: list[float] = []
    while len(seconds) < REPEATS[0] or (len(seconds) < REPEATS[1] and sum(seconds) < SECONDS):
        sweeper.zero_()
        synchronize()
        start = clock()
        call()
        synchronize()
        seconds.append(clock() - start)
    times = {f"ms_{name}": 1e3 * value for name, value in quantiles(seconds).items()}
    peak = torch.cuda.max_memory_allocated(device) - resident if on_gpu else None
    return {**times, "repeats": len(seconds), "peak_bytes": peak}


def copy_bandwidth(device: torch.device) -> float:
    """Bytes read and written a second."""
    # Long enough that the launch is a small part of it.
    source = torch.zeros(8 * COPY_BYTES, dtype=torch.uint8, device=device)
    return 2 * source.nbytes / (time_calls(partial(torch.empty_like(source).copy_, source), device)["ms_p50"] / 1e3)


def measure(name: str, forward: peers.Forward, problem: Problem, expected: torch.Tensor) -> Row:
    """Times one implementation, once its output is known to be right."""
    error = float((forward().detach().float() - expected.float()).norm() / expected.float().norm())
    # The forms round at different places, a few times in each of two layers.
    if not error <= max(1e-4, 4 * torch.finfo(expected.dtype).eps):
        raise AssertionError(f"{name} differs from the reference by {error:.1e} of its norm, so it was not timed.")
    inputs = [problem.text, *(parameter for layer in problem.layers for parameter in layer)]
    upstream = torch.ones_like(expected)
    timing = time_calls(lambda: torch.autograd.grad(forward(), inputs, upstream, allow_unused=True), expected.device)
    return {**timing, "relative_error": error}


def compare(
    graph: Graph,
    workload: Workload,
    implementations: Implementations,
    device: torch.device,
    dtype: torch.dtype,
    bandwidth: float | None,
) -> list[Row]:
    """A row for each implementation, and given a bandwidth, two for the memory floor."""
    problem = make_problem(graph, workload, device, dtype)
    expected = peers.ours(problem, backend="reference")().detach()
    results = {}
    for name, prepare in implementations.items():
        try:
            results[name] = measure(name, prepare(problem), problem, expected)
        except peers.UnavailableError as reason:
            results[name] = {"skipped": str(reason)}
        except torch.OutOfMemoryError:
            results[name] = {"skipped": "out of memory"}
    if bandwidth:
        for name, cached in {"memory floor": True, "memory floor, a row an edge": False}.items():
            size = peers.bytes_to_move(problem, cached=cached)
            results[name] = {"ms_p50": 1e3 * size / bandwidth, "bytes": size, "bytes_per_second": bandwidth}
    shape = {
        "dtype": str(dtype).removeprefix("torch."),
        "edges": sum(len(block.entity) for block in problem.blocks),
        "segments": sum(len(block.sequence) for block in problem.blocks),
        "longest_segment": int(problem.blocks[0].offsets.diff().max()),
    }
    return [{"workload": workload.name, "implementation": name, **shape, **result} for name, result in results.items()]


def run(device: torch.device, graph: Path | None) -> list[Row]:
    """One row a workload and implementation. One that could not run has `skipped` in place of its times.

    A GPU runs everything, in bf16. A CPU runs `paper`, in fp32. With no graph, a synthetic one stands in.
    """
    with tempfile.TemporaryDirectory() as folder:
        source = synthetic_graph(Path(folder)) if graph is None else Graph(graph)
        if device.type == "cuda":
            check_kernels(device, torch.bfloat16, 100)
            bandwidth = copy_bandwidth(device)
            tables = [compare(source, workload, ON_GPU, device, torch.bfloat16, bandwidth) for workload in WORKLOADS]
            name = torch.cuda.get_device_name(device)
        else:
            tables = [compare(source, WORKLOADS[0], ON_CPU, device, torch.float32, None)]
            name = f"cpu, threads: {torch.get_num_threads()}"
    setting = {
        "graph": "synthetic" if graph is None else source.fingerprint,
        "device": name,
        "torch": version("torch"),
        "triton": version("triton"),
    }
    return [row | setting for rows in tables for row in rows]


def show(rows: list[Row]) -> None:
    title = f"{rows[0]['device']}, {rows[0]['dtype']}, graph {rows[0]['graph']}"
    table = Table("workload", "edges", "implementation", "median ms", "20% to 80%", "peak MB", title=title)
    for row in rows:
        table.add_row(
            row["workload"],
            f"{row['edges']:,}",
            row["implementation"],
            row.get("skipped") or f"{row['ms_p50']:.3f}",
            f"{row['ms_p20']:.3f} to {row['ms_p80']:.3f}" if "ms_p20" in row else "",
            f"{row['peak_bytes'] / 1e6:,.0f}" if row.get("peak_bytes") else "",
        )
    Console().print(table)


def main(graph: Path | None = None, device: str | None = None, out: Path | None = None, save: bool = False) -> None:
    """Times the two-hop S-GNN, forward and backward, beside its peers.

    Args:
        graph: A graph folder, for its degrees and relations. Without one, a synthetic graph stands in.
        device: Where to run. The default is the GPU, if there is one.
        out: A new file for the rows, as JSON.
        save: Store a CPU's table for the docs.
    """
    if out:
        refuse_existing(out)
    rows = run(torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu")), graph)
    show(rows)
    if out:
        write_json(out, rows)
    if save and rows[0]["implementation"] == "reference":
        table = [
            {
                "Implementation": f"`{row['implementation']}`",
                "Median ms (20% to 80%)": {f"p{at}": row[f"ms_p{at}"] for at in (20, 50, 80)},
                "Times the reference's": row["ms_p50"] / rows[0]["ms_p50"],
            }
            for row in rows
            if "skipped" not in row
        ]
        formats = dict.fromkeys(("Median ms (20% to 80%)", "Times the reference's"), "{:.1f}")
        report("sgnn-cpu", table, formats, save=True, graph=rows[0]["graph"])


if __name__ == "__main__":
    with user_errors():
        run_with_flags(main)
