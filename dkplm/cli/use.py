"""`dkplm export`, `evaluate` and `predict`."""

import io
import json
import sys
from contextlib import ExitStack
from pathlib import Path

from dkplm.core.atomic import refuse_existing
from dkplm.core.precision import Precision


def export(model: str, /, *, out: Path, graph: Path | None = None) -> None:
    """Write a model folder that needs nothing else: weights, tokenizer, graph, vectors, linker and a model card.

    Args:
        model: A model's folder or hub id, or a run, whose newest checkpoint is taken.
        out: The folder to make.
        graph: A graph in the same vector space, in place of the one that the run remembers.
    """
    from dkplm.api.export import export

    export(model, out, graph=graph)
    print(f"Wrote {out}.")


def evaluate(
    model: str,
    file: Path,
    /,
    *,
    graph: Path | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    keep_asked_facts: bool = False,
) -> None:
    """Score a fine-tuned model on a labelled file, and print the scores as JSON.

    Args:
        model: The model's folder.
        file: Rows in any layout of the model's task.
        graph: A graph in the same vector space, in place of the one that the model remembers.
        device: Such as cpu or cuda:1. By default, a GPU if there is one.
        precision: auto is bf16 if the model was trained in bf16 and the device has instructions for it, else fp32.
        keep_asked_facts: Score relation rows even if the graph has an edge between their head and tail.
    """
    from dkplm.api.predictor import load

    scores = load(model, graph=graph, device=device, precision=precision).evaluate(
        file, keep_asked_facts=keep_asked_facts
    )
    print(json.dumps(scores, indent=2, ensure_ascii=False))


def predict(
    model: str,
    file: Path,
    /,
    *,
    out: Path | None = None,
    graph: Path | None = None,
    device: str | None = None,
    precision: Precision = "auto",
) -> None:
    """Write a prediction with its probabilities for each row of a file, in order, as JSON Lines.

    Args:
        model: The model's folder.
        file: Rows in any layout of the model's task. They need no labels.
        out: The file to make, compressed as its suffix says. By default, standard output.
        graph: A graph in the same vector space, in place of the one that the model remembers.
        device: Such as cpu or cuda:1. By default, a GPU if there is one.
        precision: auto is bf16 if the model was trained in bf16 and the device has instructions for it, else fp32.
    """
    from dkplm.api.predictor import load
    from dkplm.core.files import staged_stream

    if out:
        refuse_existing(out)
    predictor = load(model, graph=graph, device=device, precision=precision)
    rows = predictor.task_model.task.rows(file, labelled=False)
    with ExitStack() as stack:
        stream = sys.stdout
        if out:
            stored = stack.enter_context(staged_stream(out))
            stream = stack.enter_context(io.TextIOWrapper(stored, encoding="utf-8", errors="backslashreplace"))
        for prediction in predictor.predict_rows(rows):
            print(json.dumps(prediction, ensure_ascii=False), file=stream)
