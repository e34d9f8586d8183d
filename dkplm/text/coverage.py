"""How much of a text is linked. The share of its mentions that are in the graph says nothing: the linker's all are."""

from typing import NamedTuple


class LinkCoverage(NamedTuple):
    documents: int
    documents_with_link: int
    links: int
    words: int

    def rates(self) -> dict[str, float]:
        return {
            "share_with_link": self.documents_with_link / max(self.documents, 1),
            "links_per_1000_words": 1000 * self.links / max(self.words, 1),
        }

    def __str__(self) -> str:
        return "{:.1%} of the documents have a link, with {:,.1f} links per thousand words".format(
            *self.rates().values()
        )
