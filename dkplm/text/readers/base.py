"""What the readers share. Cutting a file into records is cheap and serial; parsing them is spread over workers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import dropwhile
from pathlib import Path

from dkplm.data.files import InputFile, Line, not_utf8, split_sheet
from dkplm.data.limits import MAX_LINE
from dkplm.text.annotations import AnnotatedText
from dkplm.text.document import Document
from dkplm.text.wikilinks import Article

Records = Generator[tuple[str, str], None, None]
"""Each record's place in the file, such as "line 3", and all of its content."""
Parsed = Document | Article | AnnotatedText


class Reader(InputFile, ABC):
    name: str
    """How the file is read, for the line that reports it."""
    path: Path
    left_out: Mapping[str, int] = {}
    """As a table's."""

    def __init__(self, path: Path) -> None:
        # Bytes that are not UTF-8 pass, so that they fail one record and not the whole file.
        super().__init__(path, errors="surrogateescape")
        self.size = Path(split_sheet(path)[0]).stat().st_size
        self.kind = type(self).__name__
        """What parses the records. The digests by which a stopped build knows its finished shards cover it."""
        self.share_read: float | None = None
        """Set by the readers that count rows, as they do not read the file as a stream."""

    def records(self) -> Records:
        """Cuts the file into records, without parsing them. By default, each line is one."""
        return ((f"line {number}", text) for number, text in self.filled_lines())

    def below_heading(self, sections: Iterable[Line], sign: re.Pattern[str], form: str) -> Records:
        """The sections from the first that has this sign. Whatever precedes it is a heading that someone has added."""
        number = 0
        for number, text in dropwhile(lambda section: not sign.search(section[1]), sections):
            yield f"line {number}", text
        if not number and next(self.filled_lines(), None):
            raise self.error("line 1", f"no line has the form {form}, so this is not {self.name}. Check --format.")

    @abstractmethod
    def parse(self, place: str, raw: str) -> Parsed:
        """The record's text and links. Raises RecordError for a fault in this record alone."""

    def position(self) -> int:
        """How many of the file's stored bytes `records` has read."""
        if self.share_read is not None:
            return int(self.share_read * self.size)
        return self.size if (read := self.bytes_read()) is None else read

    def check_utf8(self, place: str, raw: str) -> None:
        try:
            raw.encode()
        except UnicodeEncodeError as error:
            raise self.error(place, not_utf8(ord(raw[error.start]) & 0xFF)) from None


def sections(lines: Iterable[Line], opening: re.Pattern[str], closing: str | None = None) -> Iterator[Line]:
    """Runs of lines, each joined and with the number of its first. One begins at `opening` and after `closing`."""
    first, size = 0, 0
    run: list[str] = []
    for number, line in lines:
        if run and (opening.match(line) or run[-1] == closing or size > MAX_LINE):
            yield first, "\n".join(run)
            run, size = [], 0
        if run or line.strip():
            first, size = first if run else number, size + len(line)
            run.append(line)
    if run:
        yield first, "\n".join(run)
