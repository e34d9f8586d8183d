"""A model's weights together with all that it takes to go from rows to predictions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors
from dkplm.saved.files import onnx_only
from dkplm.saved.settings import Settings
from dkplm.storage.model_folder import write_model
from dkplm.tasks.features.links import RowLinker
from dkplm.tasks.features.windows import EncodedRow, Window
from dkplm.tasks.featuriser import Featuriser
from dkplm.tasks.registry import make_task
from dkplm.tasks.task import Prediction
from dkplm.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from torch import Tensor

    from dkplm.model.encoder import DkplmModel, DkplmPreTrainedModel

S = TypeVar("S")
T = TypeVar("T")


@runtime_checkable
class Network(Protocol):
    """All that prediction asks of a model's weights, whichever runtime holds them."""

    config: Settings
    tokenizer: Tokenizer
    graph: Graph | None
    vectors: Vectors | None
    name_or_path: str
    passes: dict[str, Any]
    """By the names of the functions of `dkplm.tasks.passes` that it can run."""
    batch_tokens: int
    """The most in a batch, if all its sequences were as long as the longest."""
    native: Callable[[np.ndarray], Any]
    """Gives an array the type that users of this runtime expect."""

    def run(self, name: str, inputs: dict[str, Any]) -> list[np.ndarray]:
        """A pass's outputs in fp32, for collated arrays. Threads may call it at once."""


def windows_of(items: Iterable[EncodedRow]) -> list[Window]:
    return [window for item in items for window in item.windows]


def _by_row(items: Sequence[EncodedRow], by_window: Iterator[T]) -> Iterator[tuple[EncodedRow, list[T]]]:
    return ((item, list(islice(by_window, len(item.windows)))) for item in items)


def _by_window(windows: Sequence[Window], logits: np.ndarray) -> Iterator[np.ndarray]:
    starts = accumulate((len(window.readouts) for window in windows), initial=0)
    return (logits[start:end].astype(np.float64) for start, end in pairwise(starts))


class LoadedModel(Featuriser):
    """A pre-trained or fine-tuned model that has its tokenizer and graph attached."""

    def __init__(self, model: "DkplmPreTrainedModel | Network", name: str) -> None:
        if not isinstance(model, Network):
            from dkplm.tasks.passes import TorchNetwork

            model = TorchNetwork(model)
        super().__init__(model.config, model.tokenizer, model.graph, name)
        self.network, self.vectors, self.can_ask = model, model.vectors, "ask" in model.passes

    @property
    def model(self) -> "DkplmPreTrainedModel":
        if not hasattr(self.network, "model"):
            raise onnx_only(self.name)
        return self.network.model

    @property
    def encoder(self) -> "DkplmModel":
        return self.model.encoder

    @cached_property
    def asking(self) -> Any:
        """The task `ask`, which a pre-trained model may do too."""
        if not self.can_ask:
            raise DkplmError(
                f"{self.name}: was not trained to read questions, or was fine-tuned on another task since. "
                "Use a model from `dkplm teach`, or one that was pre-trained on shards that hold questions."
            )
        return make_task({"task": "ask"}, questions=self.questions)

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

    def batched(
        self, inputs: Sequence[S], sizes: Sequence[tuple[float, int]], forward: Callable[[list[S]], Iterable[T]]
    ) -> Iterator[T]:
        """What `forward` gives for each input, in order. A size is a length in tokens and a number of sequences.

        Batches are bounded in tokens and hold inputs of like length, so a long row may take several.
        """
        batches, room, outputs = list[list[int]](), 0.0, dict[int, T]()
        for at in sorted(range(len(inputs)), key=lambda at: -sizes[at][0]):
            length, sequences = sizes[at]
            if sequences > room:
                batches.append([])
                room = self.network.batch_tokens // length
            batches[-1].append(at)
            room -= sequences
        for batch in batches:
            outputs.update(zip(batch, forward([inputs[at] for at in batch]), strict=True))
        return map(outputs.pop, range(len(inputs)))

    def in_batches(
        self, items: Sequence[EncodedRow], forward: Callable[[list[Window]], Iterable[T]]
    ) -> Iterator[tuple[EncodedRow, list[T]]]:
        """Each row, with what `forward` gives for each of its windows."""
        windows = windows_of(items)
        sizes = [(max(len(one.tokens) for one in window.sequences), len(window.sequences)) for window in windows]
        return _by_row(items, self.batched(windows, sizes, forward))

    def logits(self, windows: list[Window], name: str | None = None, **options: bool) -> Iterator[np.ndarray]:
        """Each window's, from the pass of that name or else the model's own head. `options` are the collator's."""
        inputs = self.collator.inputs(windows, **options)
        inputs.pop("labels", None)
        [logits] = self.network.run(name or ("ask" if self.can_ask else "task"), inputs)
        return _by_window(windows, logits)

    def predictions(
        self, items: Sequence[EncodedRow], linker: RowLinker | None = None, logits: np.ndarray | None = None
    ) -> list[Prediction]:
        """Runs the model, unless given the `logits` of all the windows. A `linker` gives predicted spans entities."""
        if logits is None:
            scored = self.in_batches(items, self.logits)
        else:
            scored = _by_row(items, _by_window(windows_of(items), logits))
        predictions = [self.task.predict(item, own) for item, own in scored]
        if linker:
            linker.link_predictions([item.row for item in items], predictions)
        return predictions

    def tallies(self, items: Sequence[EncodedRow], logits: "Tensor | None" = None) -> list[list[float]]:
        predictions = self.predictions(items, logits=None if logits is None else logits.double().cpu().numpy())
        return [self.task.tally(item.row, prediction) for item, prediction in zip(items, predictions, strict=True)]
