"""How each input file was read: one line when a single reading fits, and an error when several do."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from dkplm.core.errors import DkplmError, StrPath

log = logging.getLogger(__name__)

_collectors: ContextVar[tuple[dict[str, str], ...]] = ContextVar("reading_collectors", default=())


class AmbiguousFileError(DkplmError):
    """Several readings fit a file.

    `readings` maps the option that selects each reading, such as "--label-column 2", to the first row under it.
    """

    def __init__(self, path: StrPath, question: str, readings: Mapping[str, str]) -> None:
        super().__init__(str(path), question, dict(readings))
        self.path, self.question, self.readings = str(path), question, dict(readings)

    def __str__(self) -> str:
        choices = "".join(f"\n  {option}  reads the first row as {row}" for option, row in self.readings.items())
        return f"{self.path}: {self.question}. Choose with one of these options:{choices}"


def report_reading(path: StrPath, reading: str) -> None:
    """Logs "PATH: read as READING." Inside `collect_readings`, a file that is read again is reported only once."""
    collectors = _collectors.get()
    if not any(collected.get(str(path)) == reading for collected in collectors):
        log.info("%s: read as %s.", path, reading)
    for collected in collectors:
        collected[str(path)] = reading


@contextmanager
def collect_readings() -> Iterator[dict[str, str]]:
    """Gives a dictionary that gains the path and the reading of each file that this thread reports in the block."""
    collected: dict[str, str] = {}
    token = _collectors.set((*_collectors.get(), collected))
    try:
        yield collected
    finally:
        _collectors.reset(token)
