"""Fine-tuning's time and memory on millions of rows, and prediction's memory at ten times the file."""

import json
import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.tables import report
from dkplm.cli.flags import run_with_flags
from dkplm.data.files import read_json

FIGER_TYPES = 113
FORMATS = {"CPU time": "{:,.0f} s", "Peak memory": "{:,.0f} MB"}


def write_rows(samples: list[dict[str, Any]], count: int, path: Path) -> Path:
    """One JSON list in ERNIE's layout, as FIGER's training file is, with as many types."""
    with path.open("w", encoding="utf-8") as stream:
        for number, row in enumerate(islice(cycle(samples), count)):
            labels = [*row["labels"][:1], f"/type/{number % (FIGER_TYPES - 9)}"]
            stream.write(("," if number else "[") + json.dumps(row | {"labels": labels}))
        stream.write("]")
    return path


def measure(command: str, rows: int, *arguments: object) -> dict[str, Any]:
    """The CPU time of the command with its workers, and the peak resident memory of its largest process."""
    process = subprocess.Popen(
        [sys.executable, "-m", "dkplm", command, *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"dkplm {command} failed.")
    cost = {"CPU time": usage.ru_utime + usage.ru_stime, "Peak memory": usage.ru_maxrss / 1024}
    return {"Command": f"`{command}`", "Rows": rows, **cost}


def main(
    open_entity: Path,
    graph: Path,
    backbone: str = "google/bert_uncased_L-2_H-128_A-2",
    rows: int = 2_000_000,
    predicted_rows: int = 5_000,
    save: bool = False,
) -> None:
    """Repeats Open Entity's rows to the size of FIGER's training set.

    Args:
        open_entity: The folder of train.json, dev.json and test.json in ERNIE's layout.
        graph: A graph of Wikidata's ids, with vectors.
        backbone: A small one, so that the rows and not the model decide the figures.
        rows: The rows of the larger training file. The smaller has a hundredth of them.
        predicted_rows: The rows of the smaller file to predict. The larger has ten times as many.
        save: Store the table for the docs.
    """
    samples = [row for split in ("train", "dev", "test") for row in read_json(open_entity / f"{split}.json")]
    table = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (rows // 100, rows):
            options = ["--task", "typing", "--init", backbone, "--graph", graph, "--steps", 20]
            train, model = write_rows(samples, count, folder / "rows.json"), folder / f"model-{count}"
            table.append(measure("finetune", count, *options, "--train", train, "--out", model))
        for count in (predicted_rows, 10 * predicted_rows):
            table.append(measure("predict", count, model, write_rows(samples, count, folder / "rows.json")))
    report("row-scale", table, FORMATS, save=save)


if __name__ == "__main__":
    run_with_flags(main)
