"""Runs every speed benchmark that this machine allows, with no network: `python benchmarks/run.py`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import tyro

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from matplotlib.figure import Figure

from benchmarks.speed import feed, sgnn, step
from benchmarks.speed.step_inputs import StepInputs
from benchmarks.tables import environment
from dkplm.core.atomic import write_json

Part = Literal["sgnn", "step", "feed"]


def draw(results: dict[str, Any], file: Path) -> None:
    bars = {
        "S-GNN, ms a call": {
            f"{row['workload']}: {row['implementation']}": row["ms_p50"]
            for row in results.get("sgnn", [])
            if "ms_p50" in row
        },
        "Training, tokens a second": {
            f"{row['samples']} × {row['batch_size']}, {row['precision']}: {row['model']}"
            + ("" if row["cudnn"] else ", no cuDNN"): row["tokens_per_second_p50"]
            for row in results.get("step", [])
        },
        "One loader worker, tokens a second": {
            f"{row['corpus_tokens']:,} tokens": row["tokens_per_second"] for row in results.get("feed", [])
        },
    }
    bars = {title: values for title, values in bars.items() if values}
    heights = [len(values) + 2 for values in bars.values()]
    figure = Figure(figsize=(8, 1 + 0.3 * sum(heights)), layout="constrained")
    figure.suptitle(results["device"])
    for axes, (title, values) in zip(
        figure.subplots(len(bars), squeeze=False, height_ratios=heights)[:, 0], bars.items(), strict=True
    ):
        axes.bar_label(axes.barh(list(values), list(values.values())), fmt="{:,.5g}", padding=3)
        axes.set(title=title, xlim=(0, 1.2 * max(values.values())))
        axes.invert_yaxis()
    figure.savefig(file)


def main(
    data: Path | None = None,
    graph: Path | None = None,
    out: Path = Path("benchmarks/out"),
    parts: tuple[Part, ...] = ("sgnn", "step", "feed"),
) -> None:
    """Writes results.json and results.png, anew after each part.

    Args:
        data: A folder with wikiextractor/ and fewrel/, for real text. Without it, the words are random.
        graph: A graph, for real degrees and relations. Without it, a synthetic one stands in.
        out: The folder for the results.
        parts: Which benchmarks to run.
    """
    on_gpu = torch.cuda.is_available()
    results: dict[str, Any] = environment(torch.cuda.get_device_name() if on_gpu else None) | {
        "threads": torch.get_num_threads(),
        "text": "real" if data else "random",
        "graph": "real" if graph else "synthetic",
    }
    plan = step.ON_GPU if on_gpu else step.ON_CPU
    with tempfile.TemporaryDirectory() as work:
        inputs = StepInputs(Path(work), plan.size if "step" in parts else "toy", data, graph)
        runners = {
            "sgnn": lambda: sgnn.run(torch.device("cuda" if on_gpu else "cpu"), inputs.graph.path),
            "step": lambda: step.run(inputs, plan),
            "feed": lambda: feed.run(inputs),
        }
        for part in parts:
            results[part] = runners[part]()
            # The later parts run in other processes, which need the memory.
            torch.cuda.empty_cache()
            print(*map(json.dumps, results[part]), sep="\n", flush=True)
            write_json(out / "results.json", results)
            draw(results, out / "results.png")


if __name__ == "__main__":
    tyro.cli(main)
