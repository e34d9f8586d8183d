"""Segments of unequal length that lie end to end in one array."""

import numpy as np


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """CSR offsets for segments of these sizes."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The concatenation of arange(start, start + size) for each pair."""
    offsets = starts_of(sizes)
    places = np.repeat(starts - offsets[:-1], sizes)
    places += np.arange(offsets[-1])
    return places
