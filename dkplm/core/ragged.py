"""Segments of unequal length that lie end to end in one array."""

import numpy as np


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """CSR offsets for segments of these sizes."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The concatenation of arange(start, start + size) for each pair."""
    offsets = starts_of(sizes)
    places = (starts - offsets[:-1]).repeat(sizes)
    places += np.arange(offsets[-1])
    return places
