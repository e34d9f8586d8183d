"""Reading and writing users' files, plain or compressed."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import fsspec

from dkplm.core.atomic import staged
from dkplm.core.errors import DkplmError, RecordError, StrPath, WriteError, first_line
from dkplm.data.compression import DAMAGE, compressed, decompressed, is_zip, plain_suffix

MAX_LINE = 64 * 2**20
"""Characters in one line. The longest Wikipedia articles and Wikidata items have a few million."""


@contextmanager
def open_stored(path: StrPath) -> Iterator[IO[bytes]]:
    """The file's bytes as they are stored. A failure to open, decompress or decode them becomes a message."""
    try:
        with fsspec.open(str(path), "rb", expand=False) as stored:
            yield stored
    except FileNotFoundError:
        raise DkplmError(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise DkplmError(f"{path}: this is a folder. Name a file.") from None
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        raise DkplmError(f"{path}: byte 0x{byte:02x} is not UTF-8 text. Save the file as UTF-8.") from None
    except WriteError:
        raise
    except (OSError, *DAMAGE) as error:
        raise DkplmError(f"{path}: cannot be read ({first_line(error)}). Check that it is whole.") from None


@contextmanager
def open_bytes(path: StrPath) -> Iterator[IO[bytes]]:
    """The file's bytes, decompressed as its suffix says."""
    with open_stored(path) as stored, decompressed(stored, path) as stream:
        yield stream


@contextmanager
def open_text(path: StrPath) -> Iterator[IO[str]]:
    """The file's UTF-8 text, without a byte-order mark, and with every line ending in \\n."""
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
        yield text


@contextmanager
def staged_stream(path: StrPath) -> Iterator[IO[bytes]]:
    """What is written here is compressed as the suffix says, and replaces `path` if the block succeeds."""
    with staged(path) as stage, stage.open("wb") as stored, compressed(stored, path) as stream:
        yield stream


def content_suffix(path: StrPath) -> str:
    """The suffix of what the file holds: ".csv" for a.CSV.gz, and for a zip of a.csv."""
    if not is_zip(path):
        return plain_suffix(path)
    with open_bytes(path) as member:
        return Path(member.name).suffix.lower()


def read_lines(path: StrPath) -> Iterator[tuple[int, str]]:
    """Each line's number, from 1, and its text without the line ending."""
    with open_text(path) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE + 1), ""), 1):
            line = line.removesuffix("\n")
            if len(line) > MAX_LINE:
                raise RecordError(path, f"line {number}", f"it is longer than {MAX_LINE:,} characters. Split it.")
            yield number, line


def parse_json(text: str, path: StrPath, line: int = 1) -> Any:
    """The JSON value in `text`, which starts on that line of the file."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}"
        cause = f"not valid JSON at column {error.colno} ({error.msg}). Correct the syntax there."
        raise RecordError(path, place, cause) from None
    except RecursionError:
        raise RecordError(path, f"line {line}", "its JSON is nested too deeply. Flatten it.") from None


def read_json(path: StrPath) -> Any:
    """The one JSON value that a file holds."""
    with open_text(path) as stream:
        return parse_json(stream.read(), path)
