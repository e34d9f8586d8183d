"""Progress bars, on standard error."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(
    description: str, total: float | None = None, unit: str = "it", *, initial: int = 0, show: bool = True
) -> tqdm:
    """A bar that appears once work has lasted two seconds, and that redraws seldom when it goes to a log file."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        initial=initial,
        unit_scale=total is None or total >= 10_000,
        disable=not show,
        delay=2,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        dynamic_ncols=True,
    )


def tracked(items: Iterable[T], description: str, unit: str) -> Iterator[T]:
    """The items, under a bar that counts them."""
    bar = progress(description, unit=f" {unit}")
    bar.iterable = items
    return iter(bar)
