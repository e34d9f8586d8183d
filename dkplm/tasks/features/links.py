"""Finds the graph's entities in rows: from their own links where they have any, and otherwise with the linker."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dkplm.graph.store import Graph
from dkplm.linker import Linker
from dkplm.linker.scoring.marked import fills
from dkplm.tasks.pairs import links_between
from dkplm.tasks.rows import Row, Span
from dkplm.text.document import Document, Mention
from dkplm.text.entity_ids import IdMatcher

Links = dict[Mention, int]
"""Each link's row in the graph."""


def best_links(links: Collection[Mention], spans: Sequence[Span]) -> list[Mention | None]:
    """For each marked span, the overlapping link with the best score, and then the closest fit.

    Where spans nest, a link on exactly one of them is the other's last choice.
    """

    def best(start: int, end: int) -> Mention | None:
        def rank(link: Mention) -> tuple[bool, float, int]:
            gap = abs(link.start - start) + abs(link.end - end)
            return gap == 0 or (link.start, link.end) not in spans, link.score, -gap

        return max((link for link in links if link.overlaps(start, end)), key=rank, default=None)

    return [best(*span) for span in spans]


def _with_named(row: Row, found: list[Mention], named: list[Mention]) -> list[Mention]:
    """The links of looked-up spans take the place of those that they overlap, but not of another marked span's own."""
    kept = [
        link
        for link in found
        if not any(link.overlaps(name.start, name.end) for name in named)
        or any(fills(link, row.texts[0].text, *span) for span in row.spans)
    ]
    return kept + named


def _linked_text(row: Row, text: Document) -> str:
    return row.within[0] if row.within else text.text


class RowLinker:
    def __init__(self, graph: Graph, threshold: float, marks_spans: bool) -> None:
        self.graph, self.threshold, self.marks_spans = graph, threshold, marks_spans

    @cached_property
    def linker(self) -> Linker:
        return Linker(self.graph)

    @cached_property
    def _ids(self) -> IdMatcher:
        return IdMatcher(self.graph)

    def link(
        self, rows: Sequence[Row], counts: Counter[str] | None = None, *, marks_spans: bool = False
    ) -> list[list[Links]]:
        """The links of each text of each row. Adds to `counts` what became of the links that the rows gave."""
        found = self._from_linker(rows, self.marks_spans or marks_spans)
        given = [link for row in rows for text in row.texts for link in text.mentions or ()]
        kept = [link.entity for link in given if link.score > self.threshold]
        ids = list({*kept, *(link.entity for links in found.values() for link in links)})
        entities = dict(zip(ids, self._graph_rows(ids), strict=True))
        if counts is not None:
            counts.update(given=len(kept), given_in_graph=sum(entities[id] >= 0 for id in kept))
            counts.update(below_threshold=len(given) - len(kept), from_linker=sum(map(len, found.values())))

        def links_of(number: int, at: int, text: Document) -> Links:
            links = (
                found[number, at] if text.mentions is None else [m for m in text.mentions if m.score > self.threshold]
            )
            return {link: entities[link.entity] for link in links if entities[link.entity] >= 0}

        return [[links_of(number, at, text) for at, text in enumerate(row.texts)] for number, row in enumerate(rows)]

    def link_predictions(self, rows: Sequence[Row], predictions: Sequence[dict[str, Any]]) -> None:
        """Looks up any predicted `spans` as names. A span's `entity` is None unless a link covers half of it."""
        found = [(row, one["spans"]) for row, one in zip(rows, predictions, strict=True) if one.get("spans")]
        marked = [replace(row, spans=tuple((span["start"], span["end"]) for span in spans)) for row, spans in found]
        for row, [links, *_], (_, spans) in zip(marked, self.link(marked, marks_spans=True), found, strict=True):
            for span, link in zip(spans, best_links(links, row.spans), strict=True):
                shared = min(link.end, span["end"]) - max(link.start, span["start"]) if link else 0
                span["entity"] = link.entity if link and 2 * shared >= span["end"] - span["start"] else None

    def _graph_rows(self, ids: list[str]) -> list[int]:
        rows = self.graph.find(ids)
        if len(missing := np.flatnonzero(rows < 0)):
            rows[missing] = self.graph.find(self._ids.match([ids[at] for at in missing]))
        return rows.tolist()

    def _from_linker(self, rows: Sequence[Row], marks_spans: bool) -> dict[tuple[int, int], list[Mention]]:
        """The links of the texts that have none of their own, by the index of the row and of the text in it."""
        bare = [
            (n, at, row, text)
            for n, row in enumerate(rows)
            for at, text in enumerate(row.texts)
            if text.mentions is None
        ]
        # Rows share contexts and documents, so each is linked once.
        texts = list(dict.fromkeys(_linked_text(row, text) for _, _, row, text in bare))
        linked = dict(zip(texts, self.linker.link(texts), strict=True)) if texts else {}
        found, owners, questions = {}, [], []
        for number, at, row, text in bare:
            links = linked[_linked_text(row, text)]
            if row.within:
                links = links_between(links, row.within[1], row.within[1] + len(text.text))
            found[number, at] = links
            # A marked span is known to be a name, so it is looked up where the linker missed it or cut it otherwise.
            for start, end in row.spans if marks_spans and at == 0 else ():
                if not any(fills(link, text.text, start, end) for link in links):
                    owners.append(number)
                    questions.append((text.text, start, end, links))
        named = defaultdict(list)
        for number, link in zip(owners, self.linker.link_spans(questions) if questions else [], strict=True):
            if link:
                named[number].append(link)
        return found | {(number, 0): _with_named(rows[number], found[number, 0], named[number]) for number in named}
