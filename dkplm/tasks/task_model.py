"""A model together with its task, tokenizer and graph: all that it takes to go from rows to predictions."""

import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dkplm.core.atomic import writing
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.progress import progress
from dkplm.data.readings import collect_readings
from dkplm.graph.store import Graph
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.storage.graph_link import remembered_graph
from dkplm.storage.source import ModelSource
from dkplm.tasks.asked_facts import refuse_answered
from dkplm.tasks.coverage import Coverage
from dkplm.tasks.examples import CHUNK_ROWS, Example, Featuriser, chunked
from dkplm.tasks.features.collator import Collator
from dkplm.tasks.features.windows import Window
from dkplm.tasks.preparation import Preparation
from dkplm.tasks.readers.sources import RowSource, source_name
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import Row
from dkplm.tasks.store import ExampleFile
from dkplm.tasks.task import Prediction, Task

logger = logging.getLogger(__name__)

BATCH_TOKENS = 4096


def recorded_graph(record: dict[str, Any] | None, owner: Path) -> Graph | None:
    """The graph that a record in the form of `config.graph` names, if it can still be found."""
    try:
        return remembered_graph(DkplmConfig(graph=record), owner)
    except DkplmError:
        return None


def _stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Logits from several batches. Those of question answering are padded to each batch's longest window."""
    if len(parts) > 1:
        width = max(part.shape[1] for part in parts)
        parts = [np.insert(part, [part.shape[1]] * (width - part.shape[1]), -np.inf, axis=1) for part in parts]
    return np.concatenate(parts)


class TaskModel:
    def __init__(self, model: DkplmPreTrainedModel) -> None:
        """The model's config names the task, and the model has its tokenizer and graph attached."""
        self.model, resources = model, model.resources
        assert resources is not None
        self.tokenizer, self.graph, self.vectors = resources.tokenizer, resources.graph, resources.vectors
        self.featuriser = Featuriser.for_config(model.config, self.tokenizer, self.graph)
        self.task, self.collator = self.featuriser.task, Collator(model.config, self.graph)

    @classmethod
    def build(cls, source: ModelSource, config: DkplmConfig, graph: Graph | None) -> Self:
        """Weights that `source` lacks are new."""
        assert config.task is not None
        return cls(source.build_with(make_task(**config.task).head(), config, graph))

    def settings(self) -> dict[str, Any]:
        """What a reader of the scores should know about how they came about."""
        config = self.model.config
        return self.task.settings() | {
            "knowledge": config.knowledge,
            "hops": config.subgraph_hops,
            "max_neighbours": config.max_neighbours,
            "graph": self.graph and self.graph.fingerprint,
        }

    # Predicting

    def predict(self, rows: Iterable[Row]) -> Iterator[Prediction]:
        """In order, each with its row's `id` if it has one. Only a chunk of the rows is in memory at a time."""
        cut = 0
        with progress("Predicting", unit="row") as bar:
            for chunk in chunked(rows):
                examples = self.featuriser(chunk)
                predictions = self._linked(examples.items, self.run(examples.items))
                for row, prediction in zip(chunk, predictions, strict=True):
                    yield prediction if row.id is None else {"id": row.id, **prediction}
                cut += examples.coverage.counts["cut"]
                bar.update(len(chunk))
        if cut:
            logger.warning("%d row(s) were cut to the model's %d tokens.", cut, self.featuriser.shape.max_length)

    def predictions(self, items: Sequence[Example], logits: Tensor, *, link: bool = True) -> list[Prediction]:
        """From the logits of the items' windows, batched in order. Scoring has no need to `link` predicted spans."""
        sizes = [sum(len(window.readouts) for window in item.windows) for item in items]
        parts = logits.double().cpu().split(sizes) if items else ()
        predictions = [self._predict(item, part.numpy()) for item, part in zip(items, parts, strict=True)]
        return self._linked(items, predictions) if link else predictions

    def _predict(self, item: Example, logits: np.ndarray) -> Prediction:
        return self.task.predict(item.row, item.texts, item.windows, logits)

    def _linked(self, items: Sequence[Example], predictions: list[Prediction]) -> list[Prediction]:
        if self.featuriser.linker:
            self.task.link_predictions([item.row for item in items], predictions, self.featuriser.linker)
        return predictions

    @torch.no_grad()
    def run(self, items: Sequence[Example]) -> list[Prediction]:
        """Predicted spans are not linked. Batches are bounded in tokens, so one long row may take several."""
        owned = [(number, window) for number, item in enumerate(items) for window in item.windows]
        batch_of = np.cumsum([window.size for _, window in owned]) // BATCH_TOKENS
        parts: list[list[np.ndarray]] = [[] for _ in items]
        for _, places in groupby(range(len(owned)), key=batch_of.__getitem__):
            owners, windows = zip(*(owned[at] for at in places), strict=True)
            inputs = {name: value.to(self.model.device) for name, value in self.collator(windows).items()}
            inputs.pop("labels", None)
            logits = self.model(**inputs).logits.double().cpu().split([len(window.readouts) for window in windows])
            for owner, part in zip(owners, logits, strict=True):
                parts[owner].append(part.numpy())
        return [self._predict(item, _stacked(of_item)) for item, of_item in zip(items, parts, strict=True)]

    # Labelled rows

    @cached_property
    def taught_graphs(self) -> list[Graph]:
        """The graphs of pre-training, for a task whose rows they could answer."""
        config, graphs = self.model.config, []
        records = [config.pretraining_graph, *(config.earlier_graphs or ())] if self.task.marked_spans == 2 else []
        for record in filter(None, records):
            if self.graph and self.graph.fingerprint == record["fingerprint"]:
                graphs.append(self.graph)
            elif "path" in record and (graph := recorded_graph(record, Path(self.model.name_or_path or ""))):
                graphs.append(graph)
            else:
                place = record.get("path", record["fingerprint"])
                logger.warning("A graph of pre-training (%s) is gone, so rows cannot be checked for its facts.", place)
        return graphs

    def preparation(self, *, scored: bool, task: Task | None = None) -> Preparation:
        taught = self.taught_graphs if scored else []
        return Preparation(task=task or self.task, featuriser=self.featuriser, keep_rows=scored, taught=taught)

    def refuse_answered(self, coverage: Coverage, files: Sequence[StrPath]) -> None:
        """Raises unless it is fair to score the rows. The message tells the user to exclude the pairs of `files`."""
        if not self.task.options.keep_asked_facts:
            refuse_answered(coverage, files, self.graph, self.taught_graphs)

    def _prepared(self, source: RowSource, preparation: Preparation) -> tuple[ExampleFile, Coverage]:
        coverage = Coverage()
        with tempfile.TemporaryDirectory(prefix="dkplm-rows-") as folder, writing(folder):
            for _ in preparation.write(source, Path(folder, "rows.arrow"), coverage):
                pass
            logger.info("%s: %s.", source_name(source), coverage.summary())
            return ExampleFile(Path(folder, "rows.arrow")), coverage

    def evaluate(self, source: RowSource, *, keep_asked_facts: bool = False, **reading: Any) -> dict[str, Any]:
        """The task's scores, with the counts and the settings behind them. `reading` is as for `Task.reading`."""
        task = self.task.reading(**reading)
        with collect_readings() as readings:
            file, coverage = self._prepared(source, self.preparation(scored=True, task=task))
        if not keep_asked_facts:
            self.refuse_answered(coverage, [source_name(source)])
        tallies, examples = [], map(file.example, range(file.num_rows))
        with progress("Scoring", file.num_rows, "row") as bar:
            while items := list(islice(examples, CHUNK_ROWS)):
                pairs = zip(items, self.run(items), strict=True)
                tallies.append(np.array([task.tally(item.row, found) for item, found in pairs], np.float64))
                bar.update(len(items))
        settings = self.settings()
        settings["keep_asked_facts"] |= keep_asked_facts
        data = coverage.report() | {"read_as": readings.get(source_name(source))}
        return {**task.scores(np.concatenate(tallies)), "data": data, "settings": settings}

    def dataset(self, source: RowSource, *, training: bool = False, **reading: Any) -> Sequence[Window]:
        """Labelled windows for `transformers.Trainer`. Unless they are for `training`, they must be fair to score."""
        preparation = replace(self.preparation(scored=not training, task=self.task.reading(**reading)), keep_rows=False)
        file, coverage = self._prepared(source, preparation)
        if not training:
            self.refuse_answered(coverage, [source_name(source)])
        if not self.task.predicts_each_word:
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
