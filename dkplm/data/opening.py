"""The name and the start of a file, which show its format."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.files import InputFile, content_suffix, open_bytes
from dkplm.data.limits import MAX_LINE

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

_BYTES = 2**16
_TOP_LINES = 5


class Opening:
    def __init__(self, path: StrPath) -> None:
        self.path, self.suffix = path, content_suffix(path)
        if self.suffix in (".xls", ".ods", ".numbers"):
            raise DkplmError(f"{path}: {self.suffix} workbooks cannot be read. Save it as .xlsx or CSV.")
        with open_bytes(path) as stream:
            self._data = stream.read(_BYTES)
        # Bytes that are not UTF-8 are left for the reader, which can say where they are.
        self.text = re.sub(r"\r\n?", "\n", self._data.decode("utf-8-sig", errors="replace")).lstrip()
        lines = [line for line in self.text.split("\n") if line.strip()]
        self.lines = lines[:-1] if len(self._data) == _BYTES and lines[1:] else lines
        """The lines that are not empty, without a last one that was cut."""
        self.top = "\n".join(lines[:_TOP_LINES])
        """The first few of them. A heading may stand above the line that shows the format."""

    @cached_property
    def xml(self) -> list[Element]:
        """The elements that open here, if this is XML. The parser finds the encoding."""
        parser: XMLPullParser[Element] = XMLPullParser(["start"])
        events: list[Any] = []
        with suppress(ParseError, ValueError, LookupError):
            parser.feed(self._data)
            events.extend(parser.read_events())
        return [element for _, element in events]

    @property
    def xml_root(self) -> str | None:
        return self.xml[0].tag.rpartition("}")[2] if self.xml else None

    @property
    def is_binary(self) -> bool:
        """A text may have a stray NUL. UTF-16 has many, and compressed data has them among bytes that do not decode."""
        return "\0" in self.text and 8 * (self.text.count("\0") + self.text.count("\ufffd")) > len(self.text)

    @property
    def typed_format(self) -> str | None:
        """The format of a table that is not text."""
        if self.suffix in (".xlsx", ".xlsm"):
            return "xlsx"
        return "parquet" if self.suffix in (".parquet", ".pq") or self._data.startswith(b"PAR1\x15") else None

    @property
    def json_format(self) -> str | None:
        """Whether this is "jsonl", a JSON "list" or one "object". An object on one line is JSON Lines with one row."""
        text, has_suffix = self.text, self.suffix in JSON_SUFFIXES
        if re.match(r'\[\s*(\{\s*["}]|\]\s*$)', text) or (has_suffix and text.startswith("[")):
            return "list"
        if re.match(r'\{\s*["}]', text):
            with InputFile(self.path, "replace").text() as stream:
                first = next(line for line in iter(lambda: stream.readline(MAX_LINE + 1), "") if line.strip())
            # An indented object opens with a line that holds no whole value. So does a broken first row, but
            # then further rows start in the first column.
            is_open = first.rstrip().endswith(("[", "{", ",")) and not re.search(r'\}\s*\n\{\s*"', text)
            return "object" if is_open or (len(first) > MAX_LINE and self.suffix not in JSON_SUFFIXES[1:]) else "jsonl"
        # Rows below a stray first line are still JSON Lines, and reading them reports that line.
        return "jsonl" if has_suffix or re.search(r'^\s*\{\s*"[^"\n]*"\s*:', self.top, re.MULTILINE) else None
