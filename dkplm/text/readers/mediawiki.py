"""MediaWiki's XML dumps. Only articles are read, each in its last revision."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser, iterparse

from dkplm.core.errors import first_line
from dkplm.text.readers.base import Reader, Records
from dkplm.text.readers.files import read_start
from dkplm.text.wikilinks import Article
from dkplm.text.wikitext import parse_wikitext

_HIDDEN_KEYS = ("-2", "6", "14")
"""Media, files and categories, whose links are not part of the prose. Their English names work on every wiki."""
_ENGLISH = ("media", "file", "image", "category")
_REDIRECT = re.compile(r"\s*#REDIRECT\s*:?\s*\[\[([^\]|\n]+)", re.IGNORECASE)


def _first_elements(start: bytes) -> list[Element]:
    """The elements that open in the start of an XML file. The parser finds the encoding."""
    parser: XMLPullParser[Element] = XMLPullParser(["start"])
    events: list[Any] = []
    with suppress(ParseError, ValueError, LookupError):
        parser.feed(start)
        events.extend(parser.read_events())
    return [element for _, element in events]


def _local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def xml_root(start: bytes) -> str | None:
    """The name of the root element of a file that starts with these bytes, or None if it is not XML."""
    return next(map(_local_name, _first_elements(start)), None)


class MediaWiki(Reader):
    name = "a MediaWiki dump"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        spaces = [element for element in _first_elements(read_start(path)) if _local_name(element) == "namespace"]
        local = [space.text.lower() for space in spaces if space.text and space.get("key") in _HIDDEN_KEYS]
        self.hidden = frozenset([*_ENGLISH, *local])

    def _pages(self) -> Iterator[tuple[Element, str, str | None]]:
        """Each page of the article namespace, its wikitext, and the title that it redirects to, if any."""
        with self.open() as stream:
            try:
                events = iterparse(stream, events=("start", "end"))
                _, root = next(events)
                if _local_name(root) != "mediawiki":
                    raise self.fault("line 1", f"its root is <{_local_name(root)}>, not <mediawiki>. Check --format.")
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
            except ParseError as error:
                cause = f"not valid XML ({str(error).partition(':')[0]}). Check that the dump is whole."
                raise self.fault(f"line {error.position[0]}", cause) from None
            except (ValueError, LookupError) as error:
                cause = f"its declared encoding cannot be read ({first_line(error)}). Save it as UTF-8."
                raise self.fault("line 1", cause) from None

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
