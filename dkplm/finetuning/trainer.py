"""The pieces that `transformers.Trainer`, or a loop of your own, needs to fine-tune a model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dkplm.core.atomic import new_folder
from dkplm.core.errors import StrPath
from dkplm.finetuning.options import FinetuneOptions
from dkplm.finetuning.setup import learn_task, new_task_model
from dkplm.storage.model_folder import write_model
from dkplm.storage.source import ModelSource
from dkplm.tasks.features.windows import Window
from dkplm.tasks.readers.sources import RowSource


class Prepared:
    """Made by `dkplm.prepare`."""

    def __init__(self, options: FinetuneOptions, train: RowSource) -> None:
        # The rows are read twice: for the labels, and then for the windows.
        train = list(train) if isinstance(train, Iterator) else train
        learnt = learn_task(options, train)
        self._task_model = new_task_model(ModelSource.load(options.init), options, learnt)
        self.model, self.collator = self._task_model.model, self._task_model.collator
        self.train_dataset = self._task_model.dataset(train, training=True, format=options.format)

    def dataset(self, path: RowSource, **reading: Any) -> Sequence[Window]:
        """Other rows, for `eval_dataset`. They are checked as `dkplm evaluate` would check them."""
        return self._task_model.dataset(path, **reading)

    def save(self, out: StrPath) -> None:
        """Writes a folder that `dkplm.load` and every command can use."""
        with new_folder(out) as folder:
            write_model(self.model, folder)


def prepare(task: str, *, init: StrPath, train: RowSource, **options: Any) -> Prepared:
    """A model with a new head, and its data. `options` are those of `dkplm finetune` that shape the model or task."""
    return Prepared(FinetuneOptions(task=task, init=str(init), train=Path(), out=Path(), **options), train)  # type: ignore[arg-type]
