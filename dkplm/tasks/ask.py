"""Questions over the graph, learnt from their answers alone."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from random import Random

import numpy as np

from dkplm.core.errors import DkplmError, RecordError, excerpt
from dkplm.data.cells import items_in, structured
from dkplm.data.records import Record
from dkplm.data.rows import KeyedTable, Table
from dkplm.questions.answers import answer
from dkplm.questions.reading import BLANK, Name, QuestionReader, Reading, encode_question
from dkplm.questions.spelling import QuestionMaker
from dkplm.questions.supervision import Gold, meanings, only_meaning
from dkplm.tasks.features.windows import Encoded, EncodedRow, Shape, Window
from dkplm.tasks.readers.sources import Source
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Head, Prediction, Task, harmonic_mean
from dkplm.text.document import Document, Mention, mentions_in
from dkplm.text.tokenizer import Tokenizer

QUESTIONS, ANSWERS = ("question", "questions", "text", "query", "utterance"), ("answers", "answer")
_FAULT, _COUNTING = "\0fault", re.compile(r"\b(how many|number of|count)\b", re.IGNORECASE)
REHEARSED = 0.5
"""Spelled questions for each training row. Without them the model would forget other relations, and how to decline."""
NOISE = 0.12
"""The share of tokens that training replaces at random. Without it, any word that the rows lack looks off topic."""


def _asking_column(table: Table) -> int | None:
    """The first whose cells mostly end with a question mark."""
    marked = ([cell.endswith("?") for cell in table.cells(at)] for at in range(table.width))
    return next((at for at, marks in enumerate(marked) if 2 * sum(marks) > len(marks)), None)


def _is_table(table: Table) -> bool:
    """In plain lines, a comma seldom follows a question mark."""
    is_asking = (at := _asking_column(table)) is not None and at < table.usual_width - 1
    return table.separator == "\t" or bool(table.matching(QUESTIONS[:2])) or is_asking


def required_answers(row: Row) -> list[str]:
    if row.label is None:
        raise row.place.error('has no "answers". Give ids or names, or an empty list if it should be declined.')
    return row.label


class Ask(Task):
    head = Head("path")
    main_score, text_fields = "hits_at_1", QUESTIONS[:1]
    default_lr, fewest_samples = 1e-4, 1280

    @property
    def reader(self) -> QuestionReader:
        assert self.questions is not None
        return self.questions

    def cut(self, source: Source) -> Iterator[Record]:
        """A row that cannot be read becomes a record of its fault, so that a batch of questions can go on."""
        open = partial(source.table, [*QUESTIONS, *ANSWERS])
        table = source.table_or_lines(open, QUESTIONS, _is_table) if source.kind == "table" else open()
        chosen = {"question": source.asked_text(table), "answers": source.asked_label(table)}
        names = {name: at for name, at in chosen.items() if at is not None}
        if isinstance(table, KeyedTable):
            table = replace(table, gives_faults=True)
        elif table.header:
            names = {name: at for at, name in enumerate(table.header)} | names
            if "question" not in names:
                table.require("question", *([name] for name in QUESTIONS), option="--text-columns")
        else:
            asking = names.setdefault("question", _asking_column(table) or 0)
            if table.width > 1:
                names.setdefault("answers", asking + 1 if asking + 1 < table.width else asking - 1)
        if source.labelled and not isinstance(table, KeyedTable):
            table = table.without_errors([names.get("question"), names.get("answers"), table.column(*ANSWERS)])
        table.report(**{} if table.header else names)
        for at, values in table.values():
            values = {"question": values} if isinstance(values, str) else values
            try:
                yield (
                    Record({_FAULT: values}, table.place(at))
                    if isinstance(values, RecordError)
                    else table.record(values, table.place(at), names)
                )
            except RecordError as error:
                yield Record({_FAULT: error}, table.place(at))

    def parse(self, record: Record) -> Iterator[Row]:
        if isinstance(fault := record.get(_FAULT), RecordError):
            raise fault
        text, label = record.text(*QUESTIONS), record.get(*ANSWERS)
        label = None if label is None else items_in(label)
        mentions = mentions_in(Record({"mentions": structured(record.get("mentions"))}, record.place), text)
        spans = (blank[:2],) if isinstance(blank := record.raw.get(BLANK), Name) else ()
        yield Row(place=record.place, texts=(Document(text, mentions),), spans=spans, label=label, id=record.get("id"))

    def learn(self, rows: Iterable[Row]) -> None:
        answered, is_answer = Counter[str](), self.questions.nodes_named if self.questions else bool
        for row in rows:
            answered[row.place.file] += any(map(is_answer, required_answers(row)))
        if not answered.total():
            raise DkplmError(
                f'{next(iter(answered))}: no row has an answer that the graph holds. Give each its "answers", as ids '
                "or names, with bars between them in a table's cell."
            )

    def _readings(self, row: Row) -> list[Reading]:
        return self.reader.readings(row.texts[0].text, row.texts[0].mentions, row.place, *row.spans)

    def _window(self, ids: np.ndarray, readouts: np.ndarray, topic: int | None) -> Window:
        entities = np.array([topic] if topic is not None and not self.reader.walker.is_value(topic) else [], np.int64)
        tokens = readouts[: len(entities)]
        return Window(tokens=ids, mention_token=tokens, mention_entity=entities, readouts=readouts[None])

    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        """One for each reading."""
        if len(texts[0].tokens) + 3 > shape.max_length:
            raise row.place.error(f"is longer than the {shape.max_length} tokens that the model reads. Shorten it.")
        text, windows, readings = row.texts[0].text, [], self._readings(row)
        for topic, conditions, _ in readings:
            span = topic and _with_quotes(text, topic.start, topic.end)
            encoded = encode_question(texts[0].tokens, shape.tokenizer, span, [name.start for name in conditions])
            windows.append(self._window(*encoded, topic and topic.nodes[0]))
        if (first := readings[0].topic) and len(windows[0].mention_entity):
            node = first.nodes[0]
            texts[0].links = {Mention(first.start, first.end, self.reader.walker.node_id(node)): node}
        return windows

    def label(self, item: EncodedRow) -> list[str]:
        gold = Gold([self.reader.nodes_named(name) for name in item.row.label])
        for window, reading in zip(item.windows, self._readings(item.row), strict=True):
            window.labels = meanings(self.reader.walker, reading, gold, self.reader.hops).reshape(1, -1)
        return [name for name in item.row.label if not self.reader.nodes_named(name)]

    @cached_property
    def _maker(self) -> QuestionMaker:
        return QuestionMaker(self.reader.walker, self.reader.hops)

    def augmented(self, window: Window, shape: Shape, seed: int) -> list[Window]:
        windows, spelling = [window], Random(seed)
        if spelling.random() <= REHEARSED and (rehearsed := self.spelled(spelling, shape)).size <= shape.max_length:
            windows.append(rehearsed)
        random = np.random.default_rng(seed)
        return [_with_noise(one, shape.tokenizer, random) for one in windows]

    def spelled(self, random: Random, shape: Shape) -> Window:
        """A question that is spelled from the graph."""
        one = self._maker(random)
        [tokens] = shape.tokenizer.encode([one.text])
        ids, readouts = encode_question(tokens, shape.tokenizer, one.topic, list(one.conditions))
        window = self._window(ids, readouts, one.node if one.topic else None)
        window.labels = only_meaning(one.meaning(self.reader.hops)).reshape(1, -1)
        return window

    def predict(self, item: EncodedRow, logits: Sequence[np.ndarray], top: int | None = None) -> Prediction:
        scores, reader = [scores for [scores] in logits], self.reader
        return answer(reader.walker, item.row.texts[0].text, self._readings(item.row), scores, reader.hops, top)

    def verdict(self, prediction: Prediction) -> str:
        return prediction["declined"] or excerpt(", ".join(one["label"] for one in prediction["answers"][:20]), 120)

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        """Declining is right only where the row has no answers. One number may also be the count of the answers."""
        ids = [set(map(self.reader.walker.node_id, self.reader.nodes_named(name))) for name in required_answers(row)]
        given, right = [one["entity"] for one in prediction["answers"]], set[str]().union(*ids)
        is_count = row.label == [str(len(given))] and _COUNTING.search(row.texts[0].text)
        if is_count or not (given and ids):
            return [float(bool(is_count) or not (given or ids))] * 2 + [float(not given)]
        found = set(given)
        precision, recall = len(found & right) / len(found), sum(not found.isdisjoint(some) for some in ids) / len(ids)
        return [float(given[0] in right), float(harmonic_mean(precision, recall)), 0.0]

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        return dict(zip(("hits_at_1", "set_f1", "declined"), tallies.mean(0).tolist(), strict=True))


def _with_noise(window: Window, tokenizer: Tokenizer, random: np.random.Generator) -> Window:
    drawn = random.integers(tokenizer.vocab_size, size=len(window.tokens))
    is_special = np.isin([window.tokens, drawn], tokenizer.special_ids).any(0)
    return replace(window, tokens=np.where((random.random(len(drawn)) < NOISE) & ~is_special, drawn, window.tokens))


def _with_quotes(text: str, start: int, end: int) -> tuple[int, int]:
    is_quoted = start and text[start - 1] + text[end : end + 1] in ('""', "''", "“”", "‘’", "«»", "[]", "**")
    return (start - 1, end + 1) if is_quoted else (start, end)
