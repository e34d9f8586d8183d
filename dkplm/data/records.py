"""Named fields with their place, which is what every source becomes."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from dkplm.core.errors import RecordError, excerpt
from dkplm.data.limits import MAX_LINE, TOO_LONG


@lru_cache(4096)
def header_key(word: str) -> str:
    """What spellings of one name share: "Gold Label", "gold_label" and "goldLabel" are the same."""
    return re.sub(r"[\s_#-]+", "", word).casefold() or word


class Place(NamedTuple):
    file: str
    where: str
    """Such as "line 12"."""

    def error(self, cause: str) -> RecordError:
        return RecordError(self.file, self.where, cause)


class Record:
    """One JSON object, or one row of a table. Names match by their `header_key`, and a null counts as absent."""

    def __init__(self, value: object, place: Place) -> None:
        if not isinstance(value, dict):
            raise place.error(f"is {excerpt(value)}. Write each row as a JSON object.")
        self.raw, self.place = value, place
        self._fields = {header_key(str(key)): item for key, item in value.items() if item is not None}

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any], Place]]:
        return Record, (self.raw, self.place)

    def find(self, *keys: str) -> str | None:
        """The first of these keys that the record has."""
        for key in keys:
            if header_key(key) in self._fields:
                return key
        return None

    def get(self, *keys: str) -> Any:
        return self._fields[header_key(key)] if (key := self.find(*keys)) is not None else None

    def require(self, kind: Any, what: str, *keys: str) -> Any:
        if (value := self.get(*keys)) is None:
            if empty := next((key for key in self.raw if header_key(str(key)) in map(header_key, keys)), None):
                raise self.place.error(f'its "{empty}" is empty. Give {what}.')
            raise self.place.error(f'has no "{keys[0]}", only {excerpt(list(self.raw), 100)}. Give {what}.')
        if not isinstance(value, kind):
            raise self.place.error(f'its "{self.find(*keys)}" is {excerpt(value)}. Give {what}.')
        if isinstance(value, str) and len(value) > MAX_LINE:
            raise self.place.error(f'its "{self.find(*keys)}" {TOO_LONG}')
        return value

    def text(self, *keys: str) -> str:
        return self.require(str, "a text", *keys)

    def strings(self, *keys: str) -> list[str]:
        values = self.require(list, "a list of strings", *keys)
        if not all(isinstance(value, str) for value in values):
            raise self.place.error(f'its "{self.find(*keys)}" is {excerpt(values)}. Give a list of strings.')
        return values
