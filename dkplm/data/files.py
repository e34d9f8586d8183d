"""Reading and writing users' files, plain or compressed as their suffix says."""

import io
import json
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.compression import compr, register_compression
from fsspec.utils import compressions, infer_compression

from dkplm.core.atomic import staged
from dkplm.core.errors import DkplmError, RecordError, StrPath, WriteError, first_line
from dkplm.data.limits import MAX_LINE, TOO_DEEP, TOO_LONG, TOO_MANY_DIGITS, checked_json, is_too_deep

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError, ZstdFile
else:
    from backports.zstd import ZstdError, ZstdFile

# fsspec finds this codec by itself only from 2026.1, and other packages hold it back.
register_compression("zstd", ZstdFile, "zst", force=True)

DAMAGE = (EOFError, zlib.error, lzma.LZMAError, ZstdError, zipfile.BadZipFile)
"""What the codecs raise for bad data, besides OSError."""
_ARCHIVES = (".tar", ".tgz", ".7z", ".rar", ".lz4")
"""fsspec reads .lz4 only where that package is installed, and `plain_name` then strips it."""
Line = tuple[int, str]
"""A line's number, from 1, and its text."""


def split_sheet(path: StrPath) -> tuple[str, str | None]:
    """The file and the sheet of a name such as book.xlsx#train. Any other name is a file's."""
    found = re.fullmatch(r"(.*\.xls[xm](?:\.\w+)?)#([^/]+)", str(path), re.IGNORECASE)
    return (found[1], found[2]) if found and not Path(path).exists() else (str(path), None)


def is_compressed(path: StrPath) -> bool:
    return infer_compression(split_sheet(path)[0]) is not None


def plain_name(path: StrPath) -> Path:
    """The path without the suffix of its compression."""
    file = Path(split_sheet(path)[0])
    return file.with_suffix("") if is_compressed(file) else file


def plain_suffix(path: StrPath) -> str:
    return plain_name(path).suffix.lower()


def is_zip(path: StrPath) -> bool:
    return infer_compression(str(path)) == "zip"


def stored_as(path: Path) -> Path:
    """`path`, or if it is absent, a compressed file of that name."""
    twins = [path.with_name(f"{path.name}.{s}") for suffix in compressions for s in (suffix, suffix.upper())]
    return next((one for one in (path, *twins) if one.exists()), path)


def decompressed(stored: IO[bytes], path: StrPath) -> IO[bytes]:
    """Refuses archives, since fsspec would read a zip's first file alone, and a tar's headers as text."""
    if (suffix := plain_suffix(path)) in _ARCHIVES:
        raise DkplmError(f"{path}: we do not read {suffix} files. Unpack it, and name the files.")
    if is_zip(path):
        names = zipfile.ZipFile(stored).namelist()
        if not names or not all(name.startswith("__MACOSX/") for name in names[1:]):
            raise DkplmError(f"{path}: holds {len(names):,} files and folders. Unpack it, and name the files.")
    try:
        return compr[infer_compression(str(path))](stored, mode="r")
    except RuntimeError as error:
        raise DkplmError(f"{path}: cannot be read ({first_line(error)}). Unpack it, and name the file.") from None


def compressed(stored: IO[bytes], path: StrPath) -> IO[bytes]:
    if (suffix := ".zip" if is_zip(path) else plain_suffix(path)) in (".zip", *_ARCHIVES):
        raise DkplmError(f"{path}: we do not write {suffix} files. To compress it, use .gz, .bz2, .xz or .zst.")
    return compr[infer_compression(str(path))](stored, mode="w")


class InputFile:
    """A file that can say how far it has been read. `errors` is as for `open`."""

    def __init__(self, path: StrPath, errors: str = "strict") -> None:
        self.path, self._errors = path, errors
        self._stored: IO[bytes] | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The bytes, decompressed as the suffix says. A failure to open, decompress or decode them is a message."""
        path = split_sheet(self.path)[0]
        try:
            with fsspec.open(path, "rb", expand=False) as self._stored, decompressed(self._stored, path) as stream:
                yield stream
        except FileNotFoundError:
            raise DkplmError(f"{path}: no such file. Check the path.") from None
        except IsADirectoryError:
            raise DkplmError(f"{path}: this is a folder. Name a file.") from None
        except UnicodeDecodeError as error:
            raise DkplmError(f"{path}: {not_utf8(error.object[error.start])}") from None
        except WriteError:
            raise
        except (OSError, *DAMAGE) as error:
            raise DkplmError(f"{path}: cannot be read ({first_line(error)}). Check that it is whole.") from None

    @contextmanager
    def text(self, newline: str | None = None) -> Iterator[IO[str]]:
        """The UTF-8 text without a byte-order mark. By default, every line ends in \\n."""
        with self.open() as stream, io.TextIOWrapper(stream, "utf-8-sig", self._errors, newline) as text:
            yield text

    def lines(self, *, whole: bool = False) -> Iterator[Line]:
        """`whole` lines are as they are stored, with their endings. Otherwise they are `bare`."""
        with self.text("" if whole else None) as stream:
            for number, line in enumerate(iter(partial(stream.readline, MAX_LINE + 2), ""), 1):
                if len(line) > MAX_LINE and len(line.rstrip("\r\n")) > MAX_LINE:
                    raise self.error(f"line {number}", f"it {TOO_LONG}")
                yield number, line if whole else bare(line)

    def filled_lines(self) -> Iterator[Line]:
        return (line for line in self.lines() if line[1] and not line[1].isspace())

    def bytes_read(self) -> int | None:
        """How many of the stored bytes the last reading has taken, or None if it is over."""
        return None if self._stored is None or self._stored.closed else self._stored.tell()

    def error(self, place: str, cause: str) -> RecordError:
        return RecordError(self.path, place, cause)


def bare(line: str) -> str:
    """A line without its ending or a byte-order mark, which files that were joined with `cat` have further down too."""
    return line.rstrip("\r\n").removeprefix("\ufeff")


def not_utf8(byte: int) -> str:
    return f"byte 0x{byte:02x} is not UTF-8 text. Save the file as UTF-8, or if it is compressed, add the suffix."


def open_bytes(path: StrPath) -> AbstractContextManager[IO[bytes]]:
    return InputFile(path).open()


def open_text(path: StrPath) -> AbstractContextManager[IO[str]]:
    return InputFile(path).text()


def read_lines(path: StrPath) -> Iterator[Line]:
    return InputFile(path).lines()


def check_readable(path: StrPath) -> None:
    """Raises unless this is a file, a folder or a URL. A pipe would lose the start that is read for its format."""
    if "://" in (path := split_sheet(path)[0]) or Path(path).is_file() or Path(path).is_dir():
        return
    if Path(path).exists():
        raise DkplmError(f"{path}: is a pipe or a device, and it must be read more than once. Save it as a file.")
    raise DkplmError(f"{path}: no such file. Check the path.")


def files_in(path: Path) -> Iterator[Path]:
    """A file, or a folder's files at any depth that are not hidden, in an order that is the same on every machine."""
    if not path.is_dir():
        yield path
        return
    for root, folders, names in os.walk(path, followlinks=True, onerror=_unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(root, name) for name in sorted(names) if not name.startswith("."))


def _unreadable(error: OSError) -> None:
    raise DkplmError(f"{error.filename}: cannot be read ({error.strerror}). Check its permissions.")


@contextmanager
def staged_stream(path: StrPath) -> Iterator[IO[bytes]]:
    """What is written here is compressed as the suffix says, and becomes the new file `path` if all goes well."""
    with staged(path, new=True) as stage, stage.open("wb") as stored, compressed(stored, path) as stream:
        yield stream


def content_suffix(path: StrPath) -> str:
    """The suffix of what the file holds: ".csv" for a.CSV.gz, and for a zip of a.csv."""
    if not is_zip(path):
        return plain_suffix(path)
    with open_bytes(path) as member:
        return Path(member.name).suffix.lower()


def parse_json(text: str, path: StrPath, place: str | None = None) -> Any:
    """The JSON value in `text`, which is the record at that place, or else the whole file."""
    if is_too_deep(text):
        raise RecordError(path, place or "line 1", f"its JSON {TOO_DEEP}")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line, cause = error.lineno, f"not valid JSON at column {error.colno} ({error.msg}). Correct the syntax there."
    except ValueError:
        line, cause = 1, f"its JSON {TOO_MANY_DIGITS}"
    raise RecordError(path, place or f"line {line}", cause)


def read_json(path: StrPath) -> Any:
    """The one JSON value that a file holds."""
    with open_text(path) as stream:
        return parse_json("".join(checked_json(stream, path)), path)
