"""Segments of unequal length that lie end to end in one array, and sorted arrays with their runs of equal values."""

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


def members(offsets: np.ndarray, rows: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The items of these rows' segments, or the first so many of each: whose each is among `rows`, and its place."""
    sizes = offsets[rows + 1] - offsets[rows]
    sizes = sizes if most is None else np.minimum(sizes, most)
    return np.arange(len(rows)).repeat(sizes), ranges(offsets[rows], sizes)


def distinct(values: np.ndarray) -> np.ndarray:
    """The values in order, once each. `np.unique` takes many times as long over millions of hashes."""
    values = np.sort(values)
    return values[run_starts(values)]


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """Where each run of equal rows begins."""
    changes = np.ones(len(columns[0]), bool)
    changes[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(changes)


def look_up(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's place in a sorted array, or -1."""
    if not len(ordered):
        return np.full(len(values), -1)
    places = np.minimum(ordered.searchsorted(values), len(ordered) - 1)
    return np.where(ordered[places] == values, places, -1)
