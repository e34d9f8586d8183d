"""What a graph folder is made of: memory-mapped arrays, lists of strings, and indexes into those."""

from bisect import bisect_left
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple
from zlib import crc32

import numpy as np

from dkplm.core.errors import DkplmError, first_line
from dkplm.core.ragged import ranges

if TYPE_CHECKING:
    import pyarrow as pa

FEW = 12
"""Fewer strings are found sooner one by one than by array operations."""


def open_array(path: Path, length: int | None = None, mode: Literal["r", "c"] = "r") -> np.ndarray:
    """A stored array, mapped and not read."""
    try:
        array = np.lib.format.open_memmap(path, mode=mode)
        if length is not None and array.shape[:1] != (length,):
            raise ValueError(f"its shape is {array.shape}, and {length:,} rows belong there")
    except (OSError, ValueError) as error:
        raise DkplmError(f"{path}: is missing or damaged ({first_line(error)}). Copy or make it again.") from None
    return array


class Strings:
    """A stored list of strings: their UTF-8 bytes end to end, and where each starts. Empty with no folder."""

    def __init__(self, folder: Path | None, name: str, length: int | None = None) -> None:
        if folder is None:
            self.offsets, self.bytes = np.zeros(1, np.int64), memoryview(b"")
            return
        self.offsets = np.asarray(open_array(folder / f"{name}.offsets.npy", None if length is None else length + 1))
        self.bytes = open_array(folder / f"{name}.bytes.npy", int(self.offsets[-1])).data

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> str:
        offsets = self.offsets.data
        if not 0 <= row < len(offsets) - 1:
            raise IndexError(f"row {row} is not among the {len(self):,} stored")
        return str(self.bytes[offsets[row] : offsets[row + 1]], "utf-8")

    def __iter__(self) -> Iterator[str]:
        return (str(encoded, "utf-8") for encoded in self.encoded())

    def arrow(self) -> "pa.Array":
        """The strings, still memory-mapped."""
        import pyarrow as pa

        return pa.LargeStringArray.from_buffers(len(self), pa.py_buffer(self.offsets), pa.py_buffer(self.bytes))

    def encoded(self) -> Iterator[memoryview]:
        return (self.bytes[start:end] for start, end in pairwise(self.offsets.data))


class IndexedStrings(Strings):
    """Distinct strings that can be looked up, through a sorted array of (CRC-32 << 32 | row)."""

    def __init__(self, folder: Path | None, name: str, length: int | None = None) -> None:
        super().__init__(folder, name, length)
        self.index = np.asarray(open_array(folder / f"{name}.index.npy", len(self)) if folder else [], np.uint64)

    def _find_one(self, key: bytes) -> int:
        index, offsets, code = self.index.data, self.offsets.data, crc32(key) << 32
        for at in range(bisect_left(index, code), len(index)):
            if (row := index[at] - code) >> 32:
                break
            if self.bytes[offsets[row] : offsets[row + 1]] == key:
                return row
        return -1

    def find(self, texts: Sequence[str]) -> np.ndarray:
        """Each text's row, or -1."""
        keys = [text.encode(errors="surrogatepass") for text in texts]
        if len(keys) < FEW:
            return np.fromiter(map(self._find_one, keys), np.int64, len(keys))
        hashes = np.fromiter(map(crc32, keys), np.uint64, len(keys)) << 32
        first = self.index.searchsorted(hashes)
        sizes = self.index.searchsorted(hashes | 0xFFFFFFFF) - first
        rows = (self.index[ranges(first, sizes)] & 0xFFFFFFFF).astype(np.int64)
        asked = np.repeat(np.arange(len(keys)), sizes)
        spans = zip(asked.tolist(), self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        same = np.array([self.bytes[start:end] == keys[key] for key, start, end in spans], bool)
        found = np.full(len(keys), -1, np.int64)
        found[asked[same]] = rows[same]
        return found


class Relation(NamedTuple):
    id: str
    names: list[str]
    """Its label, or else its id, and then its aliases."""
    description: str


class RelationNames:
    """The ids, names and descriptions of one `kind`: relations, or attributes. `files` are those that were stored."""

    def __init__(self, folder: Path | None, kind: str, files: Container[str], length: int | None = None) -> None:
        self.ids = IndexedStrings(folder, f"{kind}_ids", length)
        self.labels = Strings(folder, f"{kind}_labels", len(self.ids))
        # Version 1 stored no aliases, and version 2 no descriptions.
        self.aliases, self.descriptions = (
            Strings(folder if f"{name}.offsets.npy" in files else None, name)
            for name in (f"{kind}_aliases", f"{kind}_descriptions")
        )
        owners = open_array(folder / f"{kind}_aliases.relations.npy") if folder and self.aliases else ()
        self.owners = np.asarray(owners, np.int32)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: int) -> Relation:
        names = [self.labels[row] or self.ids[row], *self._aliases_by_row.get(row, ())]
        return Relation(self.ids[row], names, self.descriptions[row] if self.descriptions else "")

    @cached_property
    def _aliases_by_row(self) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for row, alias in zip(map(int, self.owners), self.aliases, strict=True):
            found.setdefault(row, []).append(alias)
        return found


def first_of_each(rows: np.ndarray, names: "pa.Array", size: int) -> "pa.Array":
    """For each of so many rows, the first of the names that belong to it, or null."""
    import pyarrow as pa

    named, first = np.unique(rows, return_index=True)
    places = np.full(size, -1)
    places[named] = first
    return names.take(pa.array(places, mask=places < 0))
