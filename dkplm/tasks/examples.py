"""Rows that have been linked, tokenised and cut into windows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkplm.core.progress import progress
from dkplm.graph.store import Graph
from dkplm.tasks.features.links import RowLinker
from dkplm.tasks.features.windows import Encoded, Shape, Window
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Task
from dkplm.text.tokenizer import Tokenizer

CHUNK = 2048


@dataclass(slots=True)
class Example:
    row: Row
    texts: list[Encoded]
    windows: list[Window]


@dataclass
class Examples:
    items: list[Example]
    counts: Counter[str]

    @property
    def rows(self) -> list[Row]:
        return [item.row for item in self.items]

    @property
    def windows(self) -> list[Window]:
        return [window for item in self.items for window in item.windows]

    def marked_entities(self) -> np.ndarray:
        """[rows, marked spans]: the graph row on each opening marker, or -1."""
        on_token = (dict(zip(w.mention_token.tolist(), w.mention_entity.tolist(), strict=True)) for w in self.windows)
        return np.array(
            [[on.get(at, -1) for at in w.readouts[0]] for on, w in zip(on_token, self.windows, strict=True)]
        )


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
    """Without a graph, it finds no entities."""

    def __init__(self, task: Task, shape: Shape, graph: Graph | None) -> None:
        self.task, self.shape = task, shape
        self.linker = RowLinker(graph, task.options.link_threshold, task.marked_spans > 0) if graph else None

    def __call__(self, rows: Sequence[Row], *, labelled: bool = False) -> Examples:
        examples = Examples([], Counter())
        with progress("Preparing rows", len(rows), "row") as bar:
            for start in range(0, len(rows), CHUNK):
                chunk = rows[start : start + CHUNK]
                encoded = encode(chunk, self.shape.tokenizer, self.linker, examples.counts)
                for row, texts in zip(chunk, encoded, strict=True):
                    windows = self.task.windows(row, texts, self.shape)
                    if labelled:
                        self.task.label(row, texts, windows)
                    examples.items.append(Example(row, texts, windows))
                bar.update(len(chunk))
        return examples

    def report(self, examples: Examples) -> dict[str, Any]:
        """How many rows were cut to fit, and how much of them the graph knows."""
        counts = examples.counts
        report: dict[str, Any] = {
            "rows": len(examples.items),
            "rows_cut_to_fit": sum(any(window.cut for window in item.windows) for item in examples.items),
        }
        if self.linker:
            report |= {
                "mentions": counts["mentions"],
                "mentions_from_linker": counts["from_linker"],
                "links_below_threshold": counts["below_threshold"],
                "share_of_mentions_in_graph": counts["in_graph"] / max(counts["mentions"], 1),
            }
            if self.task.marked_spans:
                report["share_of_spans_in_graph"] = float(np.mean(examples.marked_entities() >= 0))
        return report
