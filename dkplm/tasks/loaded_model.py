"""A model's weights together with all that it takes to go from rows to predictions."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from dkplm.core.errors import DkplmError
from dkplm.core.progress import progress
from dkplm.graph.store import Graph
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.storage.model_folder import write_model
from dkplm.tasks.features.links import RowLinker, warn_of_unknown
from dkplm.tasks.features.windows import EncodedRow, Window
from dkplm.tasks.featuriser import Featuriser, chunked
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Prediction

logger = logging.getLogger(__name__)

BATCH_TOKENS = 4096

T = TypeVar("T")


def windows_of(items: Iterable[EncodedRow]) -> list[Window]:
    return [window for item in items for window in item.windows]


def _by_row(items: Sequence[EncodedRow], by_window: Iterator[T]) -> Iterator[tuple[EncodedRow, list[T]]]:
    return ((item, list(islice(by_window, len(item.windows)))) for item in items)


def in_batches(
    items: Sequence[EncodedRow], forward: Callable[[list[Window]], Iterable[T]]
) -> Iterator[tuple[EncodedRow, list[T]]]:
    """Each row, with what `forward` gives for each of its windows.

    Batches are bounded in tokens, so short rows share one and a long row may take several.
    """
    windows = windows_of(items)
    batch_of = np.cumsum([window.size for window in windows]) // BATCH_TOKENS
    batches = ([windows[at] for at in places] for _, places in groupby(range(len(windows)), batch_of.__getitem__))
    return _by_row(items, (output for batch in batches for output in forward(batch)))


def _by_window(windows: Sequence[Window], logits: Tensor) -> Iterator[np.ndarray]:
    return iter(np.split(logits.double().cpu().numpy(), np.cumsum([len(one.readouts) for one in windows[:-1]])))


class LoadedModel(Featuriser):
    """A pre-trained or fine-tuned model that has its tokenizer and graph attached."""

    def __init__(self, model: DkplmPreTrainedModel, name: str) -> None:
        assert model.resources is not None
        super().__init__(model.config, model.resources.tokenizer, model.resources.graph, name)
        self.model, self.encoder, self.vectors = model, model.encoder, model.resources.vectors

    def settings(self) -> dict[str, Any]:
        """What a reader of the scores should know about how they came about."""
        return {
            **self.task.options.task_settings(),
            **self.task.settled,
            "knowledge": self.config.knowledge,
            "hops": self.config.subgraph_hops,
            "max_neighbours": self.config.max_neighbours,
            "graph": self.graph and self.graph.fingerprint,
        }

    def write(self, folder: Path, weights: dict[str, Tensor] | None = None, *, learnt_names: bool = True) -> None:
        pipeline: str | None = "feature-extraction"
        if self.config.task:
            pipeline = None if self.task.head.marks else self.task.head.pipeline
        write_model(self.model, folder, weights, pipeline, learnt_names)

    def graph_of_facts(self) -> Graph:
        """Raises unless the model reads its mentions' facts."""
        if self.graph is None or not self.config.subgraph_hops:
            raise DkplmError(
                f"{self.name}: has --knowledge {self.config.knowledge}, so it reads no facts. "
                "Use a model with --knowledge attention."
            )
        return self.graph

    @torch.no_grad()
    def _logits(self, windows: list[Window]) -> Iterator[np.ndarray]:
        inputs = {name: value.to(self.model.device) for name, value in self.collator(windows).items()}
        inputs.pop("labels", None)
        return _by_window(windows, self.model(**inputs).logits)

    def predictions(self, items: Sequence[EncodedRow], linker: RowLinker | None = None) -> list[Prediction]:
        """With a `linker`, predicted spans get their entities."""
        predictions = [self.task.predict(item, logits) for item, logits in in_batches(items, self._logits)]
        if linker:
            linker.link_predictions([item.row for item in items], predictions)
        return predictions

    def tallies(self, items: Sequence[EncodedRow], logits: Tensor | None = None) -> list[list[float]]:
        """Runs the model, unless given the `logits` of all the items' windows."""
        if logits is None:
            found = in_batches(items, self._logits)
        else:
            found = _by_row(items, _by_window(windows_of(items), logits))
        return [self.task.tally(item.row, self.task.predict(item, own)) for item, own in found]

    def predict_rows(self, rows: Iterable[Row]) -> Iterator[Prediction]:
        """In order, each with its row's `id` if it has one. Only a chunk of the rows is in memory at a time."""
        cut, unknown = 0, False
        with progress("Predicting", unit="row") as bar:
            for chunk in chunked(rows):
                items = self.encode(chunk, Counter())
                if not unknown:
                    warn_of_unknown(id for item in items for id in item.unknown)
                for item, prediction in zip(items, self.predictions(items, self.linker), strict=True):
                    if item.unknown:
                        prediction["not_in_graph"], unknown = item.unknown, True
                    yield prediction if item.row.id is None else {"id": item.row.id, **prediction}
                cut += sum(item.is_cut for item in items)
                bar.update(len(chunk))
        if cut:
            logger.warning("%d row(s) were cut to the model's %d tokens.", cut, self.shape.max_length)
