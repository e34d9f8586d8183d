"""Tells JSON Lines, a JSON list and a single JSON object from other text, and streams their rows."""

import io
import json
import re
from collections.abc import Iterator
from itertools import count
from typing import IO, Any, Literal

from dkplm.core.errors import RecordError, StrPath
from dkplm.data.files import MAX_LINE, content_suffix, open_bytes, open_text, parse_json, read_json, read_lines

JsonLayout = Literal["lines", "list", "object"]

JSON_NAMES = {"lines": "JSON Lines", "list": "a JSON list", "object": "one JSON object"}
"""For `report_reading`."""

_BLOCK = 2**16
_TOP_LINES = 5
_SPACE = re.compile(r"\s*")


def json_layout(path: StrPath) -> JsonLayout | None:
    """None if the file is not JSON. An object on a single line counts as JSON Lines with one row."""
    has_suffix = content_suffix(path) in (".json", ".jsonl", ".ndjson")
    # Bytes that are not UTF-8 are left for the reader, which can say on which line they are.
    with open_bytes(path) as data, io.TextIOWrapper(data, encoding="utf-8-sig", errors="replace") as stream:
        head = stream.read(_BLOCK).lstrip()
        if re.match(r'\[\s*(\{\s*["}]|\]\s*$)', head) or (has_suffix and head.startswith("[")):
            return "list"
        if re.match(r'\{\s*["}]', head):
            first = (head.partition("\n")[0] if "\n" in head else head + stream.readline(MAX_LINE)).rstrip()
            # An indented object opens with a line that holds no whole value. So does a broken first row, but
            # then further rows start in the first column.
            is_open = first.endswith(("[", "{", ",")) and not re.search(r'\}\s*\n\{\s*"', head)
            return "object" if is_open or len(first) > MAX_LINE else "lines"
    # Rows below a stray first line are still JSON Lines, and reading them reports that line.
    top = [line for line in head.split("\n") if line.strip()][:_TOP_LINES]
    return "lines" if has_suffix or any(re.match(r'\s*\{\s*"[^"]*"\s*:', line) for line in top) else None


def json_rows(path: StrPath, layout: JsonLayout) -> Iterator[tuple[str, Any]]:
    """Each row's place, such as "line 3" or "row 3", and its value. Only a single object is loaded whole."""
    if layout == "lines":
        yield from ((f"line {line}", parse_json(text, path, line)) for line, text in read_lines(path) if text.strip())
    elif layout == "object":
        yield "line 1", read_json(path)
    else:
        with open_text(path) as stream:
            yield from _ListReader(stream, path).rows()


class _ListReader:
    """Decodes the items of a JSON list one at a time, from a buffer that is refilled as they are used."""

    def __init__(self, stream: IO[str], path: StrPath) -> None:
        self._stream, self._path, self._decode = stream, path, json.JSONDecoder().raw_decode
        self._text, self._at, self._line = "", 0, 1

    def rows(self) -> Iterator[tuple[str, Any]]:
        self._take("[")
        if self._peek() == "]":
            self._take("]")
        else:
            for row in count(1):
                yield f"row {row}", self._value()
                if self._take(",]") == "]":
                    break
        if self._peek():
            raise self._error(self._at, "more follows the end of the list")

    def _refill(self) -> bool:
        """Reads at least as much again as is pending, so that a long item is decoded only a few times."""
        if not (more := self._stream.read(max(16 * _BLOCK, len(self._text) - self._at))):
            return False
        self._line += self._text.count("\n", 0, self._at)
        self._text, self._at = self._text[self._at :] + more, 0
        return True

    def _peek(self) -> str:
        """The next character that is not white space, or "" at the end of the file."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._refill():
                return self._text[self._at : self._at + 1]

    def _take(self, marks: str) -> str:
        if not (mark := self._peek()) or mark not in marks:
            raise self._error(self._at, f"expected {' or '.join(map(repr, marks))}")
        self._at += 1
        return mark

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # The buffer may end inside the item, which shows as an open string or as a fault near that end.
                may_be_cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < _BLOCK
                if not (may_be_cut and self._refill()):
                    raise self._error(error.pos, error.msg) from None
            except RecursionError:
                raise self._error(self._at, "it is nested too deeply") from None
            else:
                # A number that the buffer cuts would decode as a shorter one.
                if len(self._text) - end > 2 or not self._refill():
                    self._at = end
                    return value

    def _error(self, at: int, cause: str) -> RecordError:
        line = self._line + self._text.count("\n", 0, at)
        return RecordError(self._path, f"line {line}", f"not valid JSON ({cause}). Correct the syntax there.")
