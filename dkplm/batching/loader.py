"""Splits a global batch among ranks and micro-batches, and prepares steps ahead of the model in worker processes."""

import gc
import signal
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from torch.utils.data import DataLoader, Dataset

from dkplm.core.errors import DkplmError
from dkplm.model.batch import Batch, Tensors

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
"""A rank takes these as a request to save and stop, so its workers must outlive them."""


@dataclass(kw_only=True)
class MicroBatch(Tensors):
    inputs: dict[str, Any]
    """The model's keyword arguments."""
    counts: dict[str, float]
    """Each metric's denominator, with `tokens` and `token_pairs`. Every rank has the same keys."""
    sums: dict[str, float] = field(default_factory=dict)
    """The numerators that need no model."""

    @classmethod
    def of(cls, batch: Batch, *, real: bool, **inputs: Any) -> Self:
        """A batch that is not `real` counts for nothing. It lets an idle rank join the others' collectives."""
        lengths = np.diff(batch.token_layout.offsets.numpy()).astype(np.int64) * real
        counts = {"tokens": float(lengths.sum()), "token_pairs": float(lengths @ lengths)}
        return cls(inputs={"batch": batch, **inputs}, counts=counts)


@dataclass(frozen=True, kw_only=True)
class BatchPlan:
    """How one rank takes its part of every global batch."""

    rank: int
    ranks: int
    micro_batch_size: int
    accumulation: int

    @classmethod
    def for_rank(cls, rank: int, ranks: int, batch_size: int, micro_batch_size: int) -> Self:
        """The fewest micro-batches of at most that size. Nothing needs to divide."""
        most = -(-batch_size // ranks)
        accumulation = -(-most // micro_batch_size)
        return cls(rank=rank, ranks=ranks, micro_batch_size=-(-most // accumulation), accumulation=accumulation)

    def micro_batches(self, samples: np.ndarray) -> list[np.ndarray]:
        """This rank's micro-batches of a step. Some may be empty."""
        return np.array_split(np.array_split(samples, self.ranks)[self.rank], self.accumulation)

    def passes(self, samples: np.ndarray) -> list[np.ndarray]:
        """This rank's micro-batches for one pass over `samples`. Every rank gets as many."""
        count = -(-len(samples) // (self.ranks * self.micro_batch_size))
        return np.array_split(samples, count * self.ranks)[self.rank :: self.ranks]


class _Steps(Dataset):
    def __init__(self, make: Callable[[int], list[MicroBatch]]) -> None:
        self.make = make

    def __getitem__(self, step: int) -> list[MicroBatch] | DkplmError:
        try:
            # Arrays cross to the parent in one message, where each tensor would take its own shared memory.
            return [micro.map(np.asarray) for micro in self.make(step)]
        except DkplmError as error:
            # Raised here, it would reach the user wrapped in the worker's traceback.
            return error


def _unchanged(step: Any) -> Any:
    return step


def _ignore_stop_signals(_worker: int) -> None:
    """The rank finishes its step and saves, and only then ends its workers."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _start_workers(loader: DataLoader) -> Iterator[Any]:
    """A forked worker crashes if it frees a CUDA object, such as the engine of an earlier run in this process.

    So garbage is collected before the fork, and the workers' collectors ignore every object that they inherit.
    """
    gc.collect()
    gc.freeze()
    try:
        return iter(loader)
    finally:
        gc.unfreeze()


def prefetch(
    make: Callable[[int], list[MicroBatch]], steps: range, workers: int, pin_memory: bool
) -> Generator[list[MicroBatch], None, None]:
    """`make(step)` for each step in order. Call `.to(device)` on each result, and close the generator."""
    loader = DataLoader(
        _Steps(make),
        batch_size=None,
        sampler=steps,
        collate_fn=_unchanged,
        num_workers=workers,
        pin_memory=pin_memory,
        worker_init_fn=_ignore_stop_signals,
        # Forked workers share the corpus's counts, or the task's rows, with the rank.
        multiprocessing_context="fork" if workers else None,
    )
    for step in _start_workers(loader) if workers else loader:
        if isinstance(step, DkplmError):
            raise step
        yield step
