"""Finds the graph's entities in rows: from their own links where they have any, and otherwise with the linker."""

import logging
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np

from dkplm.core.errors import excerpt
from dkplm.graph.store import Graph
from dkplm.linker import Linker
from dkplm.linker.scoring.marked import fills
from dkplm.tasks.pairs import links_between
from dkplm.tasks.rows import Row, Span
from dkplm.text.document import Mention
from dkplm.text.entity_ids import IdMatcher

logger = logging.getLogger(__name__)

VOTERS = 32
"""How many links on each side of a marked span help to choose its entity."""

Links = dict[Mention, int]
"""Each link's row in the graph."""


class _Nearby:
    """Finds the links around a span by bisection, so that a long text costs in proportion to its length."""

    def __init__(self, links: Iterable[Mention]) -> None:
        self.links = sorted(links, key=attrgetter("start"))
        self._starts = [link.start for link in self.links]
        self._reach = list(accumulate((link.end for link in self.links), max))

    def around(self, start: int, end: int, more: int = 0) -> list[Mention]:
        """Every link that overlaps the span, perhaps some nested ones that do not, and `more` on each side."""
        return self.links[max(bisect_right(self._reach, start) - more, 0) : bisect_left(self._starts, end) + more]


def warn_of_unknown(ids: Iterable[str]) -> None:
    if distinct := list(dict.fromkeys(ids)):
        more = f" and {len(distinct) - 5:,} more" if len(distinct) > 5 else ""
        names = ", ".join(map(excerpt, distinct[:5]))
        logger.warning("The graph has no entity with the id %s%s, so such mentions are read as words.", names, more)


def best_links(links: Iterable[Mention], spans: Sequence[Span]) -> list[Mention | None]:
    """For each marked span, the overlapping link with the best score, and then the closest fit.

    Where spans nest, a link on exactly one of them is the other's last choice.
    """
    nearby, marked = _Nearby(links), set(spans)

    def best(start: int, end: int) -> Mention | None:
        def rank(link: Mention) -> tuple[bool, float, int]:
            gap = abs(link.start - start) + abs(link.end - end)
            return gap == 0 or (link.start, link.end) not in marked, link.score, -gap

        return max((link for link in nearby.around(start, end) if link.overlaps(start, end)), key=rank, default=None)

    return [best(*span) for span in spans]


def _with_named(row: Row, found: list[Mention], named: list[Mention]) -> list[Mention]:
    """The links of looked-up spans take the place of those that they overlap, but not of another marked span's own."""
    nearby, text = _Nearby(found), row.texts[0].text
    displaced = {link for name in named for link in nearby.around(name.start, name.end)}
    displaced -= {link for span in row.spans for link in nearby.around(*span) if fills(link, text, *span)}
    return [link for link in found if link not in displaced] + named


class RowLinker:
    def __init__(self, graph: Graph, threshold: float, marks_spans: bool) -> None:
        self.graph, self.threshold, self.marks_spans = graph, threshold, marks_spans
        self._last_document: dict[str, _Nearby] = {}
        """A long document's rows come in several calls. This is replaced and never changed, as threads share it."""

    @cached_property
    def linker(self) -> Linker:
        return Linker(self.graph)

    @cached_property
    def ids(self) -> IdMatcher:
        return IdMatcher(self.graph)

    def link(
        self, rows: Sequence[Row], counts: Counter[str] | None = None, *, marks_spans: bool = False
    ) -> list[list[Links]]:
        """The links of each text of each row. Adds to `counts` what became of the links that the rows gave."""
        found = self._mentions(rows, self.marks_spans or marks_spans)
        links = [link for of_row in found for of_text in of_row for link in of_text]
        ids = list({link.entity for link in links})
        entities = dict(zip(ids, self.graph_rows(ids).tolist(), strict=True))
        if counts is not None:
            given = [link for row in rows for text in row.texts for link in text.mentions or ()]
            kept = [entities[link.entity] for link in given if link.score > self.threshold]
            counts.update(given=len(kept), given_in_graph=sum(entity >= 0 for entity in kept))
            counts.update(below_threshold=len(given) - len(kept), from_linker=len(links) - len(kept))
        return [
            [{link: entities[link.entity] for link in of_text if entities[link.entity] >= 0} for of_text in of_row]
            for of_row in found
        ]

    def unknown(self, row: Row, links: Sequence[Links]) -> list[str]:
        """The ids that the row gave and the graph lacks. `links` is what `link` gave for the row."""
        given = ((link, kept) for text, kept in zip(row.texts, links, strict=True) for link in text.mentions or ())
        return list({link.entity: None for link, kept in given if link.score > self.threshold and link not in kept})

    def link_predictions(self, rows: Sequence[Row], predictions: Sequence[dict[str, Any]]) -> None:
        """Looks up any predicted `spans` as names. A span's `entity` is None unless a link covers half of it."""
        found = [(row, one["spans"]) for row, one in zip(rows, predictions, strict=True) if one.get("spans")]
        if not found:
            return
        marked = [replace(row, spans=tuple((span["start"], span["end"]) for span in spans)) for row, spans in found]
        for row, [links, *_], (_, spans) in zip(marked, self.link(marked, marks_spans=True), found, strict=True):
            for span, link in zip(spans, best_links(links, row.spans), strict=True):
                shared = min(link.end, span["end"]) - max(link.start, span["start"]) if link else 0
                span["entity"] = link.entity if link and 2 * shared >= span["end"] - span["start"] else None

    def graph_rows(self, ids: Sequence[str]) -> np.ndarray:
        """It also finds ids that the graph spells with or without a prefix."""
        rows = self.graph.find(ids)
        if len(missing := np.flatnonzero(rows < 0)):
            rows[missing] = self.graph.find(self.ids.match([ids[at] for at in missing.tolist()]))
        return rows

    def _documents(self, rows: Sequence[Row]) -> dict[str, _Nearby]:
        """The linker's links, by document. Rows share contexts and documents, so each is linked once."""
        bare = (row.within or (text.text, 0) for row in rows for text in row.texts if text.mentions is None)
        linked = dict(self._last_document)
        if texts := list({document: None for document, _ in bare if document not in linked}):
            linked |= zip(texts, map(_Nearby, self.linker.link(texts)), strict=True)
            self._last_document = {texts[-1]: linked[texts[-1]]}
        return linked

    def _nearby(self, row: Row, text: str, documents: dict[str, _Nearby]) -> _Nearby:
        if not row.within:
            return documents[text]
        document, start = row.within
        return _Nearby(links_between(documents[document].around(start, start + len(text)), start, start + len(text)))

    def _mentions(self, rows: Sequence[Row], marks_spans: bool) -> list[list[list[Mention]]]:
        """For each text of each row, its own links above the threshold, or else the linker's."""
        documents, found, owners, questions = self._documents(rows), [list[list[Mention]]() for _ in rows], [], []
        for number, row in enumerate(rows):
            for at, text in enumerate(row.texts):
                if text.mentions is not None:
                    found[number].append([link for link in text.mentions if link.score > self.threshold])
                    continue
                nearby = self._nearby(row, text.text, documents)
                found[number].append(nearby.links)
                # A marked span is known to be a name, so it is looked up if the linker missed it or cut it otherwise.
                for start, end in row.spans if marks_spans and at == 0 else ():
                    if not any(fills(link, text.text, start, end) for link in nearby.around(start, end)):
                        owners.append(number)
                        questions.append((text.text, start, end, nearby.around(start, end, VOTERS)))
        named = defaultdict(list)
        for number, link in zip(owners, self.linker.link_spans(questions) if questions else [], strict=True):
            if link:
                named[number].append(link)
        for number, links in named.items():
            found[number][0] = _with_named(rows[number], found[number][0], links)
        return found
