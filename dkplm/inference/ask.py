"""Answers questions from the graph, with a pre-trained or a fine-tuned model's head for questions."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from dkplm.core.errors import DkplmError, RecordError
from dkplm.core.progress import tracked
from dkplm.data.chunks import in_chunks
from dkplm.data.records import Record
from dkplm.data.tables import RowSource
from dkplm.questions.answers import Answer, declined
from dkplm.tasks.features.windows import EncodedRow, Window
from dkplm.tasks.featuriser import featurise
from dkplm.tasks.loaded_model import LoadedModel, in_batches
from dkplm.tasks.registry import make_task
from dkplm.tasks.task import no_rows

CHUNK = 256


def can_ask(loaded: LoadedModel) -> bool:
    return hasattr(loaded.model, "ask_head")


class Asker:
    def __init__(self, loaded: LoadedModel) -> None:
        if not can_ask(loaded):
            raise DkplmError(
                f"{loaded.name}: was not trained to read questions, or was fine-tuned on another task since. "
                "Use a model from `dkplm teach`, or one that was pre-trained on shards that hold questions."
            )
        self.task: Any = make_task({"task": "ask"})
        self.loaded, self.task.questions = loaded, loaded.questions

    @torch.no_grad()
    def _scores(self, windows: list[Window]) -> np.ndarray:
        model: Any = self.loaded.model
        inputs = {name: value.to(model.device) for name, value in self.loaded.collator(windows).items()}
        return model.ask_head.read_batch(model.encoder, **inputs).scores().double().cpu().numpy()[:, None]

    def _encode(self, record: Record, strict: bool) -> EncodedRow | Answer:
        try:
            return featurise(list(self.task.parse(record)), self.task.windows, self.loaded.plain_shape, None)[0]
        except RecordError as error:
            if strict:
                raise
            return declined(str(error))

    def answers(self, records: Iterable[Record], *, strict: bool = False, top: int | None = None) -> Iterator[Answer]:
        """In order, each with its row's `id` if it has one. Unless `strict`, a bad row is declined with its fault."""
        for chunk in in_chunks(records, CHUNK):
            items = [self._encode(record, strict) for record in chunk]
            scored = in_batches([item for item in items if isinstance(item, EncodedRow)], self._scores)
            for record, item in zip(chunk, items, strict=True):
                result = self.task.predict(*next(scored), top) if isinstance(item, EncodedRow) else item
                yield result if (id := record.get("id")) is None else {"id": id, **result}

    def evaluate(self, source: RowSource, **reading: Any) -> dict[str, Any]:
        """The scores of a model that was not fine-tuned, on rows of questions and answers."""
        if not (records := list(self.task.reading(**reading).records(source, labelled=True))):
            raise no_rows(source)
        rows = [row for record in records for row in self.task.parse(record)]
        if rows[0].label is None:
            raise DkplmError(
                f'{self.loaded.name}: is not fine-tuned, so it can be scored only on rows of "question" and "answers".'
            )
        answers = tracked(self.answers(records, strict=True), "Scoring", "questions")
        return {**self.task.scores(np.array(list(map(self.task.tally, rows, answers)))), "data": {"rows": len(rows)}}
