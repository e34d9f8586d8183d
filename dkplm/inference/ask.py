"""Answers questions from the graph, with a pre-trained or a fine-tuned model's head for questions."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dkplm.core.errors import DkplmError, RecordError
from dkplm.core.progress import tracked
from dkplm.data.chunks import in_chunks
from dkplm.data.records import Record
from dkplm.data.tables import RowSource
from dkplm.questions.answers import Answer, declined
from dkplm.tasks.features.windows import EncodedRow
from dkplm.tasks.featuriser import featurise
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.rows import Row

CHUNK = 256


def can_ask(loaded: LoadedModel) -> bool:
    return "ask" in loaded.network.passes


class Asker:
    def __init__(self, loaded: LoadedModel) -> None:
        if not can_ask(loaded):
            raise DkplmError(
                f"{loaded.name}: was not trained to read questions, or was fine-tuned on another task since. "
                "Use a model from `dkplm teach`, or one that was pre-trained on shards that hold questions."
            )
        self.loaded, self.task = loaded, loaded.asking

    def _encode(self, row: Row) -> EncodedRow:
        return featurise([row], self.task.windows, self.loaded.plain_shape, None)[0]

    def _read(self, record: Record, strict: bool) -> EncodedRow | Answer:
        try:
            return self._encode(next(self.task.parse(record)))
        except RecordError as error:
            if strict:
                raise
            return declined(str(error))

    def _answers(self, items: list[EncodedRow], top: int | None = None) -> Iterator[Answer]:
        return (self.task.predict(*scored, top) for scored in self.loaded.in_batches(items, self.loaded.logits))

    def answers(self, records: Iterable[Record], *, strict: bool = False, top: int | None = None) -> Iterator[Answer]:
        """In order, each with its row's `id` if it has one. Unless `strict`, a bad row is declined with its fault."""
        for chunk in in_chunks(records, CHUNK):
            items = [self._read(record, strict) for record in chunk]
            answers = self._answers([item for item in items if isinstance(item, EncodedRow)], top)
            for record, item in zip(chunk, items, strict=True):
                result = next(answers) if isinstance(item, EncodedRow) else item
                yield result if (id := record.get("id")) is None else {"id": id, **result}

    def evaluate(self, source: RowSource, **reading: Any) -> dict[str, Any]:
        """The scores of a model that was not fine-tuned, on rows of questions and answers."""
        rows = self.task.reading(**reading).read(source)
        if rows[0].label is None:
            raise DkplmError(
                f'{self.loaded.name}: is not fine-tuned, so it can be scored only on rows of "question" and "answers".'
            )
        chunks = in_chunks(map(self._encode, rows), CHUNK)
        answers = tracked((one for items in chunks for one in self._answers(items)), "Scoring", "questions")
        return {**self.task.scores(np.array(list(map(self.task.tally, rows, answers)))), "data": {"rows": len(rows)}}
