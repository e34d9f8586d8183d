"""Plain text, which the linker links. In Wikidata5m's, each line has an entity's id and a tab before the text."""

import re
from itertools import groupby
from pathlib import Path

from dkplm.core.errors import excerpt
from dkplm.data.chunks import in_chunks
from dkplm.data.delimited import unquoted
from dkplm.data.opening import Opening
from dkplm.text.document import Document
from dkplm.text.readers.base import Reader, Records
from dkplm.text.sentences import unwrapped

MAX_DOCUMENT = 2**20
"""Characters after which a paragraph or a file goes on in a new document, at the next line."""
_OPEN_LINE = re.compile(r"""[^.!?。！？"”\s][^\S\n]*+\n""")
_ID_AND_TEXT = re.compile(r' *"?(Q\d+)"? *\t(.*)')


def _guess_layout(head: str) -> str:
    """Paragraphs for wrapped prose and for BERT's format of a sentence a line. Otherwise lines."""
    blocks = [block.strip().split("\n") for block in re.split(r"\n\s*\n", head.strip())]
    wrapped = len(_OPEN_LINE.findall(head)) - len(_OPEN_LINE.findall(unwrapped(head)))
    if 3 * wrapped > sum(len(block) - 1 for block in blocks):
        return "paragraphs"
    return "paragraphs" if sum(len(block) > 1 for block in blocks) >= 3 else "lines"


class PlainText(Reader):
    def __init__(self, path: Path, layout: str) -> None:
        super().__init__(path)
        self.layout = _guess_layout(Opening(path).text) if layout == "auto" else layout

    def reading(self) -> str:
        return f"plain text, with a document a {self.layout.removesuffix('s')}"

    def records(self) -> Records:
        if self.layout == "lines":
            yield from super().records()
            return
        lines = self.lines() if self.layout == "paragraphs" else self.filled_lines()
        for is_filled, run in groupby(lines, lambda line: bool(line[1].strip())):
            for block in in_chunks(run if is_filled else (), size=MAX_DOCUMENT + 1, size_of=lambda line: len(line[1])):
                yield f"from line {block[0][0]}", "\n".join(text.rstrip() for _, text in block)

    def parse(self, place: str, raw: str) -> Document:
        return Document(raw.strip(), None)


def is_wikidata5m(top: str) -> bool:
    return 2 * sum(bool(_ID_AND_TEXT.fullmatch(line)) for line in top.split("\n")) > top.count("\n")


class Wikidata5m(Reader):
    name = "Wikidata5m's corpus, an id and a text a line"

    def parse(self, place: str, raw: str) -> Document:
        if not (found := _ID_AND_TEXT.fullmatch(raw)):
            raise self.error(place, f"{excerpt(raw)} does not begin with an id and a tab. Add them, or remove it.")
        [text] = unquoted([found[2].strip()])
        return Document(text.strip(), None, found[1])
