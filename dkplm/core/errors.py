"""Errors that the user can fix. The command line prints each as a message, with no traceback."""

from os import PathLike

StrPath = str | PathLike[str]


class DkplmError(Exception):
    """Says what was found, where, and what to do about it."""


class RecordError(DkplmError):
    """A fault at one place in an input file, such as "line 12" or "row 3"."""

    def __init__(self, file: StrPath, place: str, cause: str) -> None:
        super().__init__(str(file), place, cause)
        self.file, self.place, self.cause = str(file), place, cause

    def __str__(self) -> str:
        return f"{self.file}, {self.place}: {self.cause}"


class WriteError(DkplmError, OSError):
    """An output could not be written. It is an OSError too, for callers that can do without the output."""

    def __init__(self, path: StrPath, cause: str) -> None:
        super().__init__(str(path), cause)
        self.path, self.cause = str(path), cause

    def __str__(self) -> str:
        remedy = "Check the disk's free space, your quota and your permissions, or write somewhere else."
        return f"{self.path}: cannot be written ({self.cause}). {remedy}"


def excerpt(value: object, width: int = 60) -> str:
    """A user's value for a message: short, on one line, with control characters escaped."""
    text = repr(value)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def first_line(error: BaseException) -> str:
    """The gist of a library's error, for quoting inside one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
