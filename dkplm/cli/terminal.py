"""Keeps control characters, as in a file's name or an entity's label, from acting as commands to the terminal."""

import re
from typing import Any, TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escaped(text: str) -> str:
    """Line breaks and tabs stay. The escapes are JSON's, so JSON keeps its value."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class EscapingStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(escaped(text))
        return len(text)

    def isatty(self) -> bool:
        """No, so that nothing tries to write in colour."""
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
