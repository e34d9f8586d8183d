"""Streams the items of a JSON list, which the standard library would load whole."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from dkplm.core.errors import RecordError
from dkplm.data.files import InputFile
from dkplm.data.limits import MAX_LINE, TOO_DEEP, TOO_LONG, TOO_MANY_DIGITS, is_too_deep

_BLOCK = 2**16
_MARK = re.compile(r"\s*(.?)\s*")
_INVALID = "not valid JSON ({}). Correct the syntax there."
_DECODER = json.JSONDecoder()


def list_items(file: InputFile) -> Iterator[Any]:
    with file.text() as stream:
        buffer = _Buffer(stream, file)
        mark = buffer.take("[")
        if buffer.text.startswith("]", buffer.at):
            mark = buffer.take("]")
        while mark != "]":
            yield buffer.value()
            mark = buffer.take(",", "]")
        buffer.take("")


class _Buffer:
    def __init__(self, stream: IO[str], file: InputFile) -> None:
        self._stream, self._file = stream, file
        self.text, self.at, self._line = "", 0, 1

    def _refill(self) -> bool:
        """Reads at least as much again as is pending, so that a long item is decoded only a few times."""
        if len(self.text) - self.at > MAX_LINE:
            raise self._error(self.at, f"an item {TOO_LONG}")
        if more := self._stream.read(max(16 * _BLOCK, len(self.text) - self.at)):
            self._line += self.text.count("\n", 0, self.at)
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def take(self, *marks: str) -> str:
        """Passes one of these marks and the white space around it. The end of the file is ""."""
        while (found := _MARK.match(self.text, self.at)) and found.end() == len(self.text) and self._refill():
            pass
        assert found
        if found[1] not in marks:
            expected = " or ".join(mark or "the end" for mark in marks)
            raise self._error(found.start(1), _INVALID.format(f"expected {expected}"))
        self.at = found.end()
        return found[1]

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                # The buffer may end inside the item, which shows as an open string or as a fault near that end.
                may_be_cut = error.msg.startswith("Unterminated") or len(self.text) - error.pos < _BLOCK
                if not (may_be_cut and self._refill()):
                    raise self._error(error.pos, _INVALID.format(error.msg)) from None
            except (RecursionError, ValueError) as error:
                cause = TOO_DEEP if isinstance(error, RecursionError) else TOO_MANY_DIGITS
                raise self._error(self.at, f"its JSON {cause}") from None
            else:
                # A number that the buffer cuts would decode as a shorter one.
                if len(self.text) - end > 2 or not self._refill():
                    if is_too_deep(self.text[self.at : end]):
                        raise self._error(self.at, f"its JSON {TOO_DEEP}")
                    self.at = end
                    return value

    def _error(self, at: int, cause: str) -> RecordError:
        line = self._line + self.text.count("\n", 0, at)
        return self._file.error(f"line {line}", cause)
