"""What a user can set for a task. Importing this does not import torch."""

from dataclasses import dataclass, fields
from typing import Any, Literal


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
