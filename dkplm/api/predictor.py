"""A trained model, ready for text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dkplm.api.explain import explain
from dkplm.api.explanation import Comparison, Explanation
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.progress import progress
from dkplm.graph.store import Graph
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.model.pretraining import DkplmForPreTraining
from dkplm.tasks.collator import Collator
from dkplm.tasks.examples import Example, encode
from dkplm.tasks.links import RowLinker
from dkplm.tasks.records import Place, Record, Span
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Prediction
from dkplm.tasks.task_model import TaskModel
from dkplm.tasks.windows import frame
from dkplm.text.document import Document, Mention
from dkplm.training.graph_link import adopt_vectors, remembered_graph, tables_of
from dkplm.training.start import Start

BATCH_TOKENS = 4096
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


class Predictor:
    """Made by `dkplm.load`."""

    def __init__(self, start: Start, graph: Graph | None, device: torch.device) -> None:
        self.name, self.config, self.tokenizer, self.graph = start.name, start.config, start.tokenizer, graph
        self.config.kernel = "auto"
        self._parts = TaskModel(start, self.config, graph) if self.config.task else None
        self.model: DkplmPreTrainedModel = (
            self._parts.model if self._parts else start.build(DkplmForPreTraining, self.config)
        )
        if graph and not self._parts:
            self.model.set_vectors(tables_of(adopt_vectors(self.config, graph, start.name)))
        self.model.to(device).eval()
        self.encoder = self.model.encoder
        self.collator = Collator(self.config, graph)
        self._linker = RowLinker(graph, threshold=-np.inf, marks_spans=True) if graph else None

    @property
    def parts(self) -> TaskModel:
        if self._parts is None:
            raise DkplmError(f"{self.name}: is not fine-tuned, so it has nothing to predict. Run `dkplm finetune`.")
        return self._parts

    def _record(self, text: str | None, fields: dict[str, Any]) -> dict[str, Any]:
        """`text` and `text_pair` stand for the task's texts, whatever their columns were called in training."""
        record = {name: value for name, value in {"text": text, **fields}.items() if value is not None}
        columns = self._parts.task.options.text_columns if self._parts else ()
        names = ("context",) if self._parts and self._parts.task.options.task == "qa" else columns
        return {
            name: record[ours] for name, ours in zip(names, ("text", "text_pair"), strict=False) if ours in record
        } | record

    def predict(self, text: str | None = None, **fields: Any) -> Prediction:
        """One prediction. The other arguments are the fields of a JSON Lines row, such as `spans` and `mentions`."""
        return self.predict_many([self._record(text, fields)])[0]

    def explain(self, text: str | None = None, **fields: Any) -> Explanation:
        """The facts that the model chose, and its prediction if it has a task. It takes what `predict` takes."""
        return explain(self, self._record(text, fields))

    def compare(self, *texts: str) -> Comparison:
        """Several texts' explanations, side by side."""
        return Comparison([self.explain(text) for text in texts])

    def predict_many(self, records: Iterable[Mapping[str, Any]]) -> list[Prediction]:
        places = (replace(CALLER, where=f"row {number}") for number in count(1))
        rows = [row for record in records for row in self.parts.task.parse(Record(dict(record), next(places)))]
        return list(self.predict_rows(rows))

    def predict_rows(self, rows: Sequence[Row]) -> Iterator[Prediction]:
        """In order, each with its row's `id` if it has one."""
        for row, prediction in zip(rows, self._run(self.parts.featuriser(rows).items), strict=True):
            yield prediction if row.id is None else {"id": row.id, **prediction}

    def evaluate(self, path: StrPath, *, keep_asked_facts: bool = False) -> dict[str, Any]:
        """The task's scores on a labelled file, with the settings and the counts behind them."""
        parts, task = self.parts, self.parts.task
        examples = parts.to_score(path, keep_asked_facts=keep_asked_facts)
        tallies = [task.tally(row, found) for row, found in zip(examples.rows, self._run(examples.items), strict=True)]
        settings = parts.settings()
        settings["keep_asked_facts"] |= keep_asked_facts
        scores = task.scores(np.array(tallies, np.float64))
        return {**scores, "data": parts.featuriser.report(examples), "settings": settings}

    @torch.no_grad()
    def _run(self, items: Sequence[Example]) -> Iterator[Prediction]:
        lengths = np.cumsum([sum(len(window.tokens) for window in item.windows) for item in items])
        with progress("Predicting", len(items), "row") as bar:
            for _, numbers in groupby(range(len(items)), key=lambda at: lengths[at] // BATCH_TOKENS):
                group = [items[at] for at in numbers]
                inputs = self.collator([window for item in group for window in item.windows])
                logits = self.model(**{name: value.to(self.model.device) for name, value in inputs.items()}).logits
                yield from self.parts.predictions(group, logits)
                bar.update(len(group))

    def read(self, record: Record) -> Example:
        """A text with no task, and no window yet. Without `mentions` it is linked, and `spans` are looked up too."""
        text = record.text("text")
        spans = record.spans(text, None) if record.find("spans") else ()
        row = Row(place=record.place, texts=(Document(text, record.mentions(text)),), spans=spans)
        return Example(row, encode([row], self.tokenizer, self._linker, Counter())[0], [])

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
            tokens.append(output.last_hidden_state[1:-1].cpu())
            if output.entity_hidden_state is not None:
                entities.append(output.entity_hidden_state.cpu())
        return Embeddings(
            tokens=torch.cat(tokens),
            offsets=list(zip(encoded.tokens.starts.tolist(), encoded.tokens.ends.tolist(), strict=True)),
            entities=torch.cat(entities),
            mentions=list(encoded.seats().values()),
        )


def load(model: StrPath, *, graph: StrPath | None = None, device: torch.device | str | None = None) -> Predictor:
    """Opens a model or a run. By default it uses the graph that it was trained with, and a GPU if there is one."""
    start = Start.load_trained(str(model))
    opened = None
    if start.config.knowledge != "none":
        opened = Graph(graph) if graph else remembered_graph(start.config, Path(model))
    return Predictor(start, opened, torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu")))
