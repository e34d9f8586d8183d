"""Finds a fault in a file's first row before a model is loaded. Importing this does not import torch."""

from pathlib import Path
from typing import Any

from dkplm.core.errors import DkplmError
from dkplm.data.files import read_json
from dkplm.data.tables import RowSource
from dkplm.tasks.labels import required_label
from dkplm.tasks.registry import make_task
from dkplm.tasks.task import Task


def _stored_task(model: str) -> Task | None:
    """None if the model has no task or cannot be read. Loading it will then say what is wrong."""
    config = Path(model, "config.json")
    try:
        if not Path(model).exists():
            from huggingface_hub import hf_hub_download

            config = Path(hf_hub_download(model, config.name))
        return make_task(**read_json(config)["task"])
    except (DkplmError, OSError, ValueError, KeyError, TypeError):
        return None


def check_first_row(model: str, source: RowSource, *, labelled: bool, **reading: Any) -> None:
    """Raises unless the model's task can read the first row. `reading` is as for `Task.reading`."""
    if stored := _stored_task(model):
        row = next(stored.reading(**reading).rows(source, labelled=labelled))
        if labelled:
            required_label(row)
