"""Finds damage in stored files, without reading large ones each time that they are opened."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from dkplm.core.errors import DkplmError
from dkplm.core.fingerprint import file_checksum, fingerprint

ALWAYS_READ_BYTES = 2**23
"""Files that are smaller than this in all are checked every time, which takes a few milliseconds."""
_CLOCK_TICK_NS = 20_000_000


def user_cache() -> Path:
    """Our folder in the user's cache, which may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dkplm")  # noqa: PTH111 (no home)


def is_intact(files: Sequence[Path], expected: object, compute: Callable[[], object], *, recheck: bool = False) -> bool:
    """Whether `compute()`, which reads the files, gives `expected`, a JSON value.

    A success is noted in the user's cache with each file's size, inode and times. While those stay the same, the
    files are not read again, unless `recheck` is set. Any write or copy changes them.
    """
    states = [file.stat() for file in files]
    if sum(state.st_size for state in states) < ALWAYS_READ_BYTES:
        return compute() == expected
    note = user_cache() / "verified" / fingerprint([os.path.realpath(file) for file in files])
    stamp = fingerprint(expected, [(s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns) for s in states]).encode()
    with suppress(OSError):
        if not recheck and note.read_bytes() == stamp:
            return True
    intact = compute() == expected
    # A second write within the clock tick of the first would leave the times as they are.
    is_settled = abs(time.time_ns() - max(state.st_ctime_ns for state in states)) > _CLOCK_TICK_NS
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(stamp if intact and is_settled else b"")
    return intact


def checksums_of(folder: Path, names: Iterable[str]) -> dict[str, int]:
    """What to store for `verify_checksums`."""
    return {name: file_checksum(folder / name) for name in sorted(names)}


def verify_checksums(folder: Path, checksums: Mapping[str, int], remedy: str, *, recheck: bool = False) -> None:
    """Raises if one of the files is missing or has changed. `remedy` is the sentence that ends the message."""
    if missing := [name for name in checksums if not (folder / name).is_file()]:
        raise DkplmError(f"{folder / missing[0]}: is missing. {remedy}")
    found: dict[str, int] = {}

    def compute() -> dict[str, int]:
        found.update(checksums_of(folder, checksums))
        return found

    if not is_intact([folder / name for name in sorted(checksums)], dict(checksums), compute, recheck=recheck):
        damaged = next(name for name in checksums if found[name] != checksums[name])
        raise DkplmError(f"{folder / damaged}: is damaged, as its checksum has changed since it was written. {remedy}")
