"""The CPU time that `dkplm predict` and `dkplm explain` take for one sentence, and how much of it is the libraries'."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import tyro

from benchmarks.tables import ROOT, markdown, save_table

TEXT = "Bill Gates was born in Seattle."
LIBRARIES = "import torch; from transformers import PreTrainedModel"
"""What any program that loads a transformers model must import."""
FORMATS = dict.fromkeys(("In all", "Beyond the imports"), "{:.2f} s")


def cpu_seconds(arguments: list[str], source: Path, folder: str, repeats: int) -> float:
    """The median over new processes."""
    variables = {"PYTHONPATH": f"{source}:{source / 'kernels'}", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    times = []
    for _ in range(repeats):
        before = os.times()
        subprocess.run(
            [sys.executable, *arguments], env=os.environ | variables, cwd=folder, check=True, capture_output=True
        )
        after = os.times()
        times.append(after.children_user + after.children_system - before.children_user - before.children_system)
    return median(times)


def main(model: Path, /, earlier: Path | None = None, repeats: int = 3, save: bool = False) -> None:
    """Times both commands from the start of Python to its exit.

    Args:
        model: A `classify` model.
        earlier: The source tree of an earlier release that can load the model, to time as well.
        repeats: How many runs each figure is the median of.
        save: Store the table in benchmarks/results/.
    """
    sources = ({"Earlier release": earlier.resolve()} if earlier else {}) | {"This release": ROOT}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "row.jsonl").write_text(json.dumps({"text": TEXT}), encoding="utf-8")
        imports = cpu_seconds(["-c", LIBRARIES], ROOT, folder, repeats)
        table: list[dict[str, object]] = [{"Command": "Importing torch and transformers", "In all": imports}]
        for release, source in sources.items():
            # An installed package has its bytecode.
            for package in ("dkplm", "kernels"):
                compileall.compile_dir(source / package, quiet=1)
            # The first run builds the linker's index, and is not counted.
            cpu_seconds(["-m", "dkplm", "predict", str(model.resolve()), "row.jsonl"], source, folder, 1)
            for command, given in (("predict", "row.jsonl"), ("explain", TEXT)):
                seconds = cpu_seconds(["-m", "dkplm", command, str(model.resolve()), given], source, folder, repeats)
                name = f"`{command}`, {release.lower()}"
                table.append({"Command": name, "In all": seconds, "Beyond the imports": seconds - imports})
    print(markdown(table, FORMATS))
    if save:
        save_table("startup", table, FORMATS, repeats=repeats)


if __name__ == "__main__":
    tyro.cli(main)
