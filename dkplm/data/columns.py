"""Chooses the column for a role: the one that the user names, or else the only one whose header fits."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.readings import AmbiguousFileError


def header_key(word: str) -> str:
    """What spellings of one header word share: "Gold Label", "gold_label" and "goldLabel" are the same."""
    return re.sub(r"[\s_#-]+", "", word).casefold() or word


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The columns of a table, or the keys of JSON records. Code counts them from 0, and users from 1."""

    path: StrPath
    header: list[str] | None
    """The names as the file spells them, or None if it has no header."""
    first: Sequence[object]
    """The cells of the first row of data, which messages show."""
    key: Callable[[str], str] = header_key
    """Reduces a name in the header to the form in which it is compared."""

    @property
    def width(self) -> int:
        return len(self.header or self.first)

    def matching(self, words: Iterable[str]) -> list[int]:
        """Every column that is headed by one of these words."""
        keys = set(map(header_key, words))
        return [at for at, name in enumerate(self.header or ()) if self.key(name) in keys]

    def column(self, *words: str) -> int | None:
        """The column headed by the first of these words that the header has."""
        return next((at for word in words for at in self.matching([word])), None)

    def resolve(self, asked: str, option: str) -> int:
        """The column that the user gave to `option`, by name or by number. A name wins over a number."""
        found = [at for at, name in enumerate(self.header or ()) if name == asked]
        found = found or [at for at, name in enumerate(self.header or ()) if header_key(name) == header_key(asked)]
        if found := found or self.matching([asked]):
            return self._only(found, f"column {excerpt(asked)}", option)
        if asked.isdecimal() and len(asked) < 10 and 1 <= int(asked) <= self.width:
            return int(asked) - 1
        raise DkplmError(f"{self.path}: has no column {excerpt(asked)}. {self._listing()} Change {option}.")

    def find(
        self, role: str, *tiers: Iterable[str], option: str, asked: str | None = None, taken: Iterable[int] = ()
    ) -> int | None:
        """The column for a role such as "label", or None if nothing names one.

        Args:
            role: What the column holds, for messages.
            tiers: Groups of header words. The first group that matches decides, and two matches in it are an error.
            option: The flag that names this column.
            asked: The value of that flag, which wins over the header words.
            taken: Columns that already have another role.
        """
        if asked is not None:
            return self.resolve(asked, option)
        others = set(taken)
        for words in tiers:
            if found := [at for at in self.matching(words) if at not in others]:
                return self._only(found, f"the {role}", option)
        return None

    def require(
        self, role: str, *tiers: Iterable[str], option: str, asked: str | None = None, taken: Iterable[int] = ()
    ) -> int:
        """As `find`, for a column that must be there."""
        if (at := self.find(role, *tiers, option=option, asked=asked, taken=taken)) is None:
            raise DkplmError(
                f"{self.path}: nothing says which column holds the {role}. {self._listing()} "
                f"Give its name or number with {option}."
            )
        return at

    def name(self, at: int) -> str:
        """What a user would type to choose this column: its name if that is plain and unique, or else its number."""
        name = self.header[at] if self.header and at < len(self.header) else ""
        return name if re.fullmatch(r"[^\W\d][\w.:-]*", name) and len(self.matching([name])) <= 1 else str(at + 1)

    def show(self, **roles: int) -> str:
        """The first row under one reading, for an `AmbiguousFileError`: "text='Great food', label='pos'"."""
        cells = {role: self.first[at] if at < len(self.first) else "" for role, at in roles.items()}
        return ", ".join(f"{role}={excerpt(cell)}" for role, cell in cells.items())

    def describe(self, **roles: int | Sequence[int] | None) -> str:
        """Which column has each role, and which have none: "text from 'review', label from 'stars'; unused: 'id'"."""
        places = {role: [at] if isinstance(at, int) else list(at or ()) for role, at in roles.items()}
        used = ", ".join(f"{role.replace('_', ' ')} from {self._titles(at)}" for role, at in places.items() if at)
        unused = [at for at in range(self.width) if not any(at in chosen for chosen in places.values())]
        return f"{used}; unused: {self._titles(unused)}" if unused else used

    def _titles(self, places: Sequence[int]) -> str:
        header = self.header or []
        if not header and len(places) > 2 and list(places) == list(range(places[0], places[-1] + 1)):
            return f"columns {places[0] + 1} to {places[-1] + 1}"
        titles = [excerpt(header[at]) if at < len(header) and header[at] else f"column {at + 1}" for at in places]
        return " + ".join(titles[:8]) + (f" and {len(titles) - 8} more" if titles[8:] else "")

    def _only(self, found: list[int], what: str, option: str) -> int:
        if len(found) > 1:
            readings = {f"{option} {self.name(at)}": self.show(**{what.removeprefix("the "): at}) for at in found}
            raise AmbiguousFileError(self.path, f"{len(found)} columns could be {what}", readings)
        return found[0]

    def _listing(self) -> str:
        if self.header:
            return f"Its columns are {excerpt(self.header, 160)}."
        return f"No header was found, and its first row is {excerpt(list(self.first), 160)}."
