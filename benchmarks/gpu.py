"""Everything that needs a GPU, in one command with no network: `python -m benchmarks.gpu --out DIR`.

Its parts:

    kernel-tests   the kernels' tests
    cuda-tests     a tiny model at each ZeRO stage and in fp8, resumed, fine-tuned and predicting, with no host wait
    step-dkplm     RoBERTa-large over 20 steps after five: the default, with token dropping, in fp8, without knowledge,
                   at batch 32, and on short samples
    step-stock     stock, with and without cuDNN attention
    step-compiled  the same under `torch.compile`, projecting only masked tokens
    profile        a step's costliest operators, and profile-trace.json.gz for Perfetto
    sgnn           the S-GNN beside its peers and the memory floor
"""

import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks import gpu_parts, step
from benchmarks.commands import CONTEXT, redirect_output
from benchmarks.gpu_parts import Report, Row
from benchmarks.step_inputs import StepInputs
from benchmarks.tables import environment, markdown
from dkplm.cli.flags import run_with_flags
from dkplm.cli.main import user_errors
from dkplm.core.atomic import refuse_existing, write_json
from dkplm.core.errors import DkplmError
from dkplm.data.files import read_json

Work = Callable[[Report], None]


def _run_part(work: Work, file: Path) -> None:
    """A part's process. It writes its rows anew as each arrives, so that a part that is cut short loses none."""
    redirect_output(file.with_suffix(".log"))
    rows = []

    def report(row: Row) -> None:
        rows.append(row)
        write_json(file, {"rows": rows})

    try:
        work(report)
    except Exception as error:
        traceback.print_exc()
        write_json(file, {"rows": rows, "error": f"{type(error).__name__}: {error}"})
        sys.exit(1)


class Part:
    """Starts at once, in a process of its own, so that neither a crash nor a hang can stop another part."""

    def __init__(self, name: str, work: Work, out: Path) -> None:
        self.name, self.file, self.started = name, out / f"{name}.json", time.monotonic()
        self.process = CONTEXT.Process(target=_run_part, args=(work, self.file))
        self.process.start()

    def finish(self, deadline: float) -> Row:
        """Waits for the part, or ends it at the deadline, and completes its file."""
        self.process.join(max(0, deadline - time.monotonic()))
        status = {None: "timed out", 0: "passed"}.get(self.process.exitcode, "failed")
        if self.process.is_alive():
            for process in (*psutil.Process(self.process.pid).children(recursive=True), self.process):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.join()
        result = {"status": status, "seconds": round(time.monotonic() - self.started, 1), "rows": []}
        result |= read_json(self.file) if self.file.exists() else {}
        write_json(self.file, result)
        print(f"{self.name}: {status} after {result['seconds']} s. See {self.file}.", flush=True)
        return result


def against_targets(results: dict[str, Row], batch_size: int) -> list[Row]:
    """The headline figures. One whose part gave no row is left empty."""

    def best(part: str, figure: str, **wanted: Any) -> float | None:
        rows = results.get(part, {}).get("rows", [])
        return max((row[figure] for row in rows if figure in row and wanted.items() <= row.items()), default=None)

    def ratio(above: float | None, below: float | None) -> float | None:
        return above / below if above and below else None

    def of_step(model: str, figure: str = "tokens_per_second") -> float | None:
        part = "step-dkplm" if model in step.OURS else f"step-{model}"
        return best(part, figure, model=model, samples="full", batch_size=batch_size)

    def sgnn_ratio(peer: str, workload: str) -> float | None:
        return ratio(*(best("sgnn", "ms_p50", implementation=name, workload=workload) for name in (peer, "triton")))

    figures = [
        ("Step, times stock", ratio(of_step("dkplm"), of_step("stock")), 1.6),
        ("Step with token dropping, times stock", ratio(of_step("dropping"), of_step("stock")), 1.6),
        ("Step in fp8, times stock", ratio(of_step("fp8"), of_step("stock")), 2.0),
        ("Step with both, times stock", ratio(of_step("both"), of_step("stock")), 2.0),
        ("Step, times compiled stock", ratio(of_step("dkplm"), of_step("compiled")), 1.25),
        ("Step, times `--knowledge none`", ratio(of_step("dkplm"), of_step("none")), 0.97),
        ("MFU", of_step("dkplm", "mfu"), 0.5),
    ]
    for workload in dict.fromkeys(row["workload"] for row in results.get("sgnn", {}).get("rows", [])):
        figures.append((f"S-GNN on `{workload}`, times PyG", sgnn_ratio("pyg", workload), 10.0))
        figures.append(
            (f"S-GNN on `{workload}`, of the memory floor's speed", sgnn_ratio("memory floor", workload), 0.5)
        )
    return [{"Figure": name, "Measured": value, "Target": target} for name, value, target in figures]


def run_in_turn(parts: dict[str, tuple[int, Work]], out: Path, deadline: float) -> Row:
    """Each part has a weight. It may take up to twice its share of the time that is left."""
    results, weights_left = {}, sum(weight for weight, _ in parts.values())
    for name, (weight, work) in parts.items():
        share = min(1, 2 * weight / (weights_left + weight))
        results[name] = Part(name, work, out).finish(time.monotonic() + share * (deadline - time.monotonic()))
        weights_left -= weight
    return results


def main(
    out: Path, rehearse: bool = False, data: Path | None = None, graph: Path | None = None, minutes: float = 7.8
) -> None:
    """Tests and times DKPLM on a GPU. Each part writes NAME.json and NAME.log, and summary.json comes last.

    Args:
        out: A new folder for the results.
        rehearse: Run every part at toy size on the CPU. The figures then mean nothing.
        data: A folder with wikiextractor/ and fewrel/, for real text. Without it, the words are random.
        graph: A graph, for real degrees and relations. Without it, a synthetic one stands in.
        minutes: The limit for the whole command. A part that overruns its share is ended, and keeps its rows so far.
    """
    started, out = time.monotonic(), out.resolve()
    deadline = started + 60 * minutes
    if not rehearse and not torch.cuda.is_available():
        raise DkplmError("PyTorch finds no GPU. Add --rehearse to try every part on the CPU.")
    refuse_existing(out)
    out.mkdir(parents=True, exist_ok=True)
    os.environ["HF_HUB_OFFLINE"] = "1"
    if rehearse:
        os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu", TRITON_INTERPRET="1")
    plan = gpu_parts.REHEARSAL if rehearse else step.ON_GPU

    # The tests are not timed, so they run side by side while the inputs are made.
    tests = [
        Part(name, partial(gpu_parts.run_tests, folder, rehearse), out)
        for name, folder in (("kernel-tests", "tests/kernels"), ("cuda-tests", "tests/cuda"))
    ]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            inputs = StepInputs(Path(scratch), plan.size, data, graph)
            trials = step.prepare(inputs, plan)
        finally:
            results = {part.name: part.finish(started + 0.3 * (deadline - started)) for part in tests}
        steps = partial(gpu_parts.time_steps, trials, plan.warm_up)
        timed: dict[str, tuple[int, Work]] = {
            "step-dkplm": (4, partial(steps, tuple(step.OURS))),
            "step-stock": (3, partial(steps, ("stock",))),
            "profile": (1, partial(gpu_parts.profile_step, *next(iter(trials.items())), plan.warm_up, out)),
            "step-compiled": (4, partial(steps, ("compiled",))),
            "sgnn": (3, partial(gpu_parts.time_sgnn, inputs.graph.path, rehearse)),
        }
        results |= run_in_turn(timed, out, deadline)

    figures = against_targets(results, plan.trials[0].batch_size)
    statuses = {name: result["status"] for name, result in results.items()}
    setting = environment(None if rehearse else torch.cuda.get_device_name())
    write_json(out / "summary.json", setting | {"rehearsal": rehearse, "parts": statuses, "figures": figures})
    print(markdown(figures))
    if unfinished := [name for name, status in statuses.items() if status != "passed"]:
        raise DkplmError(f"These parts did not pass: {', '.join(unfinished)}. Their logs are in {out}.")


if __name__ == "__main__":
    with user_errors():
        run_with_flags(main)
