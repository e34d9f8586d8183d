"""Sequence tagging: a BIO tag for each word, read from its first subword."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.logits import softmax
from dkplm.data.records import Record
from dkplm.tasks.features.windows import Encoded, EncodedRow, Shape, Window, frame
from dkplm.tasks.readers.annotated import annotated_in, tag_records, tagged_rows
from dkplm.tasks.readers.conll import NER_TAGS, TAGS, TEXTS, WORDS, items_of, tagged_records
from dkplm.tasks.readers.fields import TAGGED_WORD, chunks, to_bio
from dkplm.tasks.readers.sources import Source
from dkplm.tasks.rows import UNKNOWN_LABEL, Row, count_labels, join_words, unknown_labels
from dkplm.tasks.task import Head, Prediction, Task, f1_scores
from dkplm.text.document import Document, mentions_in


def _both_tags(tags: Iterable[str]) -> set[str]:
    """A type that was seen only on single words may still span several."""
    return {prefix + tag[1:] for tag in tags if tag != "O" for prefix in "BI"} | {"O"}


class Tag(Task):
    head = Head("tags")

    def cut(self, source: Source) -> Iterator[Record]:
        return tag_records(source) if source.is_annotated or source.export else tagged_records(source)

    def parse(self, record: Record) -> Iterator[Row]:
        if annotated := annotated_in(record):
            for row in tagged_rows(annotated, record.place, is_whole=bool(record.get("is_whole"))):
                row.texts[0].mentions = mentions_in(record, annotated.text)
                yield row
            return
        tags = self._tags(record)
        keys = (*WORDS, *TEXTS)
        words = record.require(str | list, "a text or a list of words", *keys)
        if isinstance(words, list):
            text, spans = join_words(record.strings(*keys))
        else:
            text, spans = words, [match.span() for match in TAGGED_WORD.finditer(words)]
            if tags is not None and len(spans) != len(tags) == len(words.split()):
                spans = [match.span() for match in re.finditer(r"\S+", words)]
        if tags is not None and len(tags) != len(spans):
            raise record.place.error(f"has {len(spans)} words and {len(tags)} tags. Give one tag a word.")
        document = Document(text, mentions_in(record, text))
        yield Row(place=record.place, texts=(document,), spans=tuple(spans), label=tags, id=record.get("id"))

    def _tags(self, record: Record) -> list[str] | None:
        if not (key := record.find(*NER_TAGS, *TAGS)):
            return None
        if isinstance(tags := record.get(key), list) and any(isinstance(tag, int) for tag in tags):
            raise record.place.error(f'its "{key}" are numbers, {excerpt(tags)}. Give names, such as O and B-LOC.')
        return to_bio(items_of(tags) if isinstance(tags, str) else record.strings(key), record.place)

    def learn(self, rows: Iterable[Row]) -> None:
        counts, file = count_labels(rows, _both_tags)
        if len(counts) < 2:
            raise DkplmError(f"{file}: every tag is O. Tag some spans, or name another column with --label-column.")
        self.learnt["labels"] = sorted(counts)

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

    def label(self, item: EncodedRow) -> list[str]:
        ids = np.array([self.label_ids.get(tag, UNKNOWN_LABEL) for tag in item.row.label], np.int64)
        for window in item.windows:
            window.labels = ids[window.start : window.start + len(window.readouts)]
        unknown = unknown_labels(item.row, _both_tags(item.row.label), self.label_ids)
        return [name[2:] or name for name in unknown if name[0] == "B"]

    def predict(self, item: EncodedRow, logits: Sequence[np.ndarray]) -> Prediction:
        row, scores = item.row, np.concatenate(logits)
        text, tags = row.texts[0].text, [self.labels[number] for number in scores.argmax(1)]
        bounds = [(row.spans[first][0], row.spans[last - 1][1], kind) for first, last, kind in chunks(tags)]
        return {
            "words": [text[start:end] for start, end in row.spans],
            "tags": tags,
            "probabilities": softmax(scores).max(1).tolist() if tags else [],
            "spans": [
                {"start": start, "end": end, "type": kind, "text": text[start:end]} for start, end, kind in bounds
            ],
        }

    def verdict(self, prediction: Prediction) -> str:
        spans = (f"{span['text']}: {span['type']}".removesuffix(": ") for span in prediction["spans"])
        return ", ".join(spans) or "no span"

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        gold, predicted = set(chunks(row.label)), set(chunks(prediction["tags"]))
        return [len(gold & predicted), len(predicted), len(gold)]

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        return f1_scores(*tallies.sum(0))
