"""What a user can set for a task. Importing this does not import torch."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from dkplm.training.options import TrainingOptions


@dataclass(kw_only=True)
class TaskOptions:
    """A fine-tuned model keeps these, and reads later files in the same way."""

    task: Literal["typing", "relation", "classify", "qa", "tag"]
    """Entity typing, relation classification, text classification or similarity, answer spans, or BIO tags."""
    max_length: int | None = None
    """Tokens in a sequence: by default 256, or what the backbone allows if that is less."""
    link_threshold: float = 0.3
    """A link in a file is used if its score is above this."""
    negative_label: str | None = None
    """relation: the label that scores leave out. By default, no_relation or NA."""
    keep_asked_facts: bool = False
    """relation: score rows even if the graph has an edge between their head and tail, as the paper does."""
    at_least_one_label: bool = False
    """typing: always predict the top label, as FIGER's scorer does."""
    text_columns: tuple[str, ...] = ()
    """classify: one or two columns, by name, or by number from 1. By default, columns with usual names."""
    label_column: str | None = None
    """classify: the column of the class or score."""
    numeric_columns: tuple[str, ...] = ()
    """classify: columns of numbers to join to the text's vector."""
    label_kind: Literal["auto", "class", "score"] = "auto"
    """classify: auto takes labels for scores if all are numbers and some have fractions."""

    def task_settings(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(TaskOptions)}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


@dataclass(kw_only=True)
class FinetuneOptions(TaskOptions, TrainingOptions):
    """Fine-tune on a task. Running the same command again resumes it."""

    init: str
    """A pre-training run, an exported model, or a BERT or RoBERTa checkpoint."""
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
