"""Counts a RoBERTa-large step on an H100, with no GPU. Only the host's time is measured."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import tyro

from benchmarks import count_recipes, host
from benchmarks.count_inputs import CountInputs
from benchmarks.count_trace import Trace, over_a_run, trace_step
from benchmarks.host import HostCase
from benchmarks.step_inputs import DROPPING, NAMES
from benchmarks.tables import markdown, report
from dkplm.cli.flags import run_with_flags
from dkplm.model.backbones.loading import quietly

CASES = {
    ("pre-training", 128): tuple(NAMES),
    ("fine-tuning", 32): ("dkplm", "stock"),
    ("prediction", 32): ("dkplm", "stock"),
}
COLUMNS = {
    "launches": "Launches",
    "matmul_tflop": "Matmul TFLOP",
    "other_gb": "Other GB",
    "saved_gb": "Saved GB",
    "modelled_ms": "GPU ms",
    "host_ms": "Host ms",
}
FORMATS = dict.fromkeys(COLUMNS.values(), "{:.1f}") | {"Launches": "{:,.0f}", "Times stock": "{:.2f}"}


def trace(inputs: CountInputs, name: str, job: str, batch_size: int, drops_tokens: bool = False) -> Trace:
    """A step of one pass. In prediction, that is the forward pass alone."""
    if name in ("stock", "compiled"):
        model, micro = inputs.stock(job, batch_size, "meta", masked_only=name == "compiled")
    else:
        model, micro = inputs.dkplm(job, batch_size, name, "meta", paper=False, drops_tokens=drops_tokens)
    counted = trace_step(model, [micro], training=job != "prediction")
    if name == "compiled":
        counted.fuse()
    return counted


def dropping_share(name: str) -> float:
    return DROPPING if name in ("dropping", "both") else 0.0


def count(inputs: CountInputs, name: str, job: str, batch_size: int) -> dict[str, float]:
    """The mean step of a run."""
    return over_a_run(lambda drops: trace(inputs, name, job, batch_size, drops).summary(), dropping_share(name))


def _add_host_times(job: str, results: dict[str, dict[str, float]]) -> None:
    same = {"dropping": "dkplm", "both": "fp8", "compiled": "stock"}

    def case(name: str, drops: bool) -> HostCase:
        return HostCase(model=same.get(name, name), job=job, drops_tokens=drops)

    shares = {name: dropping_share(name) for name in results}
    times = host.measure([case(name, drops) for name in results for drops in {False, shares[name] > 0}])
    for name, figures in results.items():
        figures["host_ms"] = over_a_run(lambda drops, name=name: times[case(name, drops)], shares[name])["p50"]  # type: ignore[misc]
    if "compiled" in results:
        # Compiled code cannot be made without a GPU, so its launches are priced as eager stock's.
        results["compiled"]["host_ms"] *= results["compiled"]["launches"] / results["stock"]["launches"]


def _kernel_rows(counted: Trace) -> list[dict[str, Any]]:
    by_name = defaultdict(list)
    for kernel in counted.kernels:
        by_name[kernel.name].append(kernel)
    rows: list[dict[str, Any]] = [
        {
            "Kernel": name,
            "Launches": len(kernels),
            "GB": sum(kernel.bytes for kernel in kernels) / 1e9,
            "Modelled ms": 1e3 * sum(kernel.seconds for kernel in kernels),
        }
        for name, kernels in by_name.items()
    ]
    return sorted(rows, key=lambda row: -row["Modelled ms"])


def main(
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
    kernels: bool = False,
    recipes: tuple[Path, Path] | None = None,
    save: bool = False,
) -> None:
    """Traces the GPU code path of DKPLM and of stock RoBERTa, prices each kernel, and times the host.

    Args:
        as_json: Print only pre-training at batch 128, as JSON with a key for each model.
        kernels: Print only DKPLM's pre-training step, with a row for each kind of kernel.
        recipes: The folder of public data sets, and one to work in. Count each shipped recipe on real text.
        save: Store the table for the docs.
    """
    device, first = "none: counted on meta tensors, and priced for an H100", next(iter(CASES))
    if recipes:
        report("step-recipes", count_recipes.rows(*recipes), count_recipes.FORMATS, save=save, device=device)
        return
    with tempfile.TemporaryDirectory() as work, quietly():
        inputs, results = CountInputs(Path(work), "large", first[1]), {}
        if kernels:
            print(markdown(_kernel_rows(trace(inputs, "dkplm", *first)), {"GB": "{:.2f}", "Modelled ms": "{:.2f}"}))
            return
        for case in [first] if as_json else CASES:
            results[case] = {name: count(inputs, name, *case) for name in CASES[case]}
            if case[0] != "prediction":
                _add_host_times(case[0], results[case])
    if as_json:
        print(json.dumps(results[first], indent=2))
        return
    rows = [
        {"Job": job, "Batch": batch_size, "Model": NAMES[name]}
        | {heading: figures.get(key) for key, heading in COLUMNS.items()}
        | {"Times stock": models["stock"]["modelled_ms"] / figures["modelled_ms"]}
        for (job, batch_size), models in results.items()
        for name, figures in models.items()
    ]
    print("Counted on meta tensors and priced for an H100. Only the host's time is measured.\n")
    report("step-counts", rows, FORMATS, save=save, device=device)


if __name__ == "__main__":
    run_with_flags(main)
