"""Which samples a step trains on. It is a function of the seed and the step, so a run saves no state for it."""

from dataclasses import dataclass

import numpy as np

BLOCK = 32
"""Neighbouring samples that are shuffled as one, and read with one request."""
WINDOW = 256
"""Blocks whose samples are shuffled among each other."""


def seed_of(*numbers: int) -> int:
    """One well-mixed seed from several numbers."""
    return int(np.random.SeedSequence([len(numbers), *numbers]).generate_state(1, np.uint64)[0])


def _mix(values: np.ndarray) -> np.ndarray:
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def permute(places: np.ndarray, size: int, seed: int) -> np.ndarray:
    """These entries of a random permutation of range(size), which is never held in memory.

    A Feistel network permutes the next power of four, and is applied again to what lands outside the range.
    """
    bits = max(2, ((size - 1).bit_length() + 1) // 2)
    mask = (1 << bits) - 1
    keys = np.random.SeedSequence(seed).generate_state(6, np.uint64)
    result = places.astype(np.uint64)
    pending = np.arange(len(result))
    while len(pending):
        left, right = result[pending] >> bits, result[pending] & mask
        for key in keys:
            left, right = right, left ^ (_mix(right + key) & mask)
        result[pending] = (left << bits) | right
        pending = pending[result[pending] >= size]
    return result.astype(np.int64)


@dataclass(frozen=True, kw_only=True)
class Order:
    """Each epoch takes every sample once. Its last batch may be short."""

    samples: int
    batch_size: int
    seed: int
    block: int = BLOCK

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.samples // self.batch_size)

    def epoch(self, step: int) -> int:
        """Steps count from 1, and epochs from 0."""
        return (step - 1) // self.steps_per_epoch

    def batch(self, step: int) -> np.ndarray:
        """The step's samples. They are sorted, so that a rank's share comes from few blocks."""
        epoch, start = self.epoch(step), (step - 1) % self.steps_per_epoch * self.batch_size
        slots = np.arange(start, min(start + self.batch_size, self.samples))
        span = self.block * WINDOW
        windows = slots // span
        for window in np.unique(windows).tolist():
            first, inside = window * span, windows == window
            size = min(span, self.samples - first)
            slots[inside] = first + permute(slots[inside] - first, size, seed_of(self.seed, epoch, window))
        return np.sort(self._shuffle_blocks(slots, seed_of(self.seed, epoch)))

    def _shuffle_blocks(self, slots: np.ndarray, seed: int) -> np.ndarray:
        whole, rest = divmod(self.samples, self.block)
        # The short last block is slipped in between two others, at random.
        gap = seed % (whole + 1) * self.block
        samples = whole * self.block + slots - gap
        others = (slots < gap) | (slots >= gap + rest)
        blocks, within = np.divmod(slots[others] - rest * (slots[others] >= gap), self.block)
        samples[others] = permute(blocks, whole, seed) * self.block + within
        return samples
