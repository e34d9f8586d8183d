"""A lock on a folder that expires, for shared file systems where `flock` is absent or local to a node."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from dkplm.core.atomic import this_machine
from dkplm.core.errors import DkplmError

logger = logging.getLogger(__name__)

PREFIX = ".lock-"
HEARTBEAT_SECONDS = 2.0
EXPIRY_SECONDS = 75.0
"""Longer than the minute for which an NFS client may cache a file's attributes."""


def _generations(folder: Path) -> list[int]:
    return sorted(int(lock.name.removeprefix(PREFIX)) for lock in folder.glob(f"{PREFIX}*"))


def is_locked(folder: Path) -> bool:
    """Whether a process holds the folder, or was killed while it did."""
    return bool(_generations(folder))


def _is_held(lock: Path) -> bool:
    """Checks whether a holder on this machine is alive, or whether one on another still refreshes the lock's time."""
    try:
        with suppress(json.JSONDecodeError):
            holder = json.loads(lock.read_text(encoding="utf-8"))
            if holder["machine"] == this_machine():
                process = psutil.Process(holder["pid"])
                return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - holder["since"]) < 2
        logger.info(
            "%s was locked on another machine. Waiting up to %d s for it to expire.", lock.parent, EXPIRY_SECONDS
        )
        touched, deadline = lock.stat().st_mtime_ns, time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 4)
            if lock.stat().st_mtime_ns != touched:
                return True
    except (FileNotFoundError, psutil.NoSuchProcess):
        pass
    return False


@contextmanager
def lease(folder: Path) -> Iterator[Callable[[], None]]:
    """Holds the folder. Gives a function that raises if the lease has since passed to another process.

    Locks are numbered, and taking over means creating the next, so only one of two contenders can succeed.
    """
    in_use = DkplmError(f"{folder}: another run is using this folder. Wait for it, or name another --out.")
    stale = _generations(folder)
    if stale and _is_held(folder / f"{PREFIX}{stale[-1]}"):
        raise in_use
    generation = stale[-1] + 1 if stale else 0
    lock = folder / f"{PREFIX}{generation}"
    holder = json.dumps({"machine": this_machine(), "pid": os.getpid(), "since": psutil.Process().create_time()})
    try:
        with lock.open("x", encoding="utf-8") as stream:
            stream.write(holder)
    except FileExistsError:
        raise in_use from None
    for number in stale:
        (folder / f"{PREFIX}{number}").unlink(missing_ok=True)

    def is_ours() -> bool:
        return lock.exists() and lock.read_text(encoding="utf-8") == holder

    def confirm() -> None:
        if not is_ours():
            raise in_use

    def heartbeat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(lock)

    released = threading.Event()
    threading.Thread(target=heartbeat, daemon=True).start()
    try:
        yield confirm
    finally:
        released.set()
        if is_ours():
            lock.unlink()
