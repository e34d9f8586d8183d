"""Matching a corpus's entity ids to a graph's, where only one of the two writes the vocabulary's prefix."""

from collections.abc import Sequence
from dataclasses import replace

from dkplm.graph.store import Graph
from dkplm.text.document import Document

_IDS_SAMPLED = 2000


class IdMatcher:
    """Finds "D001241" in a graph that calls it "MESH:D001241", and the reverse.

    A bare number is never matched in this way, because many vocabularies use the same numbers.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        rows = range(0, graph.num_entities, graph.num_entities // _IDS_SAMPLED + 1)
        ids = (graph.entity_id(row).partition(":") for row in rows)
        self._prefixes = sorted({prefix for prefix, colon, _ in ids if colon and prefix.isalnum()})

    def match(self, ids: Sequence[str]) -> list[str]:
        """Each id as the graph writes it. An id with no match, or with several, is returned unchanged."""
        rows = self.graph.find(ids).tolist()
        return [id if row >= 0 else self._respelt(id) for id, row in zip(ids, rows, strict=True)]

    def applied_to(self, document: Document) -> Document:
        if not document.mentions:
            return document
        pairs = zip(document.mentions, self.match([mention.entity for mention in document.mentions]), strict=True)
        return replace(document, mentions=[replace(mention, entity=id) for mention, id in pairs])

    def _respelt(self, id: str) -> str:
        prefix, colon, local = id.partition(":")
        if colon:
            spellings = [f"{own}:{local}" for own in self._prefixes if own.casefold() == prefix.casefold()]
            spellings += [] if local.isdecimal() else [local]
        else:
            spellings = [] if id.isdecimal() else [f"{own}:{id}" for own in self._prefixes]
        found = [spelling for spelling, row in zip(spellings, self.graph.find(spellings), strict=True) if row >= 0]
        return found[0] if len(found) == 1 else id
