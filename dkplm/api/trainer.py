"""The pieces that `transformers.Trainer`, or a loop of your own, needs to fine-tune a model."""

from pathlib import Path
from typing import Any

from dkplm.core.atomic import new_folder
from dkplm.core.errors import StrPath
from dkplm.tasks.options import FinetuneOptions
from dkplm.tasks.task_model import TaskModel
from dkplm.tasks.windows import Window
from dkplm.training.export import write_model
from dkplm.training.graph_link import remember_graph
from dkplm.training.start import Start


class Prepared:
    """Made by `dkplm.prepare`."""

    def __init__(self, options: FinetuneOptions) -> None:
        self._parts, rows = TaskModel.for_training(Start.load(options.init), options)
        self.model, self.collator = self._parts.model, self._parts.collator
        self.train_dataset = self._parts.featuriser(rows, labelled=True).windows

    def dataset(self, path: StrPath) -> list[Window]:
        """Another file's rows, for `eval_dataset`. It is checked as `dkplm evaluate` would check it."""
        examples = self._parts.to_score(path)
        for item in examples.items:
            self._parts.task.label(item.row, item.texts, item.windows)
        return examples.windows

    def save(self, out: StrPath) -> None:
        """Writes a folder that `dkplm.load` and every command can use."""
        if self._parts.graph:
            remember_graph(self.model.config, self._parts.graph, Path(out))
        with new_folder(out) as folder:
            write_model(self.model, self._parts.tokenizer, folder)


def prepare(task: str, *, init: StrPath, train: StrPath, **options: Any) -> Prepared:
    """A model with a new head, and its data. `options` are those of `dkplm finetune` that shape the model or task."""
    return Prepared(FinetuneOptions(task=task, init=str(init), train=Path(train), out=Path(), **options))  # type: ignore[arg-type]
