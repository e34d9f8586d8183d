"""Counts a RoBERTa-large step on an H100, with no GPU. The figures are counted and modelled, and none is measured."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import torch
import tyro

from benchmarks.count_inputs import CountInputs
from benchmarks.count_trace import Trace, tracing
from benchmarks.tables import markdown, report
from dkplm.model.backbones.loading import quietly

MODELS = ("dkplm", "none", "stock")
CASES = (("pre-training", 128), ("pre-training", 32), ("fine-tuning", 32), ("prediction", 32))
NAMES = {"dkplm": "DKPLM", "none": "`--knowledge none`", "stock": "Stock"}
COLUMNS = {
    "operators": "Operators",
    "launches": "Launches",
    "host_waits": "Host waits",
    "matmul_tflop": "Matmul TFLOP",
    "other_gb": "Other GB",
    "saved_gb": "Saved GB",
    "modelled_ms": "Modelled ms",
}
FORMATS = dict.fromkeys(list(COLUMNS.values())[3:], "{:.1f}") | {"Times stock": "{:.2f}"}


def trace(inputs: CountInputs, name: str, job: str, batch_size: int) -> Trace:
    """One forward pass and, unless the job is prediction, one backward pass. The optimizer is not included."""
    if name == "stock":
        model, arguments = inputs.stock(job, batch_size)
    else:
        model, arguments = inputs.dkplm(job, batch_size, "attention" if name == "dkplm" else "none")
    training = job != "prediction"
    model.train(training)
    with torch.set_grad_enabled(training), tracing(list(model.parameters())) as counted:
        output = model(**arguments)
        if training:
            output.loss.backward()
    return counted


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
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False, kernels: bool = False, save: bool = False
) -> None:
    """Traces the GPU code path of DKPLM, of `--knowledge none` and of stock RoBERTa, and prices each kernel.

    Args:
        as_json: Print only pre-training at batch 128, as JSON with the keys dkplm, none and stock.
        kernels: Print only DKPLM's pre-training at batch 128, with a row for each kind of kernel.
        save: Store the table for the docs.
    """
    with tempfile.TemporaryDirectory() as work, quietly():
        inputs = CountInputs(Path(work), "large", CASES[0][1])
        if kernels:
            print(markdown(_kernel_rows(trace(inputs, "dkplm", *CASES[0])), {"GB": "{:.2f}", "Modelled ms": "{:.2f}"}))
            return
        cases = CASES[:1] if as_json else CASES
        results = {case: {name: trace(inputs, name, *case).summary() for name in MODELS} for case in cases}
    if as_json:
        print(json.dumps(results[CASES[0]], indent=2))
        return
    rows = [
        {"Job": job, "Batch": batch_size, "Model": NAMES[name]}
        | {heading: figures[key] for key, heading in COLUMNS.items()}
        | {"Times stock": models["stock"]["modelled_ms"] / figures["modelled_ms"]}
        for (job, batch_size), models in results.items()
        for name, figures in models.items()
    ]
    print("Counted on meta tensors and priced for an H100. Nothing here is measured.\n")
    report("step-counts", rows, FORMATS, save=save, device="none: counted on meta tensors, and priced for an H100")


if __name__ == "__main__":
    tyro.cli(main)
