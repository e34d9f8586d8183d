"""A class or a similarity score for one text or a pair, read from the first token."""

from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dkplm.data.records import Place, Record, header_key
from dkplm.tasks.features.windows import Encoded, EncodedRow, Piece, Shape, Window, frame
from dkplm.tasks.one_class import OneClassTask, pooled_logits
from dkplm.tasks.readers.columns import ColumnChooser
from dkplm.tasks.readers.fields import label_of
from dkplm.tasks.readers.sources import Source
from dkplm.tasks.rows import Row, count_labels
from dkplm.tasks.task import Head, Prediction
from dkplm.text.document import Document, mentions_in, number

POOLED_TOKENS = 4096
"""The most tokens of a text that are pooled for one loss. A longer text makes several samples, to bound memory."""
MOST_DEVIATIONS = 1e18
"""A numeric column's, from its mean. Far more would overflow the logits."""
_POSITIVE = ("1", "+1", "+", "true", "yes", "pos", "positive", "spam", "duplicate", "equivalent", "acceptable")
_NEGATIVE = ("0", "-1", "false", "no", "neg", "negative", "none", "other")


def _scale(values: np.ndarray, weights: Sequence[int] | None = None) -> list[list[float]]:
    """Each column's mean and standard deviation."""
    shares = np.ones(len(values)) if weights is None else np.array(weights, np.float64)
    mean = shares @ values / shares.sum()
    deviation = np.sqrt(shares @ (values - mean) ** 2 / shares.sum())
    return [mean.tolist(), np.where(deviation > 0, deviation, 1).tolist()]


def _has_fractions(labels: Iterable[str]) -> bool:
    try:
        # A decimal comma counts, so that it is refused later and not taken for the name of a class.
        return not all([float(label.replace(",", ".")).is_integer() for label in labels])  # noqa: C419
    except ValueError:
        return False


def _no_label_marks(classes: Collection[str], texts: int) -> set[str]:
    """SNLI marks a pair without consensus with a dash, and its copy in `datasets` with -1. Either may be a class."""
    marks = set() if "+" in classes else {"-"}
    return marks | {"-1"} if texts == 2 and set(classes) - {"-1"} == {"0", "1", "2"} else marks


def _usual_positive(labels: Sequence[str]) -> str | None:
    for label, other in (labels, labels[::-1]) if len(labels) == 2 else ():
        is_negated = header_key(other) in (header_key(f"not {label}"), header_key(f"non {label}"))
        if label.casefold() in _POSITIVE or other.casefold() in _NEGATIVE or is_negated:
            return label
    return None


def _score(row: Row) -> float:
    return number(row.label, row.place, "its score")


def _even_parts(piece: Piece, count: int) -> list[Piece]:
    return [piece[len(piece) * at // count : len(piece) * (at + 1) // count] for at in range(count)]


def _parts(pieces: Sequence[Piece], room: int) -> list[Sequence[Piece]]:
    """The fewest sequences that fit. A text that takes at most half the room is repeated beside the other's parts."""
    if sum(map(len, pieces)) <= room:
        return [pieces]
    if len(pieces) == 1:
        return [[part] for part in _even_parts(pieces[0], -(-len(pieces[0]) // room))]
    (first, second), shorter = pieces, min(pieces, key=len)
    if len(shorter) <= room // 2:
        longer = second if shorter is first else first
        parts = _even_parts(longer, -(-len(longer) // (room - len(shorter))))
        return [(shorter, part) if shorter is first else (part, shorter) for part in parts]
    count = -(-(len(first) + len(second)) // (room - 1))
    return list(zip(_even_parts(first, count), _even_parts(second, count), strict=True))


def _starts(pieces: Sequence[Piece], room: int) -> list[Piece]:
    """Of a pair, the longer text is the one that is cut, until both are as long."""
    first = pieces[0][: max(room - sum(map(len, pieces[1:])), room // 2)]
    return [first, *(second[: room - len(first)] for second in pieces[1:])]


class Classify(OneClassTask):
    """A text that is longer than one sequence is read in several, whose logits are averaged."""

    @property
    def is_score(self) -> bool:
        return "score_scale" in self.learnt

    @property
    def main_score(self) -> str:
        return "spearman" if self.is_score else "micro_f1"

    @property
    def head(self) -> Head:
        return Head("score" if self.is_score else "class", numbers=len(self.options.numeric_columns))

    @property
    def text_fields(self) -> tuple[str, ...]:
        return tuple(self.options.text_columns)

    def _chooser(self, source: Source) -> ColumnChooser:
        return ColumnChooser(
            source=source, text_count=self.learnt.get("texts"), classes=() if self.is_score else self.labels
        )

    def cut(self, source: Source) -> Iterator[Record]:
        return self._chooser(source).records()

    @cached_property
    def _known_keys(self) -> dict[tuple[str, ...], tuple[list[str], str | None]]:
        return {}

    def parse(self, record: Record) -> Iterator[Row]:
        keys = tuple(str(key) for key, value in record.raw.items() if value is not None)
        if keys not in self._known_keys:
            self._known_keys[keys] = self._chooser(Source((), self.options, self.inherits_columns)).keys(record, keys)
        place, (text_keys, label_key) = record.place, self._known_keys[keys]
        texts = [record.text(key) for key in text_keys]
        if (expected := self.learnt.get("texts", len(texts))) != len(texts):
            cause = f"has {len(texts)} text(s), and the training rows have {expected}"
            raise place.error(f"{cause}. Give {expected}, or choose with --text-columns.")
        documents = tuple(
            Document(text, mentions_in(record, text, key))
            for text, key in zip(texts, ("mentions", "pair_mentions"), strict=False)
        )
        numbers = tuple(number(record.get(name), place, f'its "{name}"') for name in self.options.numeric_columns)
        label = label_of(record.get(label_key), place) if label_key else None
        yield Row(place=place, texts=documents, label=label, numbers=numbers, id=record.get("id"))

    def learn(self, rows: Iterable[Row]) -> None:
        numbers, texts, first_places = array("d"), 0, dict[str, Place]()

        def observed() -> Iterator[Row]:
            nonlocal texts
            for row in rows:
                if len(row.texts) != (texts := texts or len(row.texts)):
                    raise row.place.error(
                        f"has {len(row.texts)} text(s), unlike the first row. Give every row as many."
                    )
                numbers.extend(row.numbers)
                first_places.setdefault(row.label, row.place)
                yield row

        counts, file = count_labels(observed())
        columns = np.array(numbers).reshape(counts.total(), len(self.options.numeric_columns))
        self.learnt |= {"texts": texts, "number_scale": _scale(columns), "reads_whole_text": True}
        for mark in _no_label_marks(counts, texts):
            del counts[mark]
        kind = self.options.label_kind
        if counts and (kind == "score" or (kind == "auto" and _has_fractions(counts))):
            scores = np.array([[number(label, first_places[label], "its score")] for label in counts])
            self.learnt |= {"labels": ["score"], "score_scale": _scale(scores, list(counts.values()))}
        else:
            self.set_classes(counts, file, positive=self.options.positive_label)

    def is_unlabelled(self, label: str) -> bool:
        is_mark = label in ("-", "-1") and label not in self.label_ids
        return is_mark and label in _no_label_marks(self.labels, self.learnt["texts"])

    @property
    def settled(self) -> dict[str, Any]:
        asked = self.options.positive_label
        return {"positive_label": _usual_positive(self.labels) if asked is None else asked}

    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        pieces = [text.piece() for text in texts]
        room = shape.room_for_pair if len(pieces) == 2 else shape.max_length - 2
        # A model in format 1 was trained on the start of each text, and predicts from it.
        parts = _parts(pieces, room) if self.learnt.get("reads_whole_text") else [_starts(pieces, room)]
        sequences = [frame(shape.tokenizer, *part) for part in parts]
        sequences[0].cut = len(parts) == 1 and sum(map(len, pieces)) > room
        # Each window of a very long text takes sequences from all over it.
        count = -(-len(sequences) // max(POOLED_TOKENS // shape.max_length, 1))
        windows = sequences[:count]
        for at, window in enumerate(windows):
            window.rest, window.numbers = sequences[at + count :: count], self._scaled_numbers(row)
        return windows

    def _scaled_numbers(self, row: Row) -> np.ndarray | None:
        if not row.numbers:
            return None
        mean, deviation = np.array(self.learnt["number_scale"])
        if (np.abs(row.numbers - mean) > MOST_DEVIATIONS * deviation).any():
            raise row.place.error("has a number far beyond those of the training rows. Check its units.")
        return ((np.array([row.numbers]) - mean) / deviation).astype(np.float32)

    def label(self, item: EncodedRow) -> list[str]:
        if not self.is_score:
            return super().label(item)
        [mean], [deviation] = self.learnt["score_scale"]
        for window in item.windows:
            window.labels = np.array([[(_score(item.row) - mean) / deviation]], np.float32)
        return []

    def predict(self, item: EncodedRow, logits: Sequence[np.ndarray]) -> Prediction:
        if not self.is_score:
            return super().predict(item, logits)
        [mean], [deviation] = self.learnt["score_scale"]
        return {"score": mean + deviation * pooled_logits(item, logits).item()}

    def verdict(self, prediction: Prediction) -> str:
        return f"{prediction['score']:.3g}" if self.is_score else super().verdict(prediction)

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        return [_score(row), prediction["score"]] if self.is_score else super().tally(row, prediction)

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        if not self.is_score:
            return super().scores(tallies)
        from scipy.stats import pearsonr, spearmanr  # Slow to import, and seldom needed.

        gold, predicted = tallies.T
        # A constant has no correlation with anything.
        varies = np.ptp(gold) > 0 and np.ptp(predicted) > 0
        return {
            "pearson": float(pearsonr(gold, predicted).statistic) if varies else 0.0,
            "spearman": float(spearmanr(gold, predicted).statistic) if varies else 0.0,
            "mean_squared_error": float(np.mean((gold - predicted) ** 2)),
        }
