"""Decides when a checkpoint is due, and writes it in a background thread while training goes on."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from dkplm.core.errors import DkplmError, first_line
from dkplm.storage.run_folder import Checkpoints
from dkplm.training.cluster import is_lost_connection
from dkplm.training.engine import Engine
from dkplm.training.options import TrainingOptions

POLL_SECONDS = 0.1


class Saver:
    """At most one checkpoint is being written. Rank 0 commits it as soon as every rank's files are on the disk.

    The background threads use no collective. Every rank must call `start` and `finish` at the same steps.
    """

    def __init__(self, engine: Engine, options: TrainingOptions, confirm_lease: Callable[[], None], step: int) -> None:
        self.engine, self.options, self.confirm_lease = engine, options, confirm_lease
        self.cluster, self.checkpoints = engine.cluster, Checkpoints(options.out)
        self.step = step
        """The step of the newest checkpoint, which may still be in writing until `finish` returns."""
        self._started = time.monotonic()
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._written: Future[None] | None = None
        self._committed: Future[None] | None = None
        self._stop_polling = threading.Event()

    def needs_attention(self) -> bool:
        """Whether this rank asks for `start` now: enough time has passed, or a write failed and must be reported."""
        if any(task and task.done() and task.exception() for task in (self._written, self._committed)):
            return True
        minutes = self.options.minutes_between_saves
        return minutes is not None and time.monotonic() - self._started >= 60 * minutes

    def start(self, step: int, best_step: int | None, *, last: bool) -> None:
        """Copies the engine's state to host memory and returns. The `last` save needs no copy, and is waited for."""
        if step != self.step:
            self.finish()
            with self.cluster.together():
                self.confirm_lease()
            # If this fails, the other ranks are inside DeepSpeed's barrier. This one exits alone and they follow.
            with self._explaining_failure(step):
                files = self.engine.snapshot(self.checkpoints.stage(step), copy=not last)
            self.step, self._started = step, time.monotonic()
            self._stop_polling.clear()
            self._written = self._thread.submit(self._write, step, files)
            if self.cluster.is_main:
                self._committed = self._thread.submit(self._commit, step, best_step)
        if last:
            self.finish()

    def finish(self) -> None:
        """Waits until the checkpoint that is being written is committed. If a rank failed, every rank exits."""
        if self._written is None:
            return
        try:
            with self.cluster.together():
                self._written.result()
        except (DkplmError, SystemExit):
            shutil.rmtree(self.checkpoints.stage(self.step), ignore_errors=True)
            raise
        self._stop_polling.set()
        with self.cluster.together():
            if self._committed:
                self._committed.result()
        self._written = self._committed = None

    def close(self) -> None:
        """Ends the thread. A run that is failing still commits a checkpoint that every rank has written."""
        self._stop_polling.set()
        self._thread.shutdown()

    def _write(self, step: int, files: dict[Path, Any]) -> None:
        with self._explaining_failure(step):
            while files:
                path, state = files.popitem()
                torch.save(state, path)
            self.checkpoints.seal(step, self.cluster.rank)

    def _commit(self, step: int, best_step: int | None) -> None:
        while not self.checkpoints.is_sealed(step, self.cluster.ranks) and not self._stop_polling.wait(POLL_SECONDS):
            pass
        self.confirm_lease()
        with self._explaining_failure(step):
            self.checkpoints.commit(step, self.cluster.ranks)
            self.checkpoints.prune(self.options.keep, also=best_step)

    @contextmanager
    def _explaining_failure(self, step: int) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            if is_lost_connection(error):
                raise
            free = shutil.disk_usage(self.options.out).free
            raise DkplmError(
                f"{self.checkpoints.folder}: could not save step {step} ({first_line(error)}), with {free / 1e9:.1f} "
                "GB free on the disk. Earlier checkpoints are intact. Free some space, and run the same command again."
            ) from None
