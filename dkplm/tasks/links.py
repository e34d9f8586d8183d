"""Finds the graph's entities in rows: from their own links where they have any, and otherwise with the linker."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from dkplm.graph.store import Graph
from dkplm.tasks.rows import Row
from dkplm.text.document import Mention
from dkplm.text.linker import Linker

Links = dict[Mention, int]
"""Each link's row in the graph."""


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
        result = []
        for row in rows:
            result.append([])
            for text in row.texts:
                if text.mentions is None:
                    mentions = self._with_marked_spans(row, found[text.text])
                    counts["from_linker"] += len(mentions)
                else:
                    mentions = [mention for mention in text.mentions if mention.score > self.threshold]
                    counts["below_threshold"] += len(text.mentions) - len(mentions)
                entities = self.graph.find([mention.entity for mention in mentions]).tolist() if mentions else []
                result[-1].append({mention: at for mention, at in zip(mentions, entities, strict=True) if at >= 0})
                counts["mentions"] += len(mentions)
                counts["in_graph"] += sum(at >= 0 for at in entities)
        return result

    def _with_marked_spans(self, row: Row, mentions: list[Mention]) -> list[Mention]:
        """A marked span is known to be a name, so it is looked up even where the linker passed it over."""
        spans = row.spans if self.marks_spans else ()
        missed = [(s, e) for s, e in spans if not any(link.start < e and s < link.end for link in mentions)]
        extra = (self._linker.link_span(row.texts[0].text, start, end, mentions) for start, end in missed)
        return [*mentions, *filter(None, extra)]
