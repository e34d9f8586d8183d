"""What a user can set for fine-tuning and for a comparison. Importing this does not import torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from dkplm.core.errors import DkplmError
from dkplm.tasks.options import TaskOptions
from dkplm.tasks.registry import TASKS, make_task
from dkplm.training.options import TrainingOptions


@dataclass(kw_only=True)
class FinetuneOptions(TaskOptions, TrainingOptions):
    """Fine-tune on a task. Running the same command again resumes it."""

    task: Annotated[str, arg(metavar=f"{{{','.join(TASKS)}}}")]
    """Entity typing, relation classification, text classification or similarity, spans, tags, or questions."""
    init: str
    """A pre-training run, an exported model, or a backbone such as BERT or RoBERTa. A hub id may end in @REVISION."""
    train: Path
    """The rows to train on."""
    dev: Path | None = None
    """The rows that choose the best epoch. Without them the last is kept."""
    test: Path | None = None
    """Rows that are scored once, with the epoch that is kept."""
    max_neighbours: int | None = None
    """The cap on an entity's edges, or 0 for none. By default, as in --init, or else 20."""
    batch_size: int = 32
    """Samples per step, over all ranks."""
    lr: float | None = None  # type: ignore[assignment]
    """The peak learning rate of the backbone's weights. By default 2e-5, or 1e-4 for ask."""
    shuffle_entities: bool = False
    """A control: permute the entities among each file's mentions. The run gives scores, and no model."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lr is None:
            self.lr = make_task(self.task_settings()).default_lr

    def files(self) -> dict[str, Path]:
        """The splits that were given, by name."""
        files = {"train": self.train, "dev": self.dev, "test": self.test}
        return {name: path for name, path in files.items() if path is not None}


@dataclass(kw_only=True)
class CompareOptions(FinetuneOptions):
    """Fine-tune with the graph, without it, and with shuffled entities. Running the same command again resumes."""

    seeds: int = 5
    """How many seeds each of the three is trained with, counting up from --seed. Raise it later to add runs."""
    html: Path | None = None
    """Also write the results and the loss curves to this page."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(("seeds",), 2)
        if self.dev is None and self.test is None:
            raise DkplmError("There are no rows to score the models on. Give --dev, --test or both.")
        if self.knowledge == "none" or self.shuffle_entities:
            flag = "--shuffle-entities" if self.shuffle_entities else "--knowledge none"
            raise DkplmError(f"{flag} is one of the controls that a comparison trains by itself. Leave it out.")
