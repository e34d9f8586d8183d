"""Outputs appear whole or not at all: each is written under a temporary name, flushed and renamed."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dkplm.core.errors import DkplmError, StrPath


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
def staged(path: StrPath) -> Iterator[Path]:
    """A temporary name beside `path`. What is written there replaces `path` if the block succeeds."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    stage = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield stage
        for written in (*stage.rglob("*"), stage):
            flush(written)
        stage.replace(path)
        flush(path.parent)
    finally:
        if stage.is_dir():
            shutil.rmtree(stage)
        else:
            stage.unlink(missing_ok=True)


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
