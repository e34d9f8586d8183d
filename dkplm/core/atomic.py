"""Outputs appear whole or not at all: each is written under a temporary name, flushed and renamed.

The name records its process, so that what a killed process leaves behind can be removed.
"""

import errno
import json
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from dkplm.core.errors import DkplmError, StrPath, WriteError
from dkplm.core.fingerprint import fingerprint

ABANDONED_SECONDS = 24 * 3600
"""How long another machine's temporary output must lie unchanged before it is removed."""

_TEMPORARY = re.compile(r"\..*?\.(?:(?P<machine>[0-9a-f]{16})-(?P<pid>\d{1,9})-)?[0-9a-f]{8}\.partial", re.DOTALL)
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EROFS)]


def this_machine() -> str:
    """Containers can share a host name and still number their processes apart."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}"


def temporary_name(path: Path) -> Path:
    """A new hidden name beside `path`."""
    owner = f"{fingerprint(this_machine())}-{os.getpid()}"
    return path.with_name(f".{path.name[:48]}.{owner}-{uuid.uuid4().hex[:8]}.partial")


def is_temporary(path: Path) -> bool:
    return any(map(_TEMPORARY.fullmatch, path.parts))


def remove(path: Path) -> None:
    """Removes a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def remove_leftovers(folder: Path) -> None:
    """Removes the folder's temporary outputs whose process has ended."""
    with suppress(OSError), os.scandir(folder) as entries:
        for name in [entry.name for entry in entries if entry.name.endswith(".partial")]:
            # Another user's leftovers may be out of reach, and another process may be removing them too.
            with suppress(OSError):
                if (match := _TEMPORARY.fullmatch(name)) and _is_abandoned(folder / name, match):
                    remove(folder / name)


def _is_abandoned(path: Path, match: re.Match[str]) -> bool:
    if match["machine"] != fingerprint(this_machine()):
        return time.time() - max(part.lstat().st_mtime for part in (path, *path.rglob("*"))) > ABANDONED_SECONDS
    import psutil

    try:
        return psutil.Process(int(match["pid"])).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _is_taken(path: Path) -> bool:
    return path.exists() and not (path.is_dir() and not any(path.iterdir()))


def refuse_existing(path: StrPath) -> None:
    """Raises unless `path` is absent or an empty folder."""
    if _is_taken(Path(path)):
        raise DkplmError(f"{path}: already exists. Name another output, or remove this one.")


def flush(path: Path) -> None:
    """Forces a file, or a folder's list of names, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Turns a full disk, a quota or a size limit inside the block into a `WriteError` about `path`."""
    try:
        yield
    except WriteError as error:
        if is_temporary(Path(error.path)):
            raise WriteError(path, error.cause) from None
        raise
    except DkplmError:
        raise
    except Exception as error:
        # safetensors, tokenizers and Arrow raise types of their own, with the system's words in the message.
        if cause := next((words for words in _NO_ROOM if words in str(error)), None):
            raise WriteError(path, cause) from None
        if isinstance(error, PermissionError) and is_temporary(Path(str(error.filename))):
            raise WriteError(path, str(error.strerror)) from None
        raise


@contextmanager
def scratch(beside: StrPath) -> Iterator[Path]:
    """A temporary name beside a path, whose file or folder is removed when the block ends.

    Temporary outputs that killed commands left in the same folder are removed first.
    """
    path = Path(beside).resolve()
    with writing(beside):
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_leftovers(path.parent)
        temporary = temporary_name(path)
        try:
            yield temporary
        finally:
            with suppress(OSError):
                remove(temporary)


@contextmanager
def staged(path: StrPath, *, new: bool = False) -> Iterator[Path]:
    """A temporary name beside `path`. What is written there becomes `path` if the block succeeds.

    An output that a user names is `new`: it never replaces anything, even what appears while the block runs.
    """
    if new:
        refuse_existing(path)
    with scratch(path) as stage:
        yield stage
        for written in (*stage.rglob("*"), stage):
            flush(written)
        (_publish_new if new else Path.replace)(stage, Path(path).resolve())
        flush(stage.parent)


def _publish_new(stage: Path, path: Path) -> None:
    # A link fails if the name is taken, where a rename would not. Folders, and some file systems, have no links.
    with suppress(OSError):
        path.hardlink_to(stage)
        return
    if _is_taken(path):
        kept = stage.rename(path.with_name(f".kept-{uuid.uuid4().hex[:8]}-{path.name[-48:]}"))
        raise DkplmError(f"{path}: appeared while this command ran, and is left as it is. The result is in {kept}.")
    stage.replace(path)


@contextmanager
def new_folder(path: StrPath) -> Iterator[Path]:
    """A folder to fill, which becomes `path` if the block succeeds. Never replaces anything of the user's."""
    with staged(path, new=True) as stage:
        stage.mkdir()
        yield stage


def write_text(path: StrPath, text: str) -> None:
    """Half of an emoji, or a byte of a file's name that is not UTF-8, is written as the escape that JSON has for it."""
    with staged(path) as stage:
        stage.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: StrPath, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def save_array(path: Path, array: np.ndarray, *more: np.ndarray) -> None:
    """Writes an .npy file, with any `more` rows after the array's.

    Given a path or an open file, `numpy.save` can leave it cut short without an error.
    """
    array = np.ascontiguousarray(array).reshape(array.shape)
    header = np.lib.format.header_data_from_array_1_0(array)
    if more:
        header["shape"] = (len(array) + sum(map(len, more)), *array.shape[1:])
    with path.open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, header)
        for part in (array, *more):
            stream.write(np.ascontiguousarray(part, array.dtype).reshape(-1).view(np.uint8).data)
