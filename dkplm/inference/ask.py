"""Answers questions from the graph with a model's head for questions, and fills a blank by asking its text."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from dkplm.core.errors import DkplmError, RecordError
from dkplm.core.progress import tracked
from dkplm.core.rendering import printable
from dkplm.data.chunks import in_chunks
from dkplm.data.records import Record
from dkplm.data.tables import RowSource
from dkplm.inference.pointing import MASK, Filler, blank_in, point
from dkplm.questions.answers import Answer, declined
from dkplm.questions.reading import BLANK, Name
from dkplm.tasks.features.windows import EncodedRow
from dkplm.tasks.featuriser import featurise
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.rows import Row
from dkplm.text.document import mentions_in

CHUNK = 256
_ASKED = "what".ljust(len("[MASK]"))
"""As long as the mask, so that offsets hold."""


def _encode(loaded: LoadedModel, row: Row) -> EncodedRow:
    return featurise([row], loaded.asking.windows, loaded.plain_shape, None)[0]


def _read(loaded: LoadedModel, record: Record, strict: bool) -> EncodedRow | Answer:
    try:
        return _encode(loaded, next(loaded.asking.parse(record)))
    except RecordError as error:
        if strict:
            raise
        return declined(str(error))


def _answered(loaded: LoadedModel, items: list[EncodedRow], top: int | None = None) -> Iterator[Answer]:
    return (loaded.asking.predict(item, logits, top) for item, logits in loaded.in_batches(items, loaded.logits))


def ask(loaded: LoadedModel, records: Iterable[Record], *, strict: bool, top: int | None = None) -> Iterator[Answer]:
    """In order, each with its row's `id` if it has one. Unless `strict`, a bad row is declined with its fault."""
    for chunk in in_chunks(records, CHUNK):
        items = [_read(loaded, record, strict) for record in chunk]
        answers = _answered(loaded, [item for item in items if isinstance(item, EncodedRow)], top)
        for record, item in zip(chunk, items, strict=True):
            result = next(answers) if isinstance(item, EncodedRow) else item
            yield result if (id := record.get("id")) is None else {"id": id, **result}


def score_answers(loaded: LoadedModel, source: RowSource, **reading: Any) -> dict[str, Any]:
    """The scores of a model that was not fine-tuned, on rows of questions and answers."""
    task = loaded.asking.reading(**reading)
    if (rows := task.read(source))[0].label is None:
        raise DkplmError(
            f'{loaded.name}: is not fine-tuned, so it can be scored only on rows of "question" and "answers".'
        )
    chunks = in_chunks((_encode(loaded, row) for row in rows), CHUNK)
    answers = tracked((one for items in chunks for one in _answered(loaded, items)), "Scoring", "questions")
    return {**task.scores(np.array(list(map(task.tally, rows, answers)))), "data": {"rows": len(rows)}}


def _as_question(record: Record) -> Record:
    text, (start, end) = record.text("text"), blank_in(record)
    given = mentions_in(record, text)
    kept = [asdict(mention) for mention in given or () if not mention.overlaps(start, end)]
    fields = {"question": MASK.sub(_ASKED, text), "mentions": None if given is None else kept, BLANK: Name(start, end)}
    return Record(fields, record.place)


def _filler(answer: dict[str, Any], probability: float) -> Filler:
    fact = next(fact for fact in answer["facts"][::-1] if answer["entity"] in (fact["head"], fact["tail"]))
    return {**answer, "probability": probability, "fact": fact}


def fill(loaded: LoadedModel, records: Iterable[Record], top: int) -> Iterator[tuple[list[Filler], str | None]]:
    """Each text's `top` answers, and the reason if it has none. Without a head for questions, the model points."""
    if top < 1:
        raise DkplmError(f"--top is {top}. Give 1 or more.")
    if not loaded.can_ask:
        for answers in point(loaded, records, top):
            yield answers, None if answers else "The graph has no fact about the entities in the text."
        return
    for result in ask(loaded, map(_as_question, records), strict=True, top=top):
        yield [_filler(one, result["confidence"] / result["count"]) for one in result["answers"]], result["declined"]


def describe(answers: list[Filler], reason: str | None) -> str:
    """A line for each."""
    line = "{probability:6.1%}  {label} ({entity}), from: {head_label} → {relation_label} → {tail_label}"
    lines = [line.format(**answer, **answer["fact"]) for answer in answers] or [f"No answer. {reason}"]
    return "\n".join(map(printable, lines))
