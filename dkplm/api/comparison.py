"""`dkplm compare`, from Python."""

from pathlib import Path
from typing import Any

from dkplm.comparison.job import run_comparison
from dkplm.comparison.options import CompareOptions
from dkplm.comparison.report import Report
from dkplm.core.errors import StrPath

PATH_OPTIONS = ("train", "dev", "test", "out", "graph", "html")


def compare(task: str, *, init: StrPath, train: StrPath, out: StrPath, **options: Any) -> Report | None:
    """Fine-tunes with the graph, without it and with shuffled entities. `options` are those of `dkplm compare`.

    Calling it again resumes. Under a launcher, the ranks other than 0 get None.
    """
    options |= {"task": task, "init": str(init), "train": train, "out": out}
    options |= {name: Path(options[name]) for name in PATH_OPTIONS if options.get(name) is not None}
    return run_comparison(CompareOptions(**options))
