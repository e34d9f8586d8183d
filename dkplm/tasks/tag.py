"""Sequence tagging: a BIO tag for each word, read from its first subword."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from dkplm.core.errors import DkplmError, StrPath
from dkplm.tasks.features.windows import Encoded, Shape, Window, frame
from dkplm.tasks.readers.conll import chunks, clean_tag, read_sentences
from dkplm.tasks.readers.records import Record, is_json
from dkplm.tasks.rows import Row, join_words
from dkplm.tasks.scores import micro_scores
from dkplm.tasks.task import Prediction, Task
from dkplm.text.document import Document

# Chinese and Japanese are tagged by the character.
_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")


class Tag(Task):
    tally_size = 3

    def rows(self, path: StrPath) -> Iterator[Row]:
        if is_json(path):
            yield from super().rows(path)
            return
        for place, words, tags in read_sentences(path):
            text, spans = join_words(words)
            yield Row(place=place, texts=(Document(text, None),), spans=tuple(spans), label=tags)

    def parse(self, record: Record) -> Iterator[Row]:
        if record.find("tokens", "words"):
            text, spans = join_words(record.strings("tokens", "words"))
        else:
            text = record.text("text")
            spans = [match.span() for match in _WORD.finditer(text)]
        tags = None
        if key := record.find("tags", "ner_tags", "labels"):
            tags = [clean_tag(tag, record.place) for tag in record.strings(key)]
            if len(tags) != len(spans):
                raise record.place.error(f"has {len(spans)} words and {len(tags)} tags. Give one tag a word.")
        document = Document(text, record.mentions(text))
        yield Row(place=record.place, texts=(document,), spans=tuple(spans), label=tags, id=record.get("id"))

    def names_in(self, label: Any) -> Iterable[str]:
        """Both tags of each type, as a type seen only on single words may still span several."""
        return {f"{prefix}-{tag[2:]}" for tag in label if tag != "O" for prefix in "BI"} | {"O"}

    def learn(self, rows: Sequence[Row]) -> None:
        super().learn(rows)
        if len(self.labels) < 2:
            raise DkplmError(f"{rows[0].place.file}: every tag is O. Give some words a type.")

    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        """A long sentence is split between words, so that each is tagged once."""
        piece, room = texts[0].piece(), shape.max_length - 2
        # A word with no token, such as a zero-width space, is read from the token after it.
        firsts = texts[0].tokens.ends.searchsorted([start for start, _ in row.spans], "right")
        bounds, word = np.r_[firsts, len(piece)].astype(np.int64), 0
        windows: list[Window] = []
        while word < len(firsts) or not windows:
            end = min(max(word + 1, bounds.searchsorted(bounds[word] + room, "right") - 1), len(firsts))
            window = frame(shape.tokenizer, piece[bounds[word] : min(bounds[end], bounds[word] + room)])
            window.readouts, window.start = 1 + bounds[word:end, None] - bounds[word], word
            windows.append(window)
            word = end
        return windows

    def label(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window]) -> None:
        ids = np.array([self.label_ids[tag] for tag in row.label], np.int64)
        for window in windows:
            window.labels = ids[window.start : window.start + len(window.readouts)]

    def predict(self, row: Row, texts: Sequence[Encoded], windows: Sequence[Window], logits: np.ndarray) -> Prediction:
        text, tags = row.texts[0].text, [self.labels[number] for number in logits.argmax(1)]
        spans = [(row.spans[first][0], row.spans[last - 1][1], kind) for first, last, kind in chunks(tags)]
        return {
            "words": [text[start:end] for start, end in row.spans],
            "tags": tags,
            "probabilities": softmax(logits, axis=1).max(1).tolist() if tags else [],
            "spans": [
                {"start": start, "end": end, "type": kind, "text": text[start:end]} for start, end, kind in spans
            ],
        }

    def verdict(self, prediction: Prediction) -> str:
        return ", ".join(f"{span['text']}: {span['type']}" for span in prediction["spans"]) or "no span"

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        gold, predicted = set(chunks(row.label)), set(chunks(prediction["tags"]))
        return [len(gold & predicted), len(predicted), len(gold)]

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        return micro_scores(*tallies.sum(0))
