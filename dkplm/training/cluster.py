"""The ranks of a run. Apart from DeepSpeed's collectives, they communicate only by summing tensors."""

import ctypes
import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import deepspeed
import numpy as np
import torch
import torch.distributed as dist
from deepspeed.accelerator import get_accelerator
from deepspeed.utils import groups
from torch import Tensor
from torch.distributed import distributed_c10d

from dkplm.batching.loader import STOP_SIGNALS
from dkplm.core.errors import DkplmError, first_line
from dkplm.core.workers import usable_cores


class Stopped(Exception):
    """The ranks agreed to stop early. The run is saved before this reaches a caller."""

    def __init__(self, by_signal: bool) -> None:
        self.by_signal = by_signal


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so on a CPU every step would fault its tensors in again."""
    trim_threshold, mmap_max = -1, -4
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, -1)


def _local_ranks() -> int:
    return int(os.environ.get("LOCAL_SIZE", os.environ.get("LOCAL_WORLD_SIZE", "1")))


def _connect(timeout: timedelta) -> None:
    deepspeed.utils.logger.setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", r"`torch\.distributed\.[\w.]+` is deprecated", FutureWarning)
    # On CPU, DeepSpeed would compile a shared-memory op first, which takes a C++ compiler and most of a minute.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    launched = "WORLD_SIZE" in os.environ
    os.environ.setdefault("LOCAL_RANK", "0")
    if get_accelerator().device_name() == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    else:
        _keep_freed_memory()
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(1, torch.get_num_threads() // _local_ranks()))
    if not launched and not dist.is_initialized():
        # One process needs no port, so several can run side by side.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        backend = get_accelerator().communication_backend_name()
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1, timeout=timeout)
    deepspeed.init_distributed(auto_mpi_discovery=False, verbose=False, timeout=timeout)


class Cluster:
    def __init__(self, timeout: timedelta, max_minutes: float | None) -> None:
        self.rank, self.ranks = dist.get_rank(), dist.get_world_size()
        self.device = torch.device(get_accelerator().current_device_name())
        self.is_main = self.rank == 0
        self.runs_ahead = self.device.type == "cuda"
        """Whether the host only queues work, so that reading a result makes it wait for the device."""
        self._timeout = timeout
        self._deadline = None if max_minutes is None else time.monotonic() + 60 * max_minutes
        self._signalled = False

    def loader_workers(self) -> int:
        """An H100 that trains a base model reads about as many tokens as three workers prepare."""
        spare_cores = usable_cores() // _local_ranks() - 1
        return max(2, min(4, spare_cores)) if self.device.type == "cuda" else 0

    def apply_timeout(self) -> None:
        """DeepSpeed makes its process groups, which carry the gradients, with torch's default timeout."""
        groups._clone_world_group()
        for group in distributed_c10d._world.pg_map:
            distributed_c10d._set_pg_timeout(self._timeout, group)

    def seed(self, seed: int) -> None:
        """As `torch.manual_seed`, without its costly calls for every kind of device that is absent."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def tensor(self, values: Any) -> Tensor:
        """Host numbers on the device, in fp64. The host does not wait for the copy."""
        tensor = torch.as_tensor(values, dtype=torch.float64)
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor.clone()

    def sum(self, values: Tensor) -> Tensor:
        """Sums a tensor on the device over the ranks, in place."""
        if self.ranks > 1:
            dist.all_reduce(values)
        return values

    def total(self, values: Any) -> np.ndarray:
        """Sums host numbers over the ranks, and waits for the result."""
        return self.sum(self.tensor(values)).cpu().numpy()

    def read_later(self, values: Tensor) -> Callable[[], list[float]]:
        """Starts a copy to the host. The returned function waits for that copy, and not for work queued after it."""
        if self.device.type != "cuda":
            return values.tolist
        host, copied = values.to("cpu", non_blocking=True), torch.cuda.Event()
        copied.record()

        def read() -> list[float]:
            copied.synchronize()
            return host.tolist()

        return read

    def stop_requests(self) -> list[bool]:
        """Whether this rank got a signal, and whether time is up. `agreed_stop` takes their sum over the ranks."""
        return [self._signalled, self._deadline is not None and time.monotonic() > self._deadline]

    @staticmethod
    def agreed_stop(requests: Sequence[float]) -> Stopped | None:
        return Stopped(by_signal=requests[0] > 0) if any(requests) else None

    def stop_if_asked(self) -> None:
        if stop := self.agreed_stop(self.total(self.stop_requests()).tolist()):
            raise stop

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Inside, SIGTERM and Ctrl-C only ask for a stop."""

        def note(*_: object) -> None:
            self._signalled = True

        # Only the main thread may handle signals, and a program may train in another.
        handled = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, note) for number in handled}
        try:
            yield
        finally:
            # The launcher sends a second signal, which must not cut the clean-up short.
            if not self._signalled:
                for number, handler in before.items():
                    signal.signal(number, handler)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Every rank leaves the block at once. If any fails in it, all exit, and only the first reports its error.

        The block must not use a collective.
        """
        failure: Exception | None = None
        try:
            yield
        except (DkplmError, OSError) as error:
            failure = error
        failed = self.total([failure is not None and rank == self.rank for rank in range(self.ranks)])
        if failed.any():
            raise failure if failure is not None and failed.argmax() == self.rank else SystemExit(1)


def is_lost_connection(error: Exception) -> bool:
    # Gloo's failures have no class of their own.
    return isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error).lower())


@contextmanager
def join(timeout_minutes: float, max_minutes: float | None) -> Iterator[Cluster]:
    """Joins the ranks that `deepspeed` or `torchrun` started. Under plain `python` there is one."""
    try:
        timeout = timedelta(minutes=timeout_minutes)
        _connect(timeout)
        cluster = Cluster(timeout, max_minutes)
        cluster.apply_timeout()
        if not cluster.is_main:
            logging.getLogger("dkplm").setLevel(logging.ERROR)
        yield cluster
    except RuntimeError as error:
        if not is_lost_connection(error):
            raise
        raise DkplmError(
            f"Rank {os.environ.get('RANK', 0)} lost touch with another ({first_line(error)}). "
            "Run the same command again to resume."
        ) from None
