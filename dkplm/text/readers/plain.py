"""Plain text, which the linker links."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Literal

from dkplm.text.document import Document
from dkplm.text.readers.base import Reader, Records

DocumentUnit = Literal["auto", "lines", "paragraphs", "files"]
"""What one document of plain text is. Paragraphs are separated by empty lines."""

MAX_DOCUMENT = 2**20
"""Characters after which a paragraph or a file goes on in a new document, at the next line."""


def guess_layout(head: str) -> DocumentUnit:
    """Paragraphs for wrapped prose and for BERT's format of a sentence a line. Otherwise lines."""
    blocks = [block.strip().split("\n") for block in re.split(r"\n\s*\n", head.strip())]
    pairs = [(above.strip(), below.strip()) for block in blocks for above, below in pairwise(block)]
    wrapped = sum(above[-1] not in ".!?" and below[0].islower() for above, below in pairs)
    if 3 * wrapped > len(pairs) and not head.islower():
        return "paragraphs"
    return "paragraphs" if sum(len(block) > 1 for block in blocks) >= 3 else "lines"


class PlainText(Reader):
    def __init__(self, path: Path, layout: DocumentUnit) -> None:
        super().__init__(path)
        self.layout = layout

    def reading(self) -> str:
        return f"plain text, with a document a {self.layout.removesuffix('s')}"

    def records(self) -> Records:
        return self.filled_lines() if self.layout == "lines" else self._blocks()

    def _blocks(self) -> Records:
        first, size = 0, 0
        block: list[str] = []
        for number, line in self.lines():
            empty = not line.strip()
            if block and (size > MAX_DOCUMENT or (empty and self.layout == "paragraphs")):
                yield f"from line {first}", "\n".join(block)
                block, size = [], 0
            if not empty:
                first = first if block else number
                block.append(line.rstrip())
                size += len(line)
        if block:
            yield f"from line {first}", "\n".join(block)

    def parse(self, place: str, raw: str) -> Document:
        return Document(raw.strip(), None)
