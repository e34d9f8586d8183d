"""What a user can set for fine-tuning. Importing this does not import torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from dkplm.tasks.options import TaskOptions
from dkplm.tasks.registry import TASKS
from dkplm.training.options import TrainingOptions


@dataclass(kw_only=True)
class FinetuneOptions(TaskOptions, TrainingOptions):
    """Fine-tune on a task. Running the same command again resumes it."""

    task: Annotated[str, arg(metavar=f"{{{','.join(TASKS)}}}")]
    """Such as entity typing, relation classification, text classification or similarity, answer spans, or BIO tags."""
    init: str
    """A pre-training run, an exported model, or a backbone such as BERT or RoBERTa."""
    train: Path
    """The rows to train on."""
    dev: Path | None = None
    """The rows that choose the best epoch. Without them the last is kept."""
    test: Path | None = None
    """Rows that are scored once, with the epoch that is kept."""
    max_neighbours: int | None = None
    """The cap on an entity's edges, or 0 for none. By default, as in --init, or else 20."""
    lr: float = 2e-5
    """The peak learning rate of the backbone's weights."""
    shuffle_entities: bool = False
    """A control: permute the entities among each file's mentions. The run gives scores, and no model."""

    def files(self) -> dict[str, Path]:
        """The splits that were given, by name."""
        files = {"train": self.train, "dev": self.dev, "test": self.test}
        return {name: path for name, path in files.items() if path is not None}
