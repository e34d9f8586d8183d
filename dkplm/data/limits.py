"""Limits on a record's size and nesting. Past them, parsers overflow their stack or fill the memory."""

from collections.abc import Iterable, Iterator
from typing import IO
from xml.parsers import expat

import numpy as np

from dkplm.core.errors import DkplmError, RecordError, StrPath, first_line

MAX_LINE = 64 * 2**20
"""Characters in one line, record or text. The longest Wikipedia articles and Wikidata items have a few million."""
MAX_JSON_DEPTH = 256
MAX_XML_DEPTH = 1000
"""RDF/XML nests two elements for each item of a list."""
TOO_LONG = f"is longer than the limit of {MAX_LINE:,} characters. Split it."
TOO_DEEP = f"is nested too deeply, past the limit of {MAX_JSON_DEPTH} levels. Flatten it."
TOO_MANY_DIGITS = "has a number with too many digits, past the limit of 4,300. Put it in quote marks."
"""That limit is Python's."""

_TOO_DEEP_XML = f"is nested too deeply, past the limit of {MAX_XML_DEPTH:,} levels. Flatten it."
_BLOCK = 2**20
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_OTHER_BYTES = bytes(set(range(256)) - set(b'[]{}"'))


def _faults(blocks: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    """Each block of a JSON text, and the limit that is passed in it, if any."""
    depth, in_string, length, escape = 0, 0, 0, b""
    for block in blocks:
        data = (escape + block.encode(errors="replace")).replace(b"\\\\", b"").replace(b'\\"', b"")
        parts, escape = data.translate(_STEPS, _OTHER_BYTES).split(b'"'), b"\\" * data.endswith(b"\\")
        depths = depth + np.frombuffer(b"".join([b"\0", *parts[in_string::2]]), np.int8).cumsum(dtype=np.int32)
        length = length + len(block) if in_string and len(parts) == 1 else 0
        depth, in_string = depths[-1], (in_string + len(parts) - 1) % 2
        too_long = f"a text {TOO_LONG}" if length > MAX_LINE else None
        yield block, f"its JSON {TOO_DEEP}" if depths.max() > MAX_JSON_DEPTH else too_long


def is_too_deep(text: str) -> bool:
    blocks = (text[at : at + _BLOCK] for at in range(0, len(text), _BLOCK))
    return text.count("[") + text.count("{") > MAX_JSON_DEPTH and any(fault for _, fault in _faults(blocks))


def checked_json(stream: IO[str], path: StrPath) -> Iterator[str]:
    """The stream in blocks, up to the first in which it is nested too deeply or has too long a text."""
    for block, fault in _faults(iter(lambda: stream.read(_BLOCK), "")):
        if fault:
            raise DkplmError(f"{path}: {fault}")
        yield block


class ShallowTerms:
    """A stream of Turtle or its kin, which raises where triple terms are nested too deeply."""

    def __init__(self, stream: IO[bytes], path: StrPath) -> None:
        self._stream, self._path, self._depth, self._end = stream, path, 0, b""

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        _, ended, statement = (self._end + data).rpartition(b".\n")
        self._depth = (0 if ended else self._depth) + statement.count(b"<<(") - statement.count(b")>>")
        if self._depth > MAX_XML_DEPTH:
            raise DkplmError(f"{self._path}: a triple term {_TOO_DEEP_XML}")
        self._end = statement[-2:]
        return data


def checked_xml(stream: IO[bytes], path: StrPath, parser: "expat.XMLParserType") -> Iterator[bytes]:
    """Feeds `parser` the stream, up to the first block that is invalid, nested too deeply or has too long a text."""
    depth = length = 0

    def step(by: int) -> None:
        nonlocal depth, length
        depth, length = depth + by, 0
        if depth > MAX_XML_DEPTH:
            raise RecordError(path, f"line {parser.CurrentLineNumber}", f"its XML {_TOO_DEEP_XML}")

    parser.StartElementHandler, parser.EndElementHandler = lambda *_: step(1), lambda _: step(-1)
    try:
        while block := stream.read(_BLOCK):
            length += len(block)
            parser.Parse(block)
            if length > MAX_LINE:
                raise RecordError(path, f"line {parser.CurrentLineNumber}", f"a text {TOO_LONG}")
            yield block
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        cause = f"not valid XML ({expat.ErrorString(error.code)}). Check that the file is whole."
        raise RecordError(path, f"line {error.lineno}", cause) from None
    except (ValueError, LookupError) as error:
        cause = f"its declared encoding cannot be read ({first_line(error)}). Save it as UTF-8."
        raise RecordError(path, "line 1", cause) from None
