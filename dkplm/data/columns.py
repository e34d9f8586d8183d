"""Chooses the column for a role: the one that the user names, or else the only one whose header fits."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import multimode
from typing import Any

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.cells import cell_text
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.records import header_key

Cells = tuple[int, list[Any]]
"""A row's number, from 1, and its cells."""

Roles = int | Sequence[int] | None
"""The columns that have one role."""


def trimmed(values: Iterable[Any]) -> list[str]:
    """Cells as text with no white space around it, and without the empty ones at the end."""
    cells = [cell_text(value).strip() for value in values]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def cell_at(cells: Sequence[Any], at: int | None) -> Any:
    """A row's cell, which is empty past the row's end, and where the table has no such column."""
    return cells[at] if at is not None and at < len(cells) else ""


def names_among(asked: Iterable[str | None]) -> list[str]:
    """The columns that the user gave by name, and not by number."""
    return [word for word in asked if word and not word.isdecimal()]


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The columns of a table, or the keys of JSON records. Code counts them from 0, and users from 1."""

    path: StrPath
    header: list[str] | None
    """The names as the file spells them, or None if it has no header."""
    top: list[Cells]
    """The first rows of data, as they are stored."""
    key: Callable[[str], str] = header_key
    """Reduces a name in the header to the form in which it is compared."""

    @cached_property
    def sample(self) -> list[list[str]]:
        """The cells of `top`, `trimmed`. Their look can show that a choice is open, but never overrules a header."""
        return [trimmed(cells) for _, cells in self.top]

    @property
    def first(self) -> list[str]:
        return self.sample[0] if self.top else []

    @cached_property
    def width(self) -> int:
        return len(self.header) if self.header else max(map(len, self.sample), default=0)

    @cached_property
    def usual_width(self) -> int:
        """As `width`, but a stray separator in a few rows is not taken for a column."""
        return self.width if self.header or not self.top else min(multimode(map(len, self.sample)))

    def cells(self, at: int) -> list[str]:
        """One column of the sample."""
        return [cell_at(cells, at) for cells in self.sample]

    def stands_out(self, at: int) -> bool:
        """Whether the first cell of a column of classes or numbers looks like a header that has no known word.

        It does if it is the only value that is used once, or the only one that is not numbered as the rest are.
        """
        first, *rest = self.cells(at) or [""]
        if self.header or len(rest) < 2 or first in rest or self.is_numbered_alike(at):
            return False
        return min(Counter(rest).values()) > 1 or all(re.search(r"\d", cell) for cell in rest)

    def is_numbered_alike(self, at: int) -> bool:
        """Whether the first cell of a column holds a number, and differs from one below it only in that number."""
        first, *rest = (re.sub(r"-?\d+(\.\d+)?", "0", cell) for cell in self.cells(at))
        return "0" in first and first in rest

    def matching(self, words: Iterable[str]) -> list[int]:
        """Every column that is headed by one of these words."""
        keys = set(map(header_key, words))
        return [at for at, name in enumerate(self.header or ()) if self.key(name) in keys]

    def column(self, *words: str) -> int | None:
        """The column headed by the first of these words that the header has."""
        return next((at for word in words for at in self.matching([word])), None)

    def meant_by(self, asked: str) -> list[int]:
        """The columns that a user could mean by a name or a number. A name wins, and its exact spelling first."""
        header = list(enumerate(self.header or ()))
        found = [at for at, name in header if name == asked]
        found = found or [at for at, name in header if header_key(name) == header_key(asked)] or self.matching([asked])
        return found or [at for at in range(self.width) if str(at + 1) == asked.lstrip("0")]

    def resolve(self, asked: str, option: str) -> int:
        """The column that the user gave to `option`."""
        if not (found := self.meant_by(asked)):
            raise self.fault(f"has no column {excerpt(asked)}. {self.listing()} Change {option}.")
        return self.only(f"column {excerpt(asked)}", found, option)

    def find(self, role: str, *tiers: Iterable[str], option: str, taken: Iterable[int] = ()) -> int | None:
        """The column for a role such as "label", among those not `taken`, or None if the header names none.

        `tiers` are groups of header words. The first group that matches decides. Two matches in it are an error, which
        names `option`, the flag for this column.
        """
        for words in tiers:
            if found := [at for at in self.matching(words) if at not in taken]:
                return self.only(role, found, option)
        return None

    def require(self, role: str, *tiers: Iterable[str], option: str, taken: Iterable[int] = ()) -> int:
        """As `find`, for a column that must be there."""
        if (at := self.find(role, *tiers, option=option, taken=taken)) is None:
            cause = f"nothing says which column holds the {role}. {self.listing()}"
            raise self.fault(f"{cause} Give its name or number with {option}.")
        return at

    def only(self, role: str, found: Sequence[int], option: str, given: Callable[[int], Roles] = int) -> int:
        """The one column that was found for a role. To choose among several, `option` takes the `given` columns."""
        if len(found) > 1:
            readings = {f"{option} {self.name(given(at))}": self.show(**{role: at}) for at in found}
            raise AmbiguousFileError(self.path, f"{len(found)} columns could be the {role}", readings)
        return found[0]

    def name(self, places: Roles, between: str = ",") -> str:
        """What a user would type to choose these columns: a name if it is plain and unique, or else a number."""
        names = dict(enumerate(self.header or ()))
        return between.join(
            name
            if re.fullmatch(r"[^\W\d][\w.:-]*", name := names.get(at, "")) and len(self.matching([name])) <= 1
            else str(at + 1)
            for at in _listed(places)
        )

    def show(self, **roles: int) -> str:
        """The first row under one reading, for an `AmbiguousFileError`: "text='Great food', label='pos'"."""
        return ", ".join(f"{role}={excerpt(cell_at(self.first, at))}" for role, at in roles.items())

    def describe(self, **roles: Roles) -> str:
        """Which column has each role, and which have none: "text from 'review', label from 'stars'; unused: 'id'"."""
        places = {role.replace("_", " "): _listed(at) for role, at in roles.items()}
        used = ", ".join(f"{role} from {self._titles(at)}" for role, at in places.items() if at)
        unused = [at for at in range(self.width) if not any(at in chosen for chosen in places.values())]
        return f"{used}; unused: {self._titles(unused)}" if used and unused else used

    def _titles(self, places: list[int]) -> str:
        header = self.header or []
        if not header and len(places) > 2 and places == list(range(places[0], places[-1] + 1)):
            return f"columns {places[0] + 1} to {places[-1] + 1}"
        titles = [excerpt(header[at]) if cell_at(header, at) else f"column {at + 1}" for at in places]
        return " + ".join(titles[:8]) + (f" and {len(titles) - 8} more" if titles[8:] else "")

    def fault(self, cause: str) -> DkplmError:
        return DkplmError(f"{self.path}: {cause}")

    def listing(self) -> str:
        if self.header:
            return f"Its columns are {excerpt(self.header, 160)}."
        return f"No header was found, and its first row is {excerpt(self.first, 160)}."


def _listed(places: Roles) -> list[int]:
    return [places] if isinstance(places, int) else list(places or ())
