"""Splits a global batch among ranks and micro-batches, and prepares steps ahead of the model in worker processes."""

import gc
import signal
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from torch.utils.data import DataLoader

from dkplm.batching.batch import Batch, Tensors
from dkplm.batching.order import BLOCK
from dkplm.core.errors import DkplmError
from dkplm.core.ragged import starts_of

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
"""A rank takes these as a request to save and stop, so its workers must outlive them."""


@dataclass(kw_only=True)
class MicroBatch(Tensors):
    inputs: dict[str, Any]
    """The model's keyword arguments."""
    counts: dict[str, float]
    """Each metric's denominator, and the sizes that the speed is computed from. Every rank has the same keys."""

    @classmethod
    def of(cls, batch: Batch, *, real: bool, **inputs: Any) -> Self:
        """A batch that is not `real` counts for nothing. It lets an idle rank join the others' collectives."""
        layouts = batch.token_layout, batch.kept.layout if batch.kept and batch.kept.layout else batch.token_layout
        lengths, kept = (np.diff(layout.offsets).astype(np.float64) * real for layout in layouts)
        counts = {"tokens": lengths.sum(), "token_pairs": lengths @ lengths}
        counts |= {"kept_tokens": kept.sum(), "kept_pairs": kept @ lengths}
        return cls(inputs={"batch": batch, **inputs}, counts={name: float(count) for name, count in counts.items()})


@dataclass(frozen=True, kw_only=True)
class BatchPlan:
    """How one rank takes its part of every global batch. Nothing needs to divide."""

    rank: int = 0
    ranks: int = 1
    batch_size: int
    most_tokens: int = sys.maxsize
    """In a micro-batch. A longer sample is a micro-batch by itself."""
    most_samples: int | None = None
    """If given, it cuts the micro-batches in place of `most_tokens`."""

    @property
    def share_size(self) -> int:
        return -(-self.batch_size // self.ranks)

    @property
    def may_accumulate(self) -> bool:
        return self.share_size > (self.most_samples or 1)

    def _shares(self, values: np.ndarray) -> list[np.ndarray]:
        """Neighbouring samples are read together, but are of like length. So each rank takes runs from all over."""
        runs = np.array_split(values, self.ranks * max(1, len(values) // (self.ranks * BLOCK)))
        return [np.concatenate(runs[rank :: self.ranks]) for rank in range(self.ranks)]

    def share(self, samples: np.ndarray) -> np.ndarray:
        """This rank's samples of a step. There may be none."""
        return self._shares(samples)[self.rank]

    def cut(self, lengths: Sequence[int] | np.ndarray) -> list[slice]:
        """The fewest micro-batches for a share whose samples have these lengths. Another rank may need more."""
        if self.most_samples:
            parts = np.array_split(lengths, max(1, -(-len(lengths) // self.most_samples)))
            edges = starts_of(np.array([len(part) for part in parts])).tolist()
        else:
            starts, edges = starts_of(np.array(lengths, np.int64)), [0]
            while edges[-1] < len(lengths):
                fitting = starts.searchsorted(starts[edges[-1]] + min(self.most_tokens, starts[-1]), "right") - 1
                edges.append(max(int(fitting), edges[-1] + 1))
        return [slice(start, end) for start, end in pairwise(edges) if end > start]

    def passes(self, samples: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        """This rank's micro-batches for scoring `samples`. Every rank gets as many, so some may be empty."""
        cuts = [self.cut(of_rank) for of_rank in self._shares(lengths)]
        share, own = self.share(samples), cuts[self.rank]
        return [share[part] for part in own] + [share[:0]] * (max(map(len, cuts)) - len(own))


def _load(make: Callable[[int], list[MicroBatch]], step: int) -> list[MicroBatch] | DkplmError:
    try:
        # Arrays cross to the parent in one message, where each tensor would take its own shared memory.
        return [micro.map(np.asarray) for micro in make(step)]
    except DkplmError as error:
        # Raised here, it would reach the user wrapped in the worker's traceback.
        return error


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
    loader: DataLoader = DataLoader(
        steps,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=partial(_load, make),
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
