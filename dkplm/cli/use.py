"""`dkplm export`, `evaluate` and `predict`, and the options of every command that loads a model."""

import gc
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import OmitArgPrefixes

from dkplm.core.atomic import refuse_existing
from dkplm.core.precision import Precision
from dkplm.data.readings import collect_readings
from dkplm.tasks.options import TaskFormat

if TYPE_CHECKING:
    from dkplm.inference.predictor import Predictor


@dataclass(frozen=True, kw_only=True)
class Loading:
    """How the model is loaded."""

    graph: Path | None = None
    """A graph in the same vector space, in place of the model's own."""
    device: str | None = None
    """Such as cpu or cuda:1. By default, a GPU if there is one."""
    precision: Precision = "auto"
    """auto is bf16 if the model was trained in bf16 and the device has instructions for it, else fp32."""

    def load(self, model: str) -> "Predictor":
        # The imports make a million objects that all stay alive, and each collection would go through them again.
        gc.disable()
        try:
            from dkplm.inference.predictor import load

            return load(model, **asdict(self))
        finally:
            # This moves them to the oldest generation without a collection.
            gc.freeze()
            gc.unfreeze()
            gc.enable()


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How the file is read."""

    format: TaskFormat = "auto"
    """The file's format, where its content and suffix leave it open. lines is one text a line."""
    text_columns: tuple[str, ...] = ()
    """classify, tag: the columns of the texts or words, by name or by number from 1. By default, as in training."""
    label_column: str | None = None
    """classify, tag: the column of the labels. By default, as in training."""


def export(model: str, /, *, out: Path, graph: Path | None = None) -> None:
    """Write a model folder that needs nothing else: weights, tokenizer, graph, vectors, linker and a model card.

    Args:
        model: A model's folder or hub id, or a run, whose newest checkpoint is taken.
        out: The folder to make.
        graph: A graph in the same vector space, in place of the model's own.
    """
    from dkplm.inference.loading import export

    export(model, out, graph=graph)
    print(f"Wrote {out}.")


def evaluate(
    model: str,
    file: Path,
    /,
    *,
    keep_asked_facts: bool = False,
    reading: OmitArgPrefixes[Reading],
    loading: OmitArgPrefixes[Loading],
) -> None:
    """Score a fine-tuned model on a labelled file, and print the scores as JSON.

    Args:
        model: The model's folder or hub id.
        file: Rows in any layout of the model's task.
        keep_asked_facts: Score relation rows even if the graph has an edge between their head and tail.
    """
    from dkplm.inference.first_row import check_first_row

    with collect_readings():
        check_first_row(model, file, labelled=True, **asdict(reading))
        scores = loading.load(model).evaluate(file, keep_asked_facts=keep_asked_facts, **asdict(reading))
    print(json.dumps(scores, indent=2, ensure_ascii=False))


def predict(
    model: str,
    file: Path,
    /,
    *,
    out: Path | None = None,
    reading: OmitArgPrefixes[Reading],
    loading: OmitArgPrefixes[Loading],
) -> None:
    """Write a prediction with its probabilities for each row of a file, in order, as JSON Lines.

    Args:
        model: The model's folder or hub id.
        file: Rows in any layout of the model's task. They need no labels. For classify and tag, also one text a line.
        out: The file to make, compressed as its suffix says. By default, standard output.
    """
    from dkplm.inference.first_row import check_first_row
    from dkplm.inference.output import write_lines

    if out:
        refuse_existing(out)
    with collect_readings():
        check_first_row(model, file, labelled=False, **asdict(reading))
        write_lines(loading.load(model).predict_stream(file, **asdict(reading)), out)
