"""Question answering: a span of the context, found through a sliding window."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dkplm.core.errors import excerpt
from dkplm.core.logits import log_softmax
from dkplm.data.cells import cell_text, is_whole
from dkplm.data.records import Place, Record
from dkplm.tasks.features.windows import Encoded, EncodedRow, Shape, Window, frame
from dkplm.tasks.readers.sources import Fields, Source
from dkplm.tasks.rows import Row, Span
from dkplm.tasks.task import Head, Prediction, Task, f1_scores
from dkplm.text.document import Document, mentions_in
from dkplm.text.spacing import UNSPACED, split_words

LONGEST_ANSWER = 40
"""Tokens, unless training had longer ones."""


class Answer(NamedTuple):
    text: str
    span: Span | None
    """None if the answer's place in the context is unknown. It can still be scored, by its text."""


def answer_words(answer: str) -> list[str]:
    """SQuAD's comparison ignores case, punctuation and articles. As in MLQA, unspaced scripts count by character."""
    bare = answer.lower().translate(str.maketrans("", "", string.punctuation))
    if UNSPACED.search(bare):
        bare = "".join(character for character in bare if unicodedata.category(character)[0] != "P")
    return split_words(re.sub(r"\b(an?|the)\b", " ", bare))


def _answer(record: Record, context: str) -> Answer:
    """If the offset misses the answer, it is placed only where the context has it exactly once."""
    value, start = record.require(str | int | float, "a text", "text"), record.get("answer_start")
    text = value if isinstance(value, str) else cell_text(value)
    if not (is_whole(start) and start >= 0 and context.startswith(text, int(start))):
        start = context.index(text) if context.count(text) == 1 else None
    return Answer(text, (int(start), int(start) + len(text)) if start is not None and text.strip() else None)


def _answers(record: Record, context: str) -> list[Answer] | None:
    """An empty list says that the context holds no answer, and None that the row has no label."""
    given = record.get("answers", "answer", "answer_text")
    if cell_text(record.get("is_impossible")).casefold() in ("true", "1", "yes"):
        return []
    if given is None or given == "":
        return [] if record.get("answer_start") == -1 else None
    if isinstance(given, str | int | float):
        given = [{"text": given, "answer_start": record.get("answer_start")}]
    if isinstance(given, dict):
        # As Hugging Face's datasets write it: one list for each field.
        lists = Record(given, record.place)
        starts = iter(lists.require(list, "a list of offsets", "answer_start") if lists.find("answer_start") else ())
        given = [{"text": text, "answer_start": next(starts, None)} for text in lists.require(list, "a list", "text")]
    if not isinstance(given, list):
        raise record.place.error(f'its "answers" is {excerpt(given)}. Give a list, as SQuAD does.')
    items = (item if isinstance(item, dict) else {"text": item} for item in given)
    marked = (item for item in items if (item.get("text"), item.get("answer_start")) != ("", -1))
    return [_answer(Record(item, record.place), context) for item in marked]


def _row(question: Record, paragraph: Record) -> Row:
    asked, context = question.text("question"), paragraph.text("context")
    if not context.strip():
        raise question.place.error("its context is empty. Give the text that holds the answer.")
    texts = (
        Document(asked, mentions_in(question, asked, "question_mentions")),
        Document(context, mentions_in(paragraph, context)),
    )
    return Row(place=question.place, texts=texts, label=_answers(question, context), id=question.get("id"))


def _children(record: Record, key: str, name: str, inside: str) -> Iterator[Record]:
    for number, item in enumerate(record.require(list, "a list, as SQuAD does", key), 1):
        yield Record(item, Place(record.place.file, f"{inside}{name} {number}"))


def _placed(row: Row) -> Span | None:
    """Where the first answer with a known place is."""
    if row.label is None:
        raise row.place.error('has no answer. Give one, or set "is_impossible" if its context holds none.')
    return next((span for _, span in row.label if span), None)


class QuestionAnswering(Task):
    """A window's readouts are its first token, which stands for "not here", and then its part of the context.

    A model that was trained on questions with no answer gives none where every window prefers "not here".
    """

    fields = Fields(texts=("question", "context"), label="answers")
    head = Head("span")
    main_score = "f1"
    text_fields = ("context",)

    def cut(self, source: Source) -> Iterator[Record]:
        """SQuAD's articles are cut into their paragraphs."""
        for record in super().cut(source):
            is_wrapped = source.kind == "keyed" and record.find("data")
            for one in _children(record, "data", "article", "") if is_wrapped else [record]:
                inside = f"{one.place.where.replace('row', 'article')}, "
                yield from _children(one, "paragraphs", "paragraph", inside) if one.find("paragraphs") else [one]

    def parse(self, record: Record) -> Iterator[Row]:
        questions = _children(record, "qas", "question", f"{record.place.where}, ") if record.find("qas") else [record]
        return (_row(question, record) for question in questions)

    def learn(self, rows: Iterable[Row]) -> None:
        has_answer: dict[bool, Place] = {}
        longest = 0
        for row in rows:
            has_answer.setdefault(bool(row.label), row.place)
            longest = max([longest, *(len(text) for text, _ in row.label or ())])
            if _placed(row) is None and row.label:
                answer = row.label[0].text
                raise row.place.error(
                    f'its answer {excerpt(answer)} is not at its "answer_start", and occurs '
                    f"{row.texts[1].text.count(answer) * bool(answer.strip())} times in its context. Correct it."
                )
        if list(has_answer) == [False]:
            raise has_answer[False].error("has no answer, nor has any other question. Give some an answer.")
        self.learnt |= {"labels": [], "declines": False in has_answer, "longest_answer": longest}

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

    def label(self, item: EncodedRow) -> list[str]:
        """An answer that has no place, or no token, is in no window."""
        covered = item.texts[1].tokens.span(*_placed(item.row) or (0, 0)) or (0, 0)
        inside = [min(covered[1], w.start + w.readouts.size - 1) - max(covered[0], w.start) for w in item.windows]
        for window, overlap in zip(item.windows, inside, strict=True):
            # An answer too long for any window is cut to the windows that hold most of it.
            first = max(covered[0] - window.start, 0) + 1
            window.labels = np.array([[first, first + overlap - 1] if overlap == max(inside) > 0 else [0, 0]])
        return []

    def predict(self, item: EncodedRow, logits: Sequence[np.ndarray]) -> Prediction:
        context, tokens, longest = item.row.texts[1].text, item.texts[1].tokens, self.learnt.get("longest_answer", -1)
        best, start, end, nowhere = -np.inf, 0, 0, 0.0
        for window, [scores] in zip(item.windows, logits, strict=True):
            chances = log_softmax(scores[: window.readouts.size].T).T
            (starts, ends), nowhere = chances[1:].T, min(nowhere, chances[0].sum())
            lengths = np.arange(len(ends)) - np.arange(len(starts))[:, None]
            part = slice(window.start, window.start + len(starts))
            is_usual = tokens.ends[part] - tokens.starts[part, None].astype(int) <= longest
            fits = (lengths < LONGEST_ANSWER) | is_usual
            pairs = np.where((lengths >= 0) & fits, starts[:, None] + ends, -np.inf)
            if pairs.size and pairs.max() > best:
                first, last = window.start + np.array(np.unravel_index(pairs.argmax(), pairs.shape))
                best, start, end = pairs.max(), int(tokens.starts[first]), int(tokens.ends[last])
        if self.learnt.get("declines") and nowhere > best:
            best, start, end = nowhere, 0, 0
        return {"answer": context[start:end], "start": start, "end": end, "probability": float(np.exp(best))}

    def verdict(self, prediction: Prediction) -> str:
        return f"{prediction['answer'] or 'no answer'} ({prediction['probability']:.0%})"

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        if not row.label:
            return [not prediction["answer"]] * 2
        words, golds = answer_words(prediction["answer"]), [answer_words(text) for text, _ in row.label]
        shared = [(Counter(words) & Counter(gold)).total() for gold in golds]
        f1 = max(f1_scores(n, len(words), len(gold))["micro_f1"] for n, gold in zip(shared, golds, strict=True))
        return [words in golds, f1]

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        return dict(zip(("exact_match", "f1"), tallies.mean(0).tolist(), strict=True))
