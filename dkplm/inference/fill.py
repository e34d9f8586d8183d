"""Fills a blank in a text with entities of the graph, by asking the text as a question."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from dkplm.core.errors import DkplmError
from dkplm.core.rendering import printable
from dkplm.data.records import Record
from dkplm.inference.ask import Asker, can_ask
from dkplm.inference.pointing import MASK, Filler, blank_in, point
from dkplm.questions.reading import BLANK, Name
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.text.document import mentions_in

_ASKED = "what".ljust(len("[MASK]"))
"""As long as the mask, so that offsets hold."""

Filled = tuple[list[Filler], str | None]
"""The answers, and the reason if there are none."""


def _as_question(record: Record) -> Record:
    text, (start, end) = record.text("text"), blank_in(record)
    given = mentions_in(record, text)
    kept = [asdict(mention) for mention in given or () if not mention.overlaps(start, end)]
    fields = {"question": MASK.sub(_ASKED, text), "mentions": None if given is None else kept, BLANK: Name(start, end)}
    return Record(fields, record.place)


def _filler(answer: dict[str, Any], probability: float) -> Filler:
    fact = next(fact for fact in answer["facts"][::-1] if answer["entity"] in (fact["head"], fact["tail"]))
    return {**answer, "probability": probability, "fact": fact}


def fill(loaded: LoadedModel, records: Iterable[Record], top: int) -> Iterator[Filled]:
    """The `top` answers for each record's `text`. A model with no head for questions points at its mentions' facts."""
    if top < 1:
        raise DkplmError(f"--top is {top}. Give 1 or more.")
    if not can_ask(loaded):
        for answers in point(loaded, records, top):
            yield answers, None if answers else "The graph has no fact about the entities in the text."
        return
    for result in Asker(loaded).answers(map(_as_question, records), strict=True, top=top):
        yield [_filler(one, result["confidence"] / result["count"]) for one in result["answers"]], result["declined"]


def describe(answers: list[Filler], reason: str | None) -> str:
    """A line for each."""
    line = "{probability:6.1%}  {label} ({entity}), from: {head_label} → {relation_label} → {tail_label}"
    lines = [line.format(**answer, **answer["fact"]) for answer in answers] or [f"No answer. {reason}"]
    return "\n".join(map(printable, lines))
