"""Marker tokens around spans, laid out alike in pre-training and fine-tuning."""

import numpy as np


def place_markers(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For [spans, 2] token ranges: the token before which each marker goes, in order, and the marker's number.

    Span i opens with marker 2i and closes with 2i + 1. Markers nest, and at one place closing ones come first.
    """
    markers = []
    for number, (first, last) in enumerate(spans.tolist()):
        markers.append((first, 1, -last, number, 2 * number))
        markers.append((last, 0 if last > first else 2, -first, -number, 2 * number + 1))
    ordered = np.array(sorted(markers))
    return ordered[:, 0], ordered[:, -1]
