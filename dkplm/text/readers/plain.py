"""Plain text, which the linker links."""

import re
from itertools import groupby
from pathlib import Path

from dkplm.data.chunks import in_chunks
from dkplm.data.opening import Opening
from dkplm.text.document import Document
from dkplm.text.readers.base import Reader, Records
from dkplm.text.sentences import unwrapped

MAX_DOCUMENT = 2**20
"""Characters after which a paragraph or a file goes on in a new document, at the next line."""
_OPEN_LINE = re.compile(r"""[^.!?。！？"”\s][^\S\n]*+\n""")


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
        self.name = f"plain text, with a document a {self.layout.removesuffix('s')}"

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
