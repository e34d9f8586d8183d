"""Prepared windows in an Arrow file, which is memory-mapped, so that ranks and loader processes share its pages.

The file has a record for each sequence. The first sequence of a window holds the window's labels, and the first of a
row that is to be scored holds the row, as JSON.
"""

import json
import mmap
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
import pyarrow as pa

from dkplm.core.ragged import starts_of
from dkplm.data.records import Place
from dkplm.tasks.features.windows import Encoded, EncodedRow, Window
from dkplm.tasks.rows import Row
from dkplm.text.document import Document, Mention
from dkplm.text.encoding import Tokens

_CONTINUES, _OPENS_WINDOW, _OPENS_ROW = range(3)
_READS_BETWEEN_RELEASES = 64
_NOTHING = np.zeros(0, np.int32)


def _lists(arrays: Sequence[Any], dtype: Any) -> pa.ListArray:
    offsets = starts_of(np.fromiter(map(len, arrays), np.int64, len(arrays))).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, np.concatenate(arrays, dtype=dtype, casting="unsafe"))


def _row_json(item: EncodedRow) -> str:
    """What `Task.predict` and `Task.tally` read."""
    row = item.row
    texts = [
        [one.text, one.mentions and [*map(astuple, one.mentions)], e.tokens.starts.tolist(), e.tokens.ends.tolist()]
        for one, e in zip(row.texts, item.texts, strict=True)
    ]
    return json.dumps([row.place, row.spans, row.label, texts])


def record_batch(items: Sequence[EncodedRow], *, keep_rows: bool) -> pa.RecordBatch:
    """For rows that have their labels."""
    sequences, opens, rows = [], [], []
    for item in items:
        for number, window in enumerate(item.windows):
            sequences += window.sequences
            opens += [_OPENS_WINDOW if number else _OPENS_ROW, *[_CONTINUES] * len(window.rest)]
            rows += [_row_json(item) if keep_rows and not number else None, *[None] * len(window.rest)]
    labels = sequences[0].labels
    assert labels is not None
    columns = {
        "opens": pa.array(opens, pa.int8()),
        "second": pa.array([one.second for one in sequences], pa.int32()),
        "start": pa.array([one.start for one in sequences], pa.int32()),
        "readout_width": pa.array([one.readouts.shape[1] for one in sequences], pa.int32()),
        "label_axes": pa.array(np.full(len(sequences), labels.ndim, np.int8)),
        "tokens": _lists([one.tokens for one in sequences], np.int32),
        "mention_token": _lists([one.mention_token for one in sequences], np.int32),
        "mention_entity": _lists([one.mention_entity for one in sequences], np.int32),
        "readouts": _lists([one.readouts.ravel() for one in sequences], np.int32),
        "asked": _lists([one.asked or _NOTHING for one in sequences], np.int32),
        "labels": _lists([_NOTHING if one.labels is None else one.labels.ravel() for one in sequences], labels.dtype),
        "numbers": _lists([_NOTHING if one.numbers is None else one.numbers[0] for one in sequences], np.float32),
        "row": pa.array(rows, pa.large_string()),
    }
    return pa.RecordBatch.from_pydict(columns)


class _Columns:
    """One record batch as NumPy views, which are quicker to index than Arrow's scalars."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.rows, self.values, self.offsets = batch["row"], {}, {}
        for name in set(batch.schema.names) - {"row"}:
            if isinstance(column := batch[name], pa.ListArray):
                self.offsets[name], column = column.offsets.to_numpy(), column.values
            self.values[name] = column.to_numpy()

    def array(self, name: str, at: int) -> np.ndarray:
        """A copy, so that it outlives the mapping and can be written to."""
        offsets = self.offsets[name]
        return self.values[name][offsets[at] : offsets[at + 1]].copy()

    def sequence(self, at: int) -> Window:
        values, labels, numbers = self.values, self.array("labels", at), self.array("numbers", at)
        return Window(
            tokens=self.array("tokens", at),
            second=int(values["second"][at]),
            mention_token=self.array("mention_token", at),
            mention_entity=self.array("mention_entity", at),
            readouts=self.array("readouts", at).reshape(-1, values["readout_width"][at]),
            labels=labels if values["label_axes"][at] == 1 else labels[None],
            numbers=numbers[None] if len(numbers) else None,
            start=int(values["start"][at]),
            asked=tuple(self.array("asked", at).tolist()),
        )


class WindowFile(Sequence[Window]):
    """The windows of a file of `record_batch`es. It stays readable after the file is removed."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as stream:
            self._mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        reader = pa.ipc.open_file(pa.py_buffer(self._mapping))
        self._chunks, self._reads, opens = [], 0, []
        for number in range(reader.num_record_batches):
            self._chunks.append(chunk := _Columns(reader.get_batch(number)))
            opens.append(chunk.values["opens"].copy())
            self._release_pages()
        self._chunk_starts = starts_of(np.array([len(one) for one in opens])).tolist()
        self._opens = np.concatenate(opens)
        self._window_starts = np.append(np.flatnonzero(self._opens), len(self._opens))

    def _release_pages(self) -> None:
        """Pages that were read count towards this process's memory, until the whole file does. They stay cached."""
        self._reads += 1
        if self._reads % _READS_BETWEEN_RELEASES == 0:
            self._mapping.madvise(mmap.MADV_DONTNEED)

    def __len__(self) -> int:
        return len(self._window_starts) - 1

    def _locate(self, window: int) -> tuple[_Columns, range]:
        first, end = self._window_starts[window : window + 2].tolist()
        number = bisect_right(self._chunk_starts, first) - 1
        return self._chunks[number], range(first - self._chunk_starts[number], end - self._chunk_starts[number])

    @overload
    def __getitem__(self, which: int) -> Window: ...
    @overload
    def __getitem__(self, which: slice) -> list[Window]: ...
    def __getitem__(self, which: int | slice) -> Window | list[Window]:
        if isinstance(which, slice):
            return [self[at] for at in range(len(self))[which]]
        chunk, places = self._locate(range(len(self))[which])
        window, *window.rest = map(chunk.sequence, places)
        self._release_pages()
        return window

    @cached_property
    def _row_starts(self) -> np.ndarray:
        return np.append(np.flatnonzero(self._opens[self._window_starts[:-1]] == _OPENS_ROW), len(self))

    @property
    def num_rows(self) -> int:
        return len(self._row_starts) - 1

    def item(self, number: int) -> EncodedRow:
        """A row that was kept for scoring. Its texts have their tokens' offsets, and neither ids nor links."""
        first, end = self._row_starts[number : number + 2].tolist()
        chunk, places = self._locate(first)
        place, spans, label, texts = json.loads(chunk.rows[places[0]].as_py())
        documents = tuple(Document(text, given and [Mention(*one) for one in given]) for text, given, _, _ in texts)
        row = Row(place=Place(*place), texts=documents, spans=tuple(map(tuple, spans)), label=label)
        encoded = [Encoded(Tokens(_NOTHING, np.array(starts), np.array(ends)), {}) for *_, starts, ends in texts]
        return EncodedRow(row, encoded, self[first:end])

    def _count_by_row(self, column: str) -> np.ndarray:
        counts = np.concatenate([np.diff(chunk.offsets[column]) for chunk in self._chunks])
        return np.add.reduceat(counts, np.flatnonzero(self._opens == _OPENS_ROW))

    def row_tokens(self) -> np.ndarray:
        """The tokens in all the windows of each row."""
        return self._count_by_row("tokens")

    def linked_rows(self) -> np.ndarray:
        """Whether the model reads an entity in each row."""
        return self._count_by_row("mention_token") > 0

    def documents(self) -> np.ndarray:
        """A number for each kept row, which it shares with those of the same record, or else the same longest text."""
        rows = (self.item(at).row for at in range(self.num_rows))
        keys = [(row.place, hash(max((one.text for one in row.texts), key=len))) for row in rows]
        sizes, numbers = Counter(place for place, _ in keys), dict[object, int]()
        return np.array([numbers.setdefault(place if sizes[place] > 1 else text, len(numbers)) for place, text in keys])

    def shuffle_entities(self, seed: int) -> None:
        """Permutes the entities among all the mentions, in memory. The mentions stay where they are."""
        entities = [chunk.values["mention_entity"] for chunk in self._chunks]
        shuffled = np.random.default_rng(seed).permutation(np.concatenate(entities))
        parts = np.split(shuffled, np.cumsum([len(part) for part in entities[:-1]], dtype=np.int64))
        for chunk, part in zip(self._chunks, parts, strict=True):
            chunk.values["mention_entity"] = part
