"""WikiExtractor's output. It looks like XML and is not: it has no root, and `&` stands bare."""

import html
import re
from urllib.parse import unquote

from dkplm.core.errors import excerpt
from dkplm.data.files import MAX_LINE
from dkplm.text.document import Document
from dkplm.text.readers.base import Reader, Records
from dkplm.text.wikilinks import Article, join_links

# Some versions leave the target unescaped, so it can hold quote marks.
_LINK = re.compile(r'<a href="([^<>\n]*)">((?>[^<]|<(?!/a>|a href))*+)</a>')
# Version 3 escapes all the text, its own links included.
_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot);")
_ID = re.compile(r' id="([^"]*)"')


def parse_extracted(text: str, id: object) -> Document | Article:
    """An article's body, which is left to the linker where it has no link."""
    parts = _LINK.split(_ESCAPE.sub(lambda escape: html.unescape(escape[0]), text))
    if len(parts) == 1:
        return Document(parts[0], None, id)
    parts[1::3] = map(unquote, parts[1::3])
    return join_links(parts, id)


class WikiExtractor(Reader):
    name = "WikiExtractor's output"

    def records(self) -> Records:
        first, size = 0, 0
        block: list[str] = []
        for number, line in self.lines():
            if block and (line.startswith("<doc ") or size > MAX_LINE):
                yield f"line {first}", "\n".join(block)
                block = []
            if not block:
                # Whatever precedes the first article is a heading that someone has added.
                if not line.strip() or not (first or line.startswith("<doc ")):
                    continue
                first, size = number, 0
            block.append(line.rstrip())
            size += len(line)
            if block[-1] == "</doc>":
                yield f"line {first}", "\n".join(block)
                block = []
        if block:
            yield f"line {first}", "\n".join(block)
        elif not first and next(self.filled_lines(), None):
            raise self.fault("line 1", "no line begins with <doc, so this is not WikiExtractor's. Check --format.")

    def parse(self, place: str, raw: str) -> Document | Article:
        opening, _, rest = raw.partition("\n")
        body, _, closing = rest.rpartition("\n")
        if not opening.startswith("<doc "):
            raise self.fault(place, f"{excerpt(opening)} stands outside any <doc>. Remove it, or add its <doc> line.")
        if closing != "</doc>":
            raise self.fault(place, "this <doc> has no </doc>. Check that the file is whole.")
        return parse_extracted(body.strip(), match[1] if (match := _ID.search(opening)) else None)
