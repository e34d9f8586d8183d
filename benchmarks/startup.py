"""The CPU time that `dkplm predict` and `dkplm explain` take for one sentence, and how much of it is the libraries'."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.tables import ROOT, report
from dkplm.cli.flags import run_with_flags

TEXT = "Bill Gates was born in Seattle."
LIBRARIES = "import torch; from transformers import PreTrainedModel"
"""What any program that loads a transformers model must import."""


def cpu_seconds(arguments: list[str], folder: str) -> float:
    variables = {"PYTHONPATH": f"{ROOT}:{ROOT / 'kernels'}", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    before = os.times()
    subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, cwd=folder, check=True, capture_output=True
    )
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main(model: Path, /, repeats: int = 3, save: bool = False) -> None:
    """Times both commands from the start of Python to its exit.

    Args:
        model: A `classify` model.
        repeats: How many runs each figure is the median of.
        save: Store the table in benchmarks/results/.
    """
    commands = {
        "Importing torch and transformers": ["-c", LIBRARIES],
        "`predict`": ["-m", "dkplm", "predict", str(model.resolve()), "row.jsonl"],
        "`explain`": ["-m", "dkplm", "explain", str(model.resolve()), TEXT],
    }
    # An installed package has its bytecode.
    for package in ("dkplm", "kernels"):
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "row.jsonl").write_text(json.dumps({"text": TEXT}), encoding="utf-8")
        # The first run may build the linker's index, and is not counted.
        cpu_seconds(commands["`predict`"], folder)
        times = {name: [cpu_seconds(words, folder) for _ in range(repeats)] for name, words in commands.items()}
    table = [{"Command": name, "CPU seconds": median(seconds)} for name, seconds in times.items()]
    report("startup", table, {"CPU seconds": "{:.1f}"}, save=save, repeats=repeats, times=times)


if __name__ == "__main__":
    run_with_flags(main)
