"""Turns text into a model's inputs. It needs the model's config, tokenizer and graph, but no weights."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dkplm.graph.store import Graph
from dkplm.model.config import DkplmConfig
from dkplm.tasks.examples import Example, Featuriser, chunked, encode
from dkplm.tasks.features.links import RowLinker
from dkplm.tasks.features.windows import frame
from dkplm.tasks.readers.records import Record
from dkplm.tasks.readers.sources import RowSource
from dkplm.tasks.rows import Row
from dkplm.text.document import Document
from dkplm.text.tokenizer import Tokenizer


def _plain_row(record: Record) -> Row:
    text = record.text("text")
    spans = record.spans(text, None) if record.find("spans") else ()
    return Row(place=record.place, texts=(Document(text, record.mentions(text)),), spans=spans)


class TextReader:
    def __init__(self, config: DkplmConfig, tokenizer: Tokenizer, graph: Graph | None) -> None:
        self.config, self.tokenizer, self.graph = config, tokenizer, graph
        self.featuriser = Featuriser.for_config(config, tokenizer, graph) if config.task else None
        self.max_length: int = self.featuriser.shape.max_length if self.featuriser else config.max_tokens
        self._linker = RowLinker(graph, threshold=-np.inf, marks_spans=True) if graph else None

    def rows(self, source: RowSource, **reading: Any) -> Iterator[Row]:
        """The rows of the model's task, with no need of labels. An empty source has none."""
        assert self.featuriser is not None
        task = self.featuriser.task.reading(**reading)
        return (row for record in task.records(source, labelled=False) for row in task.parse(record))

    def read(self, record: Record) -> Example:
        return next(self.read_many([record]))

    def read_many(self, records: Iterable[Record]) -> Iterator[Example]:
        """Each record as plain text, whatever the task, in as many consecutive windows as it needs.

        A text without `mentions` is linked, and its `spans` are looked up as names.
        """
        room = self.config.max_tokens - 2
        for rows in chunked(map(_plain_row, records)):
            for row, texts in zip(rows, encode(rows, self.tokenizer, self._linker, Counter()), strict=True):
                piece = texts[0].piece()
                starts = range(0, max(len(piece), 1), room)
                yield Example(row, texts, [frame(self.tokenizer, piece[start : start + room]) for start in starts])
