"""Turns rows into a model's inputs. It needs the model's config, tokenizer and graph, but no weights."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dkplm.batching.batch import Batch, to_device
from dkplm.batching.collate import Item, collate, empty_subgraph, padded
from dkplm.batching.markers import cut_pair
from dkplm.core.errors import DkplmError
from dkplm.data.chunks import in_chunks
from dkplm.data.records import Record
from dkplm.data.tables import RowSource
from dkplm.graph.store import Graph
from dkplm.graph.subgraph import subgraphs
from dkplm.questions.reading import QuestionReader
from dkplm.saved.settings import Settings
from dkplm.tasks.features.links import RowLinker, warn_of_unknown
from dkplm.tasks.features.windows import Encoded, EncodedRow, Shape, Window, consecutive
from dkplm.tasks.readers.fields import spans_in
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Task
from dkplm.text.document import Document, mentions_in
from dkplm.text.tokenizer import Tokenizer

CHUNK_ROWS, CHUNK_CHARACTERS = 1024, 500_000
"""The most that is linked and tokenised at once."""


def chunked(rows: Iterable[Row]) -> Iterator[list[Row]]:
    return in_chunks(rows, CHUNK_ROWS, size=CHUNK_CHARACTERS, size_of=lambda row: sum(len(t.text) for t in row.texts))


def featurise(
    rows: Sequence[Row],
    windows: Callable[[Row, Sequence[Encoded], Shape], list[Window]],
    shape: Shape,
    linker: RowLinker | None,
    counts: Counter[str] | None = None,
) -> list[EncodedRow]:
    """A text that several rows share is tokenised once. Without a linker, no entity is found.

    Ids that the graph lacks get a warning, unless the caller takes `counts` and so reports on the rows itself.
    """
    distinct = list({text.text: None for row in rows for text in row.texts})
    tokens = dict(zip(distinct, shape.tokenizer.encode(distinct), strict=True))
    links = linker.link(rows, counts) if linker else [[{} for _ in row.texts] for row in rows]
    items = []
    for row, of_row in zip(rows, links, strict=True):
        texts = [Encoded(tokens[text.text], found) for text, found in zip(row.texts, of_row, strict=True)]
        items.append(EncodedRow(row, texts, windows(row, texts, shape), linker.unknown(row, of_row) if linker else ()))
    if counts is None:
        warn_of_unknown(id for item in items for id in item.unknown)
    return items


def _plain_row(record: Record) -> Row:
    text = record.text("text")
    spans = spans_in(record, text, None) if record.find("spans") else ()
    return Row(place=record.place, texts=(Document(text, mentions_in(record, text)),), spans=spans)


def _distinct(entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """They in order, and each one's place there. `np.unique` takes several times as long for so few."""
    roots = np.array(sorted(set(entities.tolist())), np.int64)
    return roots, roots.searchsorted(entities)


class Collator:
    """Batches windows with their subgraphs, as a model's arguments. It also serves as Trainer's `data_collator`."""

    def __init__(self, config: Settings, graph: Graph | None) -> None:
        self.graph, self.hops, self.max_neighbours = graph, config.subgraph_hops, config.max_neighbours
        self.summaries = config.has_summaries

    def batch(self, windows: Sequence[Window], *, hide_vector: bool = False) -> Batch:
        """`hide_vector` is as for `cut_pair`."""
        sequences = [sequence for window in windows for sequence in window.sequences]
        distinct = [_distinct(sequence.mention_entity) for sequence in sequences]
        if self.graph is None:
            trees = [empty_subgraph(self.hops)] * len(sequences)
        else:
            trees = subgraphs(self.graph, [roots for roots, _ in distinct], max(self.hops, 1), self.max_neighbours)
        items = []
        for one, (_, places), tree in zip(sequences, distinct, trees, strict=True):
            tokens = one.mention_token
            if one.asked and self.graph:
                tree, bare = cut_pair(self.graph, tree, one.asked, self.hops, hide_vector=hide_vector)
                for root in bare:
                    tokens, places = tokens[places != root], places[places != root]
            items.append(Item(one.tokens, one.second, tokens, places, tree))
        return collate(items, self.hops, summaries=self.summaries)

    def inputs(self, windows: Sequence[Window], *, hide_vector: bool = False) -> dict[str, Any]:
        batch = self.batch(windows, hide_vector=hide_vector)
        sequences = [sequence for window in windows for sequence in window.sequences]
        placed = zip(sequences, batch.first_tokens.tolist(), strict=True)
        inputs = {"batch": batch, "readouts": padded([sequence.readouts + start for sequence, start in placed])}
        if len(sequences) > len(windows):
            inputs["window_counts"] = np.array([len(window.sequences) for window in windows])
        for name in ("numbers", "labels"):
            if getattr(windows[0], name) is not None:
                values = np.concatenate([getattr(window, name) for window in windows])
                inputs[name] = values if values.dtype == np.int64 else values.astype(np.float32)
        return inputs

    def __call__(self, windows: Sequence[Window]) -> dict[str, Any]:
        """`inputs` as tensors."""
        return to_device(self.inputs(windows), "cpu")


class Featuriser:
    """Messages call the model `name`."""

    def __init__(self, config: Settings, tokenizer: Tokenizer, graph: Graph | None, name: str) -> None:
        self.config, self.tokenizer, self.graph, self.name = config, tokenizer, graph, name
        self.collator = Collator(config, graph)
        self.plain_shape = Shape(tokenizer, config.vocab_size, config.max_tokens)
        self.plain_linker = RowLinker(graph, threshold=-np.inf, marks_spans=True) if graph else None
        self.shape, self.linker = self.plain_shape, self.plain_linker
        if config.task:
            self.shape = Shape(tokenizer, config.vocab_size, config.task["options"]["max_length"])
            self.linker = self.linker_for(graph) if graph and self.task.head.gives != "path" else None

    @cached_property
    def questions(self) -> QuestionReader | None:
        hops = self.config.question_hops
        return QuestionReader(self.graph, hops) if self.graph and hops else None

    @cached_property
    def task(self) -> Task:
        if not self.config.task:
            raise DkplmError(f"{self.name}: is not fine-tuned, so it has nothing to predict. Run `dkplm finetune`.")
        return make_task(**self.config.task, questions=self.questions)

    def linker_for(self, graph: Graph) -> RowLinker:
        return RowLinker(graph, self.task.options.link_threshold, bool(self.task.head.marks))

    def record_of(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """The record that a call such as `predict(text, **fields)` describes."""
        record = {name: value for name, value in fields.items() if value is not None}
        named = zip(self.task.text_fields if self.config.task else (), ("text", "text_pair"), strict=False)
        return {field: record[argument] for field, argument in named if argument in record} | record

    def rows(self, source: RowSource, **reading: Any) -> Iterator[Row]:
        """The task's rows, with no need of labels. An empty source has none."""
        task = self.task.reading(**reading)
        return (row for record in task.records(source, labelled=False) for row in task.parse(record))

    def encode(self, rows: Sequence[Row], counts: Counter[str] | None = None) -> list[EncodedRow]:
        """The rows as the task reads them. Where they are many, give it one of `chunked` at a time."""
        return featurise(rows, self.task.windows, self.shape, self.linker, counts)

    def encode_plain(self, records: Iterable[Record]) -> Iterator[EncodedRow]:
        """Each record as plain text, whatever the task, in as many consecutive windows as it needs.

        A text without `mentions` is linked, and its `spans` are looked up as names.
        """
        for rows in chunked(map(_plain_row, records)):
            yield from featurise(rows, consecutive, self.plain_shape, self.plain_linker)
