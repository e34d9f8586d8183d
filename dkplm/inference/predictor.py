"""A trained model, ready for text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from dkplm.core.errors import StrPath
from dkplm.core.precision import Precision
from dkplm.inference.embedding import Embeddings, embed
from dkplm.inference.explain.explanation import Comparison, Explanation
from dkplm.inference.explain.facts import TOP_FACTS
from dkplm.inference.explain.trace import explain
from dkplm.inference.extraction.documents import memory_texts
from dkplm.inference.extraction.extractor import Extractor, Fact
from dkplm.inference.extraction.options import ExtractOptions
from dkplm.inference.fill import Answer, fill
from dkplm.inference.loaded import LoadedModel, build_trained, prediction_dtype
from dkplm.storage.source import ModelSource
from dkplm.tasks.readers.memory import memory_records
from dkplm.tasks.readers.sources import RowSource
from dkplm.tasks.rows import Span
from dkplm.tasks.task import Prediction


class Predictor(LoadedModel):
    """Made by `dkplm.load`.

    Rows are a file, a list of texts or dicts, a data frame, an Arrow table or a `datasets` object. `reading` may set
    their `format`, `text_columns` and `label_column`.
    """

    def _row(self, text: str | None, fields: dict[str, Any]) -> dict[str, Any]:
        if self.config.task:
            return self.task_model.task.record_of(text, fields)
        return {name: value for name, value in {"text": text, **fields}.items() if value is not None}

    def predict(self, text: str | None = None, **fields: Any) -> Prediction:
        """One prediction. The other arguments are the fields of a JSON Lines row, such as `spans` and `mentions`."""
        return self.predict_many([self._row(text, fields)])[0]

    def predict_many(self, records: RowSource, **reading: Any) -> list[Prediction]:
        """A prediction for each row, in order, with the row's `id` if it has one."""
        return list(self.predict_stream(records, **reading))

    def predict_stream(self, records: RowSource, **reading: Any) -> Iterator[Prediction]:
        """As `predict_many`, but only a chunk of the rows is in memory at a time."""
        return self.task_model.predict(self.rows(records, **reading))

    def evaluate(self, path: RowSource, *, keep_asked_facts: bool = False, **reading: Any) -> dict[str, Any]:
        """The task's scores on labelled rows, with the settings and the counts behind them."""
        return self.task_model.evaluate(path, keep_asked_facts=keep_asked_facts, **reading)

    def explain(self, text: str | None = None, *, top: int = TOP_FACTS, **fields: Any) -> Explanation:
        """The `top` facts of each mention, and the prediction if the model has a task. The rest is as for `predict`."""
        return explain(self, self._row(text, fields), top)

    def compare(self, *texts: str) -> Comparison:
        """Several texts' explanations, side by side."""
        return Comparison([self.explain(text) for text in texts])

    def fill(self, text: str, mentions: Sequence[Mapping[str, Any]] | None = None, top: int = 5) -> list[Answer]:
        """The entities that may stand at the text's [MASK], each with its probability and the fact that leads to it."""
        return self.fill_many([{"text": text, "mentions": mentions}], top)[0]

    def fill_many(self, records: Iterable[Any], top: int = 5) -> list[list[Answer]]:
        """`fill` for each text, or dict of `text` and perhaps `mentions`, in batches."""
        return list(fill(self, memory_records(records), top))

    def extract(
        self, texts: Any, *, tagger: LoadedModel | None = None, graph: StrPath | None = None, **options: Any
    ) -> Iterator[Fact]:
        """Streams the facts of one text, or of texts or rows in memory. `dkplm.extract` does so for files."""
        extractor = Extractor(self, graph, tagger, ExtractOptions(**options))
        return extractor.facts(
            memory_texts([texts] if isinstance(texts, str | dict) else texts, extractor.link_threshold)
        )

    def embed(
        self, text: str, spans: Sequence[Span] = (), mentions: Sequence[Mapping[str, Any]] | None = None
    ) -> Embeddings:
        """The last layer's states. A text longer than the backbone's positions is read in consecutive windows."""
        return embed(self, next(memory_records([{"text": text, "spans": spans, "mentions": mentions}])))


def load(
    model: StrPath,
    *,
    graph: StrPath | None = None,
    device: torch.device | str | None = None,
    precision: Precision = "auto",
) -> Predictor:
    """Opens a model's folder or hub id, or a run. By default it uses its own graph, and a GPU if there is one.

    The precision `auto` is bf16 if the model was trained in bf16 and the device has instructions for it, else fp32.
    """
    source = ModelSource.load_trained(str(model))
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    dtype = prediction_dtype(source.config, precision, device)
    return Predictor(build_trained(source, graph).to(device, dtype).eval(), source.name)
