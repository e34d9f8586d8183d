"""What a file's suffix says about how it is stored."""

import lzma
import sys
import zipfile
import zlib
from pathlib import Path
from typing import IO

from fsspec.compression import compr, register_compression
from fsspec.utils import compressions, infer_compression

from dkplm.core.errors import DkplmError, StrPath, first_line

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


def is_compressed(path: StrPath) -> bool:
    return infer_compression(str(path)) is not None


def plain_name(path: StrPath) -> Path:
    """The path without the suffix of its compression."""
    return Path(path).with_suffix("") if is_compressed(path) else Path(path)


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
