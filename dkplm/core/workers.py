"""Worker processes whose results come back in the order of their jobs, with few jobs in flight."""

import gc
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any, Self

from dkplm.core.errors import DkplmError

_BYTES_PER_WORKER = 2**17
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000
_worker: Callable[..., Any]


def workers_for(size: int) -> int:
    """One worker for each core, unless a corpus of `size` bytes has too little work for them all."""
    return min(usable_cores(), 1 + size // _BYTES_PER_WORKER)


def usable_cores() -> int:
    """The cores that this process may run on, which under Slurm are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_only_thread() -> bool:
    """False in a threaded program, where a fork could inherit a lock that another thread holds."""
    return [thread for thread in threading.enumerate() if not thread.daemon] == [threading.current_thread()]


def _start(worker: Callable[..., Any], parent: int) -> None:
    global _worker
    _worker = worker
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _call(*arguments: object) -> Any:
    return _worker(*arguments)


class Workers:
    """Calls `worker` on each job, in this process if `count` is 1. It is inherited, so it need not be picklable."""

    def __init__(self, worker: Callable[..., Any], count: int) -> None:
        self._worker, self._in_flight = worker, 3 * count if count > 1 else 0
        self._jobs: deque[tuple[Callable[[], Any], Callable[[Any], None]]] = deque()
        self._pool = None
        # Jobs make millions of small objects, and the collector would spend an eighth of the time walking them.
        # The setting is the whole process's, so several threads would restore each other's.
        self._collector = gc.get_threshold() if is_only_thread() else None
        if self._collector:
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        if count > 1:
            # Forked workers start at once and share the tokenizer and the redirects. The first job forks them all,
            # and it goes now, before a reader has opened a file or started a thread.
            self._pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (worker, os.getpid()))
            self._pool.submit(int)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._collector:
            gc.set_threshold(*self._collector)
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        if isinstance(error, BrokenProcessPool):
            raise DkplmError(
                "a worker process died, perhaps for lack of memory. Run the command again with fewer --workers."
            ) from None

    def submit(self, *arguments: object, then: Callable[[Any], None]) -> None:
        """Queues a job. `then` gets its result during a later `wait`, and may submit more."""
        result = self._pool.submit(_call, *arguments).result if self._pool else partial(self._worker, *arguments)
        self._jobs.append((result, then))

    def wait(self, *, for_all: bool = False) -> None:
        """Hands over results until there is room for another job, or until none is left."""
        while len(self._jobs) > (0 if for_all else self._in_flight):
            result, then = self._jobs.popleft()
            then(result())

    def map(self, jobs: Iterable[object]) -> Iterator[Any]:
        """The result for each job."""
        results: deque[Any] = deque()
        for job in jobs:
            self.submit(job, then=results.append)
            self.wait()
            while results:
                yield results.popleft()
        self.wait(for_all=True)
        yield from results
