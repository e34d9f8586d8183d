"""Listing a folder's files, and reading the start of one to recognise its format."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dkplm.core.errors import DkplmError
from dkplm.data.files import open_bytes

START_BYTES = 2**16
_FIRST_LINES = 5


def files_in(folder: Path) -> Iterator[Path]:
    """The files at any depth that are not hidden, in an order that is the same on every machine."""
    for root, folders, names in os.walk(folder, followlinks=True, onerror=_unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(root, name) for name in sorted(names) if not name.startswith("."))


def _unreadable(error: OSError) -> None:
    raise DkplmError(f"{error.filename}: cannot be read ({error.strerror}). Check its permissions.")


def read_start(path: Path) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(START_BYTES)


def as_text(start: bytes) -> str:
    return re.sub(r"\r\n?", "\n", start.decode("utf-8-sig", errors="replace")).lstrip()


def first_lines(start: bytes) -> str:
    """The first few lines that are not empty. A heading may stand above the line that shows the format."""
    return "\n".join([line for line in as_text(start).split("\n") if line.strip()][:_FIRST_LINES])
