"""Wikidata5m's corpus: on each line an entity's id, a tab, and the text about it."""

import re

from dkplm.core.errors import excerpt
from dkplm.data.delimited import unquoted
from dkplm.text.document import Document
from dkplm.text.readers.base import Reader, Records

_LINE = re.compile(r' *"?(Q\d+)"? *\t(.*)')


def is_wikidata5m(lines: list[str]) -> bool:
    return 2 * sum(bool(_LINE.fullmatch(line)) for line in lines) >= len(lines) > 0


class Wikidata5m(Reader):
    name = "Wikidata5m's corpus, an id and a text a line"

    def records(self) -> Records:
        return self.filled_lines()

    def parse(self, place: str, raw: str) -> Document:
        if not (found := _LINE.fullmatch(raw)):
            raise self.fault(place, f"{excerpt(raw)} does not begin with an id and a tab. Add them, or remove it.")
        [text] = unquoted([found[2].strip()])
        return Document(text.strip(), None, found[1])
