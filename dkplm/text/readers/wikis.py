"""A wiki's articles with their links, as MediaWiki dumps them and as WikiExtractor writes them."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element, XMLPullParser
from xml.parsers import expat

from dkplm.core.errors import excerpt
from dkplm.data.limits import checked_xml
from dkplm.data.opening import Opening
from dkplm.text.document import Document
from dkplm.text.readers.base import Reader, Records, sections
from dkplm.text.wikilinks import Article, join_links
from dkplm.text.wikitext import parse_wikitext

_HIDDEN_KEYS = ("-2", "6", "14")
"""Media, files and categories, whose links are not part of the prose. Their English names work on every wiki."""
_ENGLISH = ("media", "file", "image", "category")
_REDIRECT = re.compile(r"\s*#REDIRECT\s*:?\s*\[\[([^\]|\n]+)", re.IGNORECASE)

# Some versions leave the target unescaped, so it can hold quote marks.
_LINK = re.compile(r'<a href="([^<>\n]*)">((?>[^<]|<(?!/a>|a href))*+)</a>')
# Version 3 escapes all the text, its own links included.
_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot);")
_OPENING = re.compile("^<doc ")
_ID = re.compile(r' id="([^"]*)"')


class MediaWiki(Reader):
    """An XML dump. Only articles are read, each in its last revision."""

    name = "a MediaWiki dump"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        spaces = [element for element in Opening(path).xml if element.tag.endswith("namespace")]
        local = [space.text.lower() for space in spaces if space.text and space.get("key") in _HIDDEN_KEYS]
        self.hidden = frozenset([*_ENGLISH, *local])

    def _pages(self) -> Iterator[tuple[Element, str, str | None]]:
        """Each page of the article namespace, its wikitext, and the title that it redirects to, if any."""
        _, root = next(events := self._events())
        if (name := root.tag.rpartition("}")[2]) != "mediawiki":
            raise self.error("line 1", f"its root is <{name}>, not <mediawiki>. Check --format.")
        prefix = root.tag.removesuffix("mediawiki")
        page_tag, revision_tag, text = f"{prefix}page", f"{prefix}revision", ""
        for event, element in events:
            if event == "end" and element.tag == revision_tag:
                text = element.findtext(f"{prefix}text", "")
                element.clear()
            elif event == "end" and element.tag == page_tag:
                if element.findtext(f"{prefix}ns", "0").strip() == "0":
                    yield element, text, _redirect(element.find(f"{prefix}redirect"), text)
                root.clear()
                text = ""

    def _events(self) -> Iterator[Any]:
        parser: XMLPullParser[Element] = XMLPullParser(("start", "end"))
        with self.open() as stream:
            for block in checked_xml(stream, self.path, expat.ParserCreate(namespace_separator="}")):
                parser.feed(block)
                yield from parser.read_events()
        parser.close()
        yield from parser.read_events()

    def redirects(self) -> Iterator[tuple[str, str]]:
        return ((page.findtext("{*}title", ""), target) for page, _, target in self._pages() if target)

    def records(self) -> Records:
        for page, text, target in self._pages():
            if target is None:
                yield f"page {page.findtext('{*}title', '')!r}", f"{page.findtext('{*}id', '').strip()}\n{text}"

    def parse(self, place: str, raw: str) -> Article:
        id, _, text = raw.partition("\n")
        return parse_wikitext(text, self.hidden, id or None)


def _redirect(element: Element | None, text: str) -> str | None:
    # Older dumps mark a redirect without naming its target.
    if element is not None and (title := element.get("title")):
        return title
    if match := _REDIRECT.match(text):
        return match[1]
    return None if element is None else ""


def parse_extracted(text: str, id: object) -> Document | Article:
    """An article's body, which is left to the linker where it has no link."""
    parts = _LINK.split(_ESCAPE.sub(lambda escape: html.unescape(escape[0]), text))
    if len(parts) == 1:
        return Document(parts[0], None, id)
    parts[1::3] = map(unquote, parts[1::3])
    return join_links(parts, id)


class WikiExtractor(Reader):
    """It looks like XML and is not: it has no root, and `&` stands bare."""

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
