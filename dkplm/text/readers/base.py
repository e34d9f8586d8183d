"""What the readers share. Cutting a file into records is cheap and serial; parsing them is spread over workers."""

import io
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, ClassVar

from dkplm.core.errors import RecordError
from dkplm.data.compression import decompressed
from dkplm.data.files import MAX_LINE, open_stored
from dkplm.text.annotations import AnnotatedText
from dkplm.text.document import Document
from dkplm.text.wikilinks import Article

Records = Generator[tuple[str, str], None, None]
"""Each record's place in the file, such as "line 3", and all of its content."""


class Reader(ABC):
    name: ClassVar[str]
    """The format, as users know it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = path.stat().st_size
        self._stored: IO[bytes] | None = None
        self._share_read: float | None = None
        """Set by the readers that count rows, as they do not read the file as a stream."""

    def reading(self) -> str:
        """How the file is read, for the line that reports it."""
        return self.name

    @abstractmethod
    def records(self) -> Records:
        """Cuts the file into records, without parsing them."""

    @abstractmethod
    def parse(self, place: str, raw: str) -> Document | Article | AnnotatedText:
        """The record's text and links. Raises RecordError for a fault in this record alone."""

    def position(self) -> int:
        """How many of the file's stored bytes `records` has read."""
        if self._share_read is not None:
            return int(self._share_read * self.size)
        if self._stored is None or self._stored.closed:
            return self.size
        return self._stored.tell()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with open_stored(self.path) as self._stored, decompressed(self._stored, self.path) as stream:
            yield stream

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line's number and text. Bytes that are not UTF-8 pass, so that `check_utf8` can fail one record."""
        with self.open() as stream:
            text = io.TextIOWrapper(stream, encoding="utf-8", errors="surrogateescape")
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
                line = line.removesuffix("\n")
                if len(line) > MAX_LINE:
                    raise self.fault(f"line {number}", f"it is longer than {MAX_LINE:,} characters. Split it.")
                # Files that were joined with `cat` have byte-order marks further down too.
                yield number, line.removeprefix("\ufeff")

    def filled_lines(self) -> Records:
        return ((f"line {number}", line) for number, line in self.lines() if line and not line.isspace())

    def fault(self, place: str, cause: str) -> RecordError:
        return RecordError(self.path, place, cause)

    def check_utf8(self, place: str, raw: str) -> None:
        try:
            raw.encode()
        except UnicodeEncodeError as error:
            byte = ord(raw[error.start]) & 0xFF
            raise self.fault(place, f"byte 0x{byte:02x} is not UTF-8 text. Save the file as UTF-8.") from None
