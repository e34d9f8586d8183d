"""Outputs appear whole or not at all: each is written under a temporary name, flushed and renamed."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from dkplm.core.errors import DkplmError, StrPath, WriteError
from dkplm.core.leftovers import is_temporary, remove, remove_leftovers, temporary_name

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EROFS)]


def refuse_existing(path: StrPath) -> None:
    """Raises unless `path` is absent or an empty folder."""
    path = Path(path)
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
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
def staged(path: StrPath) -> Iterator[Path]:
    """A temporary name beside `path`. What is written there replaces `path` if the block succeeds."""
    with scratch(path) as stage:
        yield stage
        for written in (*stage.rglob("*"), stage):
            flush(written)
        stage.replace(Path(path).resolve())
        flush(stage.parent)


@contextmanager
def new_folder(path: StrPath) -> Iterator[Path]:
    """A folder to fill, which becomes `path` if the block succeeds. Never replaces anything of the user's."""
    refuse_existing(path)
    with staged(path) as stage:
        stage.mkdir()
        yield stage


def write_json(path: StrPath, value: object) -> None:
    with staged(path) as stage:
        stage.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def save_array(path: Path, array: np.ndarray) -> None:
    """Writes an .npy file. Given a path or an open file, `numpy.save` can leave it cut short without an error."""
    array = np.ascontiguousarray(array).reshape(array.shape)
    with path.open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, np.lib.format.header_data_from_array_1_0(array))
        stream.write(array.reshape(-1).view(np.uint8).data)
