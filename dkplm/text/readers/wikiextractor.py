"""WikiExtractor's output. It looks like XML and is not: it has no root, and `&` stands bare."""

import html
import re
from urllib.parse import unquote

from dkplm.core.errors import excerpt
from dkplm.data.chunks import sections
from dkplm.text.document import Document
from dkplm.text.readers.base import Reader, Records
from dkplm.text.wikilinks import Article, join_links

# Some versions leave the target unescaped, so it can hold quote marks.
_LINK = re.compile(r'<a href="([^<>\n]*)">((?>[^<]|<(?!/a>|a href))*+)</a>')
# Version 3 escapes all the text, its own links included.
_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot);")
_OPENING = re.compile("^<doc ")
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
        lines = ((number, line.rstrip()) for number, line in self.lines())
        return self.below_heading(sections(lines, _OPENING, "</doc>"), _OPENING, "<doc ...>")

    def parse(self, place: str, raw: str) -> Document | Article:
        opening, _, rest = raw.partition("\n")
        body, _, closing = rest.rpartition("\n")
        if not opening.startswith("<doc "):
            raise self.error(place, f"{excerpt(opening)} stands outside any <doc>. Remove it, or add its <doc> line.")
        if closing != "</doc>":
            raise self.error(place, "this <doc> has no </doc>. Check that the file is whole.")
        return parse_extracted(body.strip(), match[1] if (match := _ID.search(opening)) else None)
