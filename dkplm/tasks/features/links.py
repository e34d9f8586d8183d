"""Finds the graph's entities in rows: from their own links where they have any, and otherwise with the linker."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from dkplm.graph.store import Graph
from dkplm.tasks.readers.records import Span
from dkplm.tasks.rows import Row
from dkplm.text.document import Mention
from dkplm.text.linker import Linker, fills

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


class RowLinker:
    def __init__(self, graph: Graph, threshold: float, marks_spans: bool) -> None:
        self.graph, self.threshold, self.marks_spans = graph, threshold, marks_spans

    @cached_property
    def _linker(self) -> Linker:
        return Linker(self.graph)

    def link(self, rows: Sequence[Row], counts: Counter[str]) -> list[list[Links]]:
        """For each text of each row. Adds to `counts` how many mentions there were, and what became of them."""
        # Questions share their context, so each text is linked once.
        bare = list({text.text: None for row in rows for text in row.texts if text.mentions is None})
        found = dict(zip(bare, self._linker.link(bare), strict=True)) if bare else {}
        named = self._look_up_spans(rows, found)
        result: list[list[Links]] = []
        for number, row in enumerate(rows):
            result.append([])
            for text in row.texts:
                if text.mentions is None:
                    mentions = _with_named(row, found[text.text], named[number])
                    counts["from_linker"] += len(mentions)
                else:
                    mentions = [mention for mention in text.mentions if mention.score > self.threshold]
                    counts["below_threshold"] += len(text.mentions) - len(mentions)
                entities = self.graph.find([mention.entity for mention in mentions]).tolist() if mentions else []
                result[-1].append({mention: at for mention, at in zip(mentions, entities, strict=True) if at >= 0})
                counts["mentions"] += len(mentions)
                counts["in_graph"] += sum(at >= 0 for at in entities)
        return result

    def _look_up_spans(self, rows: Sequence[Row], found: dict[str, list[Mention]]) -> dict[int, list[Mention]]:
        """A marked span is known to be a name, so it is looked up where the linker missed it or cut it otherwise."""
        owners, questions = [], []
        for number, row in enumerate(rows):
            if self.marks_spans and row.texts[0].mentions is None:
                text = row.texts[0].text
                for start, end in row.spans:
                    if not any(fills(link, text, start, end) for link in found[text]):
                        owners.append(number)
                        questions.append((text, start, end, found[text]))
        named = defaultdict(list)
        for number, link in zip(owners, self._linker.link_spans(questions) if questions else [], strict=True):
            if link:
                named[number].append(link)
        return named
