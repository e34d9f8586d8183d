"""What a user can set for a task. Importing this does not import torch."""

from dataclasses import dataclass, fields
from typing import Any, Literal

TaskFormat = Literal[
    "auto", "json", "tsv", "csv", "semicolons", "bars", "spaces", "lines", "parquet", "xlsx", "pubtator", "brat"
]

READING_OPTIONS = ("format", "text_columns", "label_column")
"""The options that only say how a file is laid out."""
SELECTING_OPTIONS = ("sheet", "where")
"""The options that choose a part of a file. They are among the settings only if they were given."""


@dataclass(kw_only=True)
class TaskOptions:
    """A fine-tuned model keeps these, except for `format`, `sheet` and `where`, and reads later files alike."""

    task: str
    """A name in the registry of tasks."""
    format: TaskFormat = "auto"
    """The format of the files, where their content and suffix leave it open. lines is one text a line."""
    sheet: str | None = None
    """The sheet to read of each workbook. One file's own is named as in book.xlsx#train."""
    where: tuple[str, ...] = ()
    """Read only the rows that meet these conditions, such as split=train,dev or qualifier!=NOT or "score>=0.5"."""
    max_length: int | None = None
    """Tokens in a sequence: by default 256, or what the backbone allows if that is less."""
    link_threshold: float = 0.3
    """A link in a file is used if its score is above this."""
    negative_label: str | None = None
    """relation: the label that scores leave out. By default, one such as no_relation, NA or Other."""
    keep_asked_facts: bool = False
    """relation: show the model an edge between a row's head and tail, and score such rows, as the paper does."""
    sentence_gap: int = 0
    """relation: in PubTator and BRAT files, also pair mentions that are up to this many sentences apart."""
    at_least_one_label: bool = False
    """typing: always predict the top label, as FIGER's scorer does."""
    text_columns: tuple[str, ...] = ()
    """The text's column, by name or by number from 1. classify takes one or two, and qa its question and context."""
    label_column: str | None = None
    """The column of the label, score, tags or answer. By default, the header decides."""
    numeric_columns: tuple[str, ...] = ()
    """classify: columns of numbers to join to the text's vector."""
    label_kind: Literal["auto", "class", "score"] = "auto"
    """classify: auto takes labels for scores if all are numbers and some have fractions."""
    positive_label: str | None = None
    """classify: the class whose F1 is reported as positive_f1. By default, of two classes, one such as 1 or yes."""

    def task_settings(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(TaskOptions)}
        given = {name: value for name, value in values.items() if value or name not in SELECTING_OPTIONS}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}
