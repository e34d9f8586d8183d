"""The pieces that `transformers.Trainer`, or a loop of your own, needs to fine-tune a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dkplm.core.atomic import new_folder
from dkplm.core.errors import StrPath
from dkplm.finetuning.options import FinetuneOptions
from dkplm.finetuning.setup import learn_task, new_task_model
from dkplm.storage.model_folder import write_model
from dkplm.storage.source import ModelSource
from dkplm.tasks.features.windows import Window


class Prepared:
    """Made by `dkplm.prepare`."""

    def __init__(self, options: FinetuneOptions) -> None:
        learnt = learn_task(options, options.train)
        self._task_model = new_task_model(ModelSource.load(options.init), options, learnt)
        self.model, self.collator = self._task_model.model, self._task_model.collator
        self.train_dataset = self._task_model.dataset(options.train, training=True, format=options.format)

    def dataset(self, path: StrPath) -> Sequence[Window]:
        """Another file's rows, for `eval_dataset`. It is checked as `dkplm evaluate` would check it."""
        return self._task_model.dataset(path)

    def save(self, out: StrPath) -> None:
        """Writes a folder that `dkplm.load` and every command can use."""
        with new_folder(out) as folder:
            write_model(self.model, folder)


def prepare(task: str, *, init: StrPath, train: StrPath, **options: Any) -> Prepared:
    """A model with a new head, and its data. `options` are those of `dkplm finetune` that shape the model or task."""
    return Prepared(FinetuneOptions(task=task, init=str(init), train=Path(train), out=Path(), **options))  # type: ignore[arg-type]
