"""Temporary names that record their process, so that what a killed process leaves behind can be removed."""

import os
import re
import shutil
import socket
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from dkplm.core.fingerprint import fingerprint

ABANDONED_SECONDS = 24 * 3600
"""How long another machine's temporary output must lie unchanged before it is removed."""

_TEMPORARY = re.compile(r"\..*?\.(?:(?P<machine>[0-9a-f]{16})-(?P<pid>\d{1,9})-)?[0-9a-f]{8}\.partial", re.DOTALL)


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
    try:
        return psutil.Process(int(match["pid"])).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
