"""Question answering: a span of the context, found through a sliding window."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

from dkplm.core.errors import excerpt
from dkplm.tasks.features.windows import Encoded, Shape, Window, frame
from dkplm.tasks.readers.records import Place, Record, Span
from dkplm.tasks.rows import Row
from dkplm.tasks.scores import micro_scores
from dkplm.tasks.task import Prediction, Task
from dkplm.text.document import Document

LONGEST_ANSWER = 40
"""Tokens."""


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    span: Span


def answer_words(answer: str) -> list[str]:
    """SQuAD's comparison ignores case, punctuation and articles."""
    bare = answer.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(an?|the)\b", " ", bare).split()


def _answers(record: Record, context: str) -> list[Answer] | None:
    if (given := record.get("answers")) is None:
        return None
    if isinstance(given, dict):
        # As Hugging Face's datasets write it: one list for each field.
        lists = Record(given, record.place)
        pairs = zip(lists.strings("text"), lists.require(list, "a list of offsets", "answer_start"), strict=False)
        given = [{"text": text, "answer_start": start} for text, start in pairs]
    if not given or not isinstance(given, list):
        raise record.place.error("has no answer. Give every question one, as SQuAD 1.1 does.")
    answers = []
    for answer in (Record(item, record.place) for item in given):
        text, start = answer.text("text"), answer.require(int | float, "a character offset", "answer_start")
        span = record.span(start, start + len(text), len(context))
        if (found := context[slice(*span)]) != text:
            raise record.place.error(
                f"its answer is {excerpt(text)}, but offset {start} has {excerpt(found)}. Mend it."
            )
        answers.append(Answer(text, span))
    return answers


def _row(question: Record, paragraph: Record) -> Row:
    asked, context = question.text("question"), paragraph.text("context")
    if not context.strip():
        raise question.place.error("its context is empty. Give the text that holds the answer.")
    texts = (
        Document(asked, question.mentions(asked, "question_mentions")),
        Document(context, paragraph.mentions(context)),
    )
    return Row(place=question.place, texts=texts, label=_answers(question, context), id=question.get("id"))


def _children(record: Record, key: str, name: str, inside: str) -> Iterator[Record]:
    for number, item in enumerate(record.require(list, "a list, as SQuAD does", key), 1):
        yield Record(item, Place(record.place.file, f"{inside}{name} {number}"))


class QuestionAnswering(Task):
    """A window's readouts are its first token, which stands for "not here", and then its part of the context."""

    @property
    def main_score(self) -> str:
        return "f1"

    @property
    def problem_type(self) -> None:
        return None

    @property
    def text_fields(self) -> tuple[str, ...]:
        return ("context",)

    def parse(self, record: Record) -> Iterator[Row]:
        if not record.find("data"):
            yield _row(record, record)
            return
        for article in _children(record, "data", "article", ""):
            for paragraph in _children(article, "paragraphs", "paragraph", f"{article.place.where}, "):
                for question in _children(paragraph, "qas", "question", f"{paragraph.place.where}, "):
                    yield _row(question, paragraph)

    def names_in(self, label: Any) -> Iterable[str]:
        return ()

    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        question, context = texts[0].piece()[: shape.room_for_pair // 3], texts[1].piece()
        room = shape.room_for_pair - len(question)
        windows = []
        # Windows overlap by half, so any answer of up to half a window is whole in one of them.
        for start in range(0, max(len(context) - room, 0) + max(room // 2, 1), max(room // 2, 1)):
            part = context[start : start + room]
            window = frame(shape.tokenizer, question, part)
            window.readouts = np.r_[0, window.second + np.arange(len(part))][None]
            window.start, window.cut = start, len(question) < len(texts[0].tokens)
            windows.append(window)
        return windows

    def label(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window]) -> None:
        if (covered := texts[1].tokens.span(*row.label[0].span)) is None:
            raise row.place.error(f"its answer {excerpt(row.label[0].text)} holds no token. Give one that does.")
        inside = [min(covered[1], w.start + w.readouts.size - 1) - max(covered[0], w.start) for w in windows]
        for window, overlap in zip(windows, inside, strict=True):
            # An answer too long for any window is cut to the windows that hold most of it.
            first = max(covered[0] - window.start, 0) + 1
            window.labels = np.array([[first, first + overlap - 1] if overlap == max(inside) else [0, 0]])

    def predict(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window], logits: np.ndarray) -> Prediction:
        best, start, end = -np.inf, 0, 0
        for window, scores in zip(windows, logits, strict=True):
            starts, ends = log_softmax(scores[: window.readouts.size], axis=0)[1:].T
            lengths = np.arange(len(ends)) - np.arange(len(starts))[:, None]
            pairs = np.where((lengths >= 0) & (lengths < LONGEST_ANSWER), starts[:, None] + ends, -np.inf)
            if pairs.size and pairs.max() > best:
                first, last = window.start + np.array(np.unravel_index(pairs.argmax(), pairs.shape))
                best, start, end = pairs.max(), int(texts[1].tokens.starts[first]), int(texts[1].tokens.ends[last])
        return {"answer": row.texts[1].text[start:end], "start": start, "end": end, "probability": float(np.exp(best))}

    def verdict(self, prediction: Prediction) -> str:
        return f"{prediction['answer']} ({prediction['probability']:.0%})"

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        words, golds = answer_words(prediction["answer"]), [answer_words(answer.text) for answer in row.label]
        shared = [(Counter(words) & Counter(gold)).total() for gold in golds]
        f1 = max(micro_scores(n, len(words), len(gold))["micro_f1"] for n, gold in zip(shared, golds, strict=True))
        return [words in golds, f1]

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        return dict(zip(("exact_match", "f1"), tallies.mean(0).tolist(), strict=True))
