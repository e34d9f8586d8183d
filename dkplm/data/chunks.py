"""Cuts a stream into lists, so that work on it takes bounded memory."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from dkplm.data.files import Line
from dkplm.data.limits import MAX_LINE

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


def sections(lines: Iterable[Line], opening: re.Pattern[str], closing: str | None = None) -> Iterator[Line]:
    """Runs of lines, each joined and with the number of its first. One begins at `opening` and after `closing`."""
    first, size = 0, 0
    run: list[str] = []
    for number, line in lines:
        if run and (opening.match(line) or run[-1] == closing or size > MAX_LINE):
            yield first, "\n".join(run)
            run, size = [], 0
        if run or line.strip():
            first, size = first if run else number, size + len(line)
            run.append(line)
    if run:
        yield first, "\n".join(run)
