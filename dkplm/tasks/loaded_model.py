"""A model's weights together with all that it takes to go from rows to predictions."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.core.progress import progress
from dkplm.graph.store import Graph
from dkplm.saved.files import onnx_only
from dkplm.storage.model_folder import write_model
from dkplm.tasks.features.links import RowLinker, warn_of_unknown
from dkplm.tasks.features.windows import EncodedRow, Window
from dkplm.tasks.featuriser import Featuriser, chunked
from dkplm.tasks.network import Network
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Prediction

if TYPE_CHECKING:
    from torch import Tensor

    from dkplm.model.encoder import DkplmModel, DkplmPreTrainedModel

logger = logging.getLogger(__name__)

T = TypeVar("T")


def windows_of(items: Iterable[EncodedRow]) -> list[Window]:
    return [window for item in items for window in item.windows]


def _by_row(items: Sequence[EncodedRow], by_window: Iterator[T]) -> Iterator[tuple[EncodedRow, list[T]]]:
    return ((item, list(islice(by_window, len(item.windows)))) for item in items)


def _by_window(windows: Sequence[Window], logits: np.ndarray) -> Iterator[np.ndarray]:
    starts = accumulate((len(window.readouts) for window in windows), initial=0)
    return (logits[start:end] for start, end in pairwise(starts))


class LoadedModel(Featuriser):
    """A pre-trained or fine-tuned model that has its tokenizer and graph attached."""

    def __init__(self, model: "DkplmPreTrainedModel | Network", name: str) -> None:
        if isinstance(model, Network):
            self.network = model
        else:
            from dkplm.tasks.passes import TorchNetwork

            self.network = TorchNetwork(model)
        super().__init__(self.network.config, self.network.tokenizer, self.network.graph, name)
        self.vectors = self.network.vectors

    @property
    def model(self) -> "DkplmPreTrainedModel":
        if not hasattr(self.network, "model"):
            raise onnx_only(self.name)
        return self.network.model

    @property
    def encoder(self) -> "DkplmModel":
        return self.model.encoder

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

    def write(self, folder: Path, weights: "dict[str, Tensor] | None" = None, *, learnt_names: bool = True) -> None:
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

    def in_batches(
        self, items: Sequence[EncodedRow], forward: Callable[[list[Window]], Iterable[T]]
    ) -> Iterator[tuple[EncodedRow, list[T]]]:
        """Each row, with what `forward` gives for each of its windows.

        Batches are bounded in tokens and hold windows of like length, so a long row may take several.
        """
        windows, outputs = windows_of(items), dict[int, T]()
        longest = [max(len(sequence.tokens) for sequence in window.sequences) for window in windows]
        order, most = sorted(range(len(windows)), key=lambda at: -longest[at]), self.network.batch_tokens
        while len(outputs) < len(order):
            batch, tokens, width = list[int](), 0, longest[order[len(outputs)]]
            for at in order[len(outputs) : len(outputs) + most // width + 1]:
                if (tokens := tokens + width * len(windows[at].sequences)) > most and batch:
                    break
                batch.append(at)
            outputs.update(zip(batch, forward([windows[at] for at in batch]), strict=True))
        return _by_row(items, map(outputs.pop, range(len(windows))))

    def logits(self, windows: list[Window], name: str | None = None, **options: bool) -> Iterator[np.ndarray]:
        """Each window's, from the pass of that name or else the model's own head. `options` are the collator's."""
        inputs = self.collator.inputs(windows, **options)
        inputs.pop("labels", None)
        [logits] = self.network.run(name or ("ask" if "ask" in self.network.passes else "task"), inputs)
        return _by_window(windows, logits.astype(np.float64))

    def predictions(self, items: Sequence[EncodedRow], linker: RowLinker | None = None) -> list[Prediction]:
        """With a `linker`, predicted spans get their entities."""
        predictions = [self.task.predict(item, logits) for item, logits in self.in_batches(items, self.logits)]
        if linker:
            linker.link_predictions([item.row for item in items], predictions)
        return predictions

    def tallies(self, items: Sequence[EncodedRow], logits: "Tensor | None" = None) -> list[list[float]]:
        """Runs the model, unless given the `logits` of all the items' windows."""
        if logits is None:
            found = self.in_batches(items, self.logits)
        else:
            found = _by_row(items, _by_window(windows_of(items), logits.double().cpu().numpy()))
        return [self.task.tally(item.row, self.task.predict(item, own)) for item, own in found]

    def predict_rows(self, rows: Iterable[Row]) -> Iterator[Prediction]:
        """In order, each with its row's `id` if it has one. Only a chunk of the rows is in memory at a time."""
        cut, done, unknown, bar = 0, 0, False, None
        with ExitStack() as stack:
            for chunk in chunked(rows):
                if done and bar is None:
                    # Making one takes a twentieth of a short text's time.
                    bar = stack.enter_context(progress("Predicting", unit="row", initial=done))
                items = self.encode(chunk, Counter())
                if not unknown:
                    warn_of_unknown(id for item in items for id in item.unknown)
                for item, prediction in zip(items, self.predictions(items, self.linker), strict=True):
                    if item.unknown:
                        prediction["not_in_graph"], unknown = item.unknown, True
                    yield prediction if item.row.id is None else {"id": item.row.id, **prediction}
                cut += sum(item.is_cut for item in items)
                done += len(chunk)
                if bar is not None:
                    bar.update(len(chunk))
        if cut:
            logger.warning("%d row(s) were cut to the model's %d tokens.", cut, self.shape.max_length)
