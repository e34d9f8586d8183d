"""`dkplm export`, `evaluate`, `predict` and `extract`, and the options of every command that loads a model."""

import gc
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dkplm.core.atomic import refuse_existing
from dkplm.core.errors import DkplmError
from dkplm.core.hub import HubOptions, take_hub_options
from dkplm.core.precision import ExportPrecision, Precision
from dkplm.data.files import read_json
from dkplm.data.readings import collect_readings
from dkplm.data.selection import TableOptions
from dkplm.inference.extraction.options import ExtractOptions
from dkplm.inference.output import check_output, write_facts, write_lines
from dkplm.tasks.options import TaskFormat
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import required_label
from dkplm.text.readers.options import CorpusOptions

if TYPE_CHECKING:
    from dkplm.inference.predictor import Predictor


@dataclass(frozen=True, kw_only=True)
class Loading(HubOptions):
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
class Reading(TableOptions):
    """How the file is read."""

    format: TaskFormat = "auto"
    """The file's format, where its content and suffix leave it open. lines is one text a line."""
    text_columns: tuple[str, ...] = ()
    """classify, tag, ask: the columns of the texts or words, by name or number from 1. By default, as in training."""
    label_column: str | None = None
    """classify, tag, ask: the column of the labels. By default, as in training."""

    def check_first_row(self, model: str, file: Path, loading: Loading, *, labelled: bool) -> None:
        """Most faults of a file show in its first row, and finding them needs only the model's config."""
        from dkplm.saved.files import CONFIG_FILE, find_file

        try:
            config = find_file(model, CONFIG_FILE, **take_hub_options(asdict(loading)))
            task = make_task(**read_json(config or "")["task"])
        except (DkplmError, OSError, ValueError, KeyError, TypeError):
            # Loading the model will say what is wrong with it.
            return
        row = next(task.reading(**asdict(self)).rows(file, labelled=labelled))
        if labelled:
            required_label(row)


def export(
    model: str,
    /,
    *,
    out: Path,
    graph: Path | None = None,
    learnt_names: bool = False,
    onnx: bool = False,
    precision: ExportPrecision = "auto",
    dev: Path | None = None,
    hub: HubOptions,
) -> None:
    """Write a model folder that needs nothing else: weights, tokenizer, graph, vectors, linker and a model card.

    Args:
        model: A model's folder or hub id, or a run, whose newest checkpoint is taken.
        out: The folder to make.
        graph: A graph in the same vector space, in place of the model's own.
        learnt_names: Include the names that `link --learn` learnt, which reveal words of their corpus.
        onnx: Write it for ONNX Runtime, which predicts faster on a CPU and starts without torch. It cannot be trained.
        precision: With --onnx. auto is int8 if that is measured to do no harm, on --dev or on made-up sentences.
        dev: Labelled rows, on which int8 may lose half a point at most.
    """
    from dkplm.inference.export.folder import export

    export(model, out, graph=graph, learnt_names=learnt_names, onnx=onnx, precision=precision, dev=dev, **asdict(hub))
    print(f"Wrote {out}.")


def evaluate(model: str, file: Path, /, *, keep_asked_facts: bool = False, reading: Reading, loading: Loading) -> None:
    """Score a fine-tuned or taught model on a labelled file, and print the scores as JSON.

    Args:
        model: The model's folder or hub id.
        file: Rows in any layout of the model's task.
        keep_asked_facts: Score relation rows even if the graph has an edge between their head and tail.
    """
    with collect_readings():
        reading.check_first_row(model, file, loading, labelled=True)
        scores = loading.load(model).evaluate(file, keep_asked_facts=keep_asked_facts, **asdict(reading))
    print(json.dumps(scores, indent=2, ensure_ascii=False))


def predict(model: str, file: Path, /, *, out: Path | None = None, reading: Reading, loading: Loading) -> None:
    """Write a prediction with its probabilities for each row of a file, in order, as JSON Lines.

    Args:
        model: The model's folder or hub id.
        file: Rows in any layout of the model's task. They need no labels. For classify and tag, also one text a line.
        out: The file to make, compressed as its suffix says. By default, standard output.
    """
    if out:
        refuse_existing(out)
    with collect_readings():
        reading.check_first_row(model, file, loading, labelled=False)
        write_lines(loading.load(model).predict_stream(file, **asdict(reading)), out)


def extract(
    model: str,
    files: list[Path],
    /,
    *,
    out: Path | None = None,
    tagger: str | None = None,
    new_entities: bool = False,
    loading: Loading,
    extracting: ExtractOptions,
    reading: CorpusOptions,
) -> None:
    """Write the facts that raw text states, each with its spans, entities and probability.

    Args:
        model: A model that was fine-tuned with --task relation, or a pre-trained model or run.
        files: Files or folders of text, in any format that `dkplm link` reads.
        out: The file to make. A .tsv or .csv file merges repeated facts into a table that `dkplm graph build` reads.
            A .jsonl file has a row each time that a sentence states a fact, as has standard output, the default.
        tagger: A model that was fine-tuned with --task tag, to find the mentions. By default they are the documents'
            own, or else the linker's. A model that reads no graph takes any --graph, to link them.
        new_entities: In a table, keep facts with a mention that has no entity, under an id such as text:aspirin.
    """
    if out:
        check_output(out)
    from dkplm.inference.predictor import extract

    facts = extract(model, files, tagger=tagger, **asdict(loading), **asdict(extracting), **asdict(reading))
    if out:
        print(f"{out}: {write_facts(facts, out, new_entities=new_entities):,} facts.")
    else:
        write_lines(facts, None)
