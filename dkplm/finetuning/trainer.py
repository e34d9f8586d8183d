"""The pieces that `transformers.Trainer`, or a loop of your own, needs to fine-tune a model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dkplm.core.atomic import new_folder
from dkplm.core.errors import StrPath
from dkplm.core.hub import take_hub_options
from dkplm.data.tables import RowSource
from dkplm.finetuning.options import FinetuneOptions
from dkplm.finetuning.setup import learn_task, new_task_model
from dkplm.storage.source import ModelSource
from dkplm.tasks.features.windows import Window
from dkplm.tasks.preparation import Preparation


class Prepared:
    """Made by `dkplm.prepare`."""

    def __init__(self, options: FinetuneOptions, train: RowSource, hub: dict[str, Any]) -> None:
        # The rows are read twice: for the labels, and then for the windows.
        train = list(train) if isinstance(train, Iterator) else train
        learnt = learn_task(options, train)
        self._loaded = new_task_model(ModelSource.load(options.init, **hub), options, learnt)
        self.model, self.collator = self._loaded.model, self._loaded.collator
        self.train_dataset = self.dataset(train, training=True, format=options.format)

    def dataset(self, path: RowSource, *, training: bool = False, **reading: Any) -> Sequence[Window]:
        """Other rows, for `eval_dataset`. They are checked as `dkplm evaluate` would check them."""
        file, _ = Preparation(self._loaded, scored=not training, **reading).open(path)
        if self._loaded.task.head.gives != "tags":
            return file
        # Trainer takes a batch to have one prediction an item, and cuts the last batch's predictions to its items.
        if training or int(os.environ.get("WORLD_SIZE", "1")) == 1:
            # accelerate reads this attribute in place of the length, and at 0 it finds nothing to cut.
            file.total_dataset_length = 0  # type: ignore[attr-defined]
            return file
        # Several processes also gather batches that must be of one size, so each word is an item.
        return [
            replace(window, readouts=window.readouts[at : at + 1], labels=window.labels[at : at + 1])  # type: ignore[index]
            for window in file
            for at in range(len(window.readouts))
        ]

    def save(self, out: StrPath) -> None:
        """Writes a folder that `dkplm.load` and every command can use."""
        with new_folder(out) as folder:
            self._loaded.write(folder)


def prepare(task: str, *, init: StrPath, train: RowSource, **options: Any) -> Prepared:
    """A model with a new head, and its data. `options` are those of `dkplm finetune` that shape the model or task.

    They may also have `revision` and the other fields of `HubOptions`.
    """
    hub = take_hub_options(options)
    return Prepared(FinetuneOptions(task=task, init=str(init), train=Path(), out=Path(), **options), train, hub)
