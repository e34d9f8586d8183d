"""Rows that have been linked, tokenised and cut into windows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from dkplm.graph.store import Graph
from dkplm.tasks.coverage import Coverage
from dkplm.tasks.features.links import RowLinker, best_links
from dkplm.tasks.features.windows import Encoded, Shape, Window
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Task
from dkplm.text.spacing import split_words
from dkplm.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from dkplm.model.config import DkplmConfig

CHUNK_ROWS, CHUNK_CHARACTERS = 1024, 500_000
"""The most that is linked and tokenised at once."""


@dataclass(slots=True)
class Example:
    row: Row
    texts: list[Encoded]
    windows: list[Window]

    @property
    def is_linked(self) -> bool:
        """Whether the model reads an entity anywhere in the row."""
        return any(len(sequence.mention_token) for window in self.windows for sequence in window.sequences)


@dataclass
class Examples:
    items: list[Example]
    coverage: Coverage

    @property
    def windows(self) -> list[Window]:
        return [window for item in self.items for window in item.windows]


def chunked(rows: Iterable[Row]) -> Iterator[list[Row]]:
    chunk: list[Row] = []
    characters = 0
    for row in rows:
        chunk.append(row)
        characters += sum(len(text.text) for text in row.texts)
        if len(chunk) == CHUNK_ROWS or characters >= CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def encode(
    rows: Sequence[Row], tokenizer: Tokenizer, linker: RowLinker | None, counts: Counter[str]
) -> list[list[Encoded]]:
    """Each text of each row. A text that several rows share is tokenised once."""
    texts = list({text.text: None for row in rows for text in row.texts})
    tokens = dict(zip(texts, tokenizer.encode(texts), strict=True))
    links = linker.link(rows, counts) if linker else [[{} for _ in row.texts] for row in rows]
    return [
        [Encoded(tokens[text.text], found) for text, found in zip(row.texts, of_row, strict=True)]
        for row, of_row in zip(rows, links, strict=True)
    ]


class Featuriser:
    """Turns rows into examples. Without a graph, it finds no entities."""

    def __init__(self, task: Task, shape: Shape, graph: Graph | None) -> None:
        self.task, self.shape, self.graph = task, shape, graph
        self.linker = self._linker_for(graph) if graph else None

    @classmethod
    def for_config(cls, config: "DkplmConfig", tokenizer: Tokenizer, graph: Graph | None) -> Self:
        """The featuriser of a fine-tuned model. It needs no weights."""
        assert config.task is not None
        max_length = config.task["options"]["max_length"]
        shape = Shape(tokenizer=tokenizer, first_marker=config.vocab_size, max_length=max_length)
        return cls(make_task(**config.task), shape, graph)

    def _linker_for(self, graph: Graph) -> RowLinker:
        return RowLinker(graph, self.task.options.link_threshold, self.task.marked_spans > 0)

    def __call__(self, rows: Iterable[Row], *, labelled: bool = False) -> Examples:
        """Holds all the examples in memory, so give it one of `chunked` at a time where the rows are many.

        If the rows are `labelled`, their labels are checked, and those that are marked as having none are left out.
        """
        items, coverage, task = [], Coverage(), self.task
        for chunk in chunked(rows):
            if labelled:
                coverage.counts["unlabelled"] += sum(map(task.is_unlabelled, chunk))
                chunk = [row for row in chunk if not task.is_unlabelled(row)]
                coverage.unknown_labels.update(name for row in chunk for name in task.unknown_labels(row))
            for row, texts in zip(
                chunk, encode(chunk, self.shape.tokenizer, self.linker, coverage.counts), strict=True
            ):
                items.append(Example(row, texts, task.windows(row, texts, self.shape)))
                if labelled:
                    task.label(row, texts, items[-1].windows)
        self._count(items, coverage)
        return Examples(items, coverage)

    def _count(self, items: Sequence[Example], coverage: Coverage) -> None:
        coverage.counts.update(rows=len(items), cut=sum(any(window.cut for window in item.windows) for item in items))
        if self.graph is None:
            return
        marked = [entity for item in items for entity in item.windows[0].marked]
        coverage.counts.update(
            linked=sum(item.is_linked for item in items),
            links=sum(len(text.links) for item in items for text in item.texts),
            words=sum(len(split_words(text.text)) for item in items for text in item.row.texts),
            spans=len(marked),
            spans_in_graph=sum(entity >= 0 for entity in marked),
        )
        asking = [item for item in items if self.task.asks_for_fact(item.row)]
        ends = [item.windows[0].marked for item in asking]
        _count_answered([item.row for item in asking], _joined(self.graph, ends), coverage, "answered")

    def count_taught(self, rows: Sequence[Row], taught: Sequence[Graph], coverage: Coverage) -> None:
        """Counts the rows that a graph of pre-training answers. It may have entities that today's graph lacks."""
        asking = [row for row in rows if self.task.asks_for_fact(row)]
        answered = np.zeros(len(asking), bool)
        for graph in taught:
            linked = zip(asking, self._linker_for(graph).link(asking, Counter()), strict=True)
            ends = [[links[link] if link else -1 for link in best_links(links, row.spans)] for row, [links] in linked]
            answered |= _joined(graph, ends)
        _count_answered(asking, answered, coverage, "taught")


def _joined(graph: Graph, ends: Sequence[Sequence[int]]) -> np.ndarray:
    return graph.connected([head for head, _ in ends], [tail for _, tail in ends])


def _count_answered(rows: Sequence[Row], answered: np.ndarray, coverage: Coverage, kind: str) -> None:
    if rows:
        coverage.counts[kind] += int(answered.sum())
    if answered.any():
        coverage.first.setdefault(kind, rows[int(answered.argmax())].place)
