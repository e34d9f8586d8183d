"""MediaWiki's XML dumps. Only articles are read, each in its last revision."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, XMLPullParser
from xml.parsers import expat

from dkplm.core.errors import first_line
from dkplm.data.limits import checked_xml
from dkplm.data.opening import Opening
from dkplm.text.readers.base import Reader, Records
from dkplm.text.wikilinks import Article
from dkplm.text.wikitext import parse_wikitext

_HIDDEN_KEYS = ("-2", "6", "14")
"""Media, files and categories, whose links are not part of the prose. Their English names work on every wiki."""
_ENGLISH = ("media", "file", "image", "category")
_REDIRECT = re.compile(r"\s*#REDIRECT\s*:?\s*\[\[([^\]|\n]+)", re.IGNORECASE)


class MediaWiki(Reader):
    name = "a MediaWiki dump"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        spaces = [element for element in Opening(path).xml if element.tag.endswith("namespace")]
        local = [space.text.lower() for space in spaces if space.text and space.get("key") in _HIDDEN_KEYS]
        self.hidden = frozenset([*_ENGLISH, *local])

    def _pages(self) -> Iterator[tuple[Element, str, str | None]]:
        """Each page of the article namespace, its wikitext, and the title that it redirects to, if any."""
        with self.open() as stream:
            try:
                events = self._events(stream)
                _, root = next(events)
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
            except expat.ExpatError as error:
                cause = f"not valid XML ({expat.ErrorString(error.code)}). Check that the dump is whole."
                raise self.error(f"line {error.lineno}", cause) from None
            except (ValueError, LookupError) as error:
                cause = f"its declared encoding cannot be read ({first_line(error)}). Save it as UTF-8."
                raise self.error("line 1", cause) from None

    def _events(self, stream: IO[bytes]) -> Iterator[Any]:
        parser: XMLPullParser[Element] = XMLPullParser(("start", "end"))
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
