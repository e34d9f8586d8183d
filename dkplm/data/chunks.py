"""Cuts a stream into lists, so that work on it takes bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def in_chunks(
    items: Iterable[T], most: int | None = None, *, size: int = 0, size_of: Callable[[T], int] | None = None
) -> Iterator[list[T]]:
    """Lists that are never empty. One ends at `most` items, or with the item that takes their `size_of` to `size`."""
    stream = iter(items)
    while chunk := list(islice(_up_to(size, size_of, stream) if size_of else stream, most)):
        yield chunk


def _up_to(size: int, size_of: Callable[[T], int], stream: Iterator[T]) -> Iterator[T]:
    for item in stream:
        yield item
        if (size := size - size_of(item)) <= 0:
            return
