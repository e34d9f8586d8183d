"""A trained model, ready for text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dkplm.core.errors import StrPath
from dkplm.core.precision import Precision
from dkplm.explain.explanation import Comparison, Explanation
from dkplm.explain.facts import TOP_FACTS
from dkplm.explain.trace import explain
from dkplm.inference.fill import Answer, fill
from dkplm.inference.loaded import LoadedModel
from dkplm.storage.graph_choice import graph_for_prediction
from dkplm.storage.graph_link import remember_graph
from dkplm.storage.source import ModelSource
from dkplm.tasks.features.windows import frame
from dkplm.tasks.readers.records import Place, Record, Span
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Prediction
from dkplm.text.document import Mention

CALLER = Place("the input", "row 1")


@dataclass(frozen=True, kw_only=True)
class Embeddings:
    tokens: Tensor
    """[tokens, hidden], without the special tokens."""
    offsets: list[Span]
    """Each token's characters."""
    entities: Tensor
    """[mentions, entity]."""
    mentions: list[Mention]
    """Those that the model read: in the graph, and not overlapping."""


class Predictor(LoadedModel):
    """Made by `dkplm.load`."""

    def _record(self, text: str | None, fields: dict[str, Any]) -> dict[str, Any]:
        """`text` and `text_pair` stand for the task's texts, whatever their columns were called in training."""
        record = {name: value for name, value in {"text": text, **fields}.items() if value is not None}
        columns = self._task_model.task.options.text_columns if self._task_model else ()
        names = ("context",) if self._task_model and self._task_model.task.options.task == "qa" else columns
        return {
            name: record[ours] for name, ours in zip(names, ("text", "text_pair"), strict=False) if ours in record
        } | record

    def predict(self, text: str | None = None, **fields: Any) -> Prediction:
        """One prediction. The other arguments are the fields of a JSON Lines row, such as `spans` and `mentions`."""
        return self.predict_many([self._record(text, fields)])[0]

    def explain(self, text: str | None = None, *, top: int = TOP_FACTS, **fields: Any) -> Explanation:
        """The facts that the model chose, and its prediction if it has a task. It takes what `predict` takes."""
        return explain(self, self._record(text, fields), top)

    def fill(self, text: str, mentions: Sequence[Mapping[str, Any]] | None = None, top: int = 5) -> list[Answer]:
        """The entities that may stand at the text's [MASK], each with its probability and the fact that leads to it."""
        return self.fill_many([{"text": text, "mentions": None if mentions is None else list(mentions)}], top)[0]

    def fill_many(self, records: Iterable[Mapping[str, Any]], top: int = 5) -> list[list[Answer]]:
        """`fill` for each dict of `text` and perhaps `mentions`, in batches."""
        rows = (Record(dict(row), Place("the input", f"row {number}")) for number, row in enumerate(records, 1))
        return list(fill(self, rows, top))

    def compare(self, *texts: str) -> Comparison:
        """Several texts' explanations, side by side."""
        return Comparison([self.explain(text) for text in texts])

    def predict_many(self, records: Iterable[Mapping[str, Any]]) -> list[Prediction]:
        task = self.task_model.task
        rows = (row for record in task.records(records, labelled=False) for row in task.parse(record))
        return list(self.predict_rows(rows))

    def predict_rows(self, rows: Iterable[Row]) -> Iterator[Prediction]:
        """In order, each with its row's `id` if it has one."""
        return self.task_model.predict(rows)

    def evaluate(self, path: StrPath, *, keep_asked_facts: bool = False) -> dict[str, Any]:
        """The task's scores on a labelled file, with the settings and the counts behind them."""
        return self.task_model.evaluate(path, keep_asked_facts=keep_asked_facts)

    @torch.no_grad()
    def embed(
        self, text: str, spans: Sequence[Span] = (), mentions: Sequence[Mapping[str, Any]] | None = None
    ) -> Embeddings:
        """The last layer's states. A text longer than the backbone's positions is read in consecutive windows."""
        fields = {"text": text, "spans": spans, "mentions": None if mentions is None else list(mentions)}
        [encoded] = self.read(Record(fields, CALLER)).texts
        piece, room = encoded.piece(), self.config.max_tokens - 2
        tokens, entities = [], [torch.zeros(0, self.config.entity_size)]
        for start in range(0, max(len(piece), 1), room):
            output = self.encoder(self.collator.batch([frame(self.tokenizer, piece[start : start + room])]))
            tokens.append(output.last_hidden_state[1:-1].float().cpu())
            if output.entity_hidden_state is not None:
                entities.append(output.entity_hidden_state.float().cpu())
        return Embeddings(
            tokens=torch.cat(tokens),
            offsets=list(zip(encoded.tokens.starts.tolist(), encoded.tokens.ends.tolist(), strict=True)),
            entities=torch.cat(entities),
            mentions=list(encoded.token_links().values()),
        )


def load(
    model: StrPath,
    *,
    graph: StrPath | None = None,
    device: torch.device | str | None = None,
    precision: Precision = "auto",
) -> Predictor:
    """Opens a model or a run. By default it uses the graph that it was trained with, and a GPU if there is one.

    The precision `auto` is bf16 if the model was trained in bf16 and the device has instructions for it, else fp32.
    """
    source = ModelSource.load_trained(str(model))
    if opened := graph_for_prediction(source, graph):
        remember_graph(source.config, opened, source.folder)
    return Predictor(
        source, opened, torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu")), precision
    )
