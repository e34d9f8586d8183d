"""Reads samples by number from shard folders or fsspec URLs, and checks each against its CRC32."""

import io
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from fsspec.core import url_to_fs

from dkplm.batching.order import BLOCK, WINDOW
from dkplm.core.errors import DkplmError, first_line
from dkplm.shards.manifest import INDEX_DTYPE, Manifest, read_manifest
from dkplm.shards.sample import Sample, decode_sample

RETRY_SECONDS = (0.2, 1, 3, 8)
CACHED_BLOCKS = WINDOW + WINDOW // 4
PARALLEL_READS = 8


def _request(url: str, call: Callable[[Any, str], Any]) -> Any:
    """`call(file system, path)`, tried again where it fails."""
    pauses = iter(RETRY_SECONDS)
    while True:
        try:
            return call(*url_to_fs(url))
        except FileNotFoundError as error:
            raise DkplmError(f"{url}: a file is missing ({first_line(error)}). Copy the shards again.") from None
        except Exception as error:  # Each object store's client has errors of its own.
            if (pause := next(pauses, None)) is None:
                tries = len(RETRY_SECONDS) + 1
                raise DkplmError(
                    f"{url}: could not be read in {tries} tries ({first_line(error)}). Run again once it can."
                ) from None
            time.sleep(pause)


def _read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    return _request(url, lambda files, path: files.cat_file(path, start=start, end=end))


class ShardFolder:
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self.manifest: Manifest = read_manifest(location)
        self._index_starts: dict[str, int] = {}

    def url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def _damaged(self, name: str, sign: str) -> DkplmError:
        return DkplmError(
            f"{self.location}/{name}: is damaged: {sign}. Copy or build it again, and check with `dkplm shards verify`."
        )

    def check_sizes(self) -> None:
        """Finds a truncated shard before training, where its samples' checksums would find it days in."""
        shards = [shard for split in self.manifest.splits.values() for shard in split.shards]
        sizes = _request(self.location, lambda files, path: files.sizes([f"{path}/{shard.name}" for shard in shards]))
        for shard, size in zip(shards, sizes, strict=True):
            if size != shard.size:
                raise self._damaged(shard.name, f"it has {size:,} bytes where {shard.size:,} were written")

    def entity_counts(self) -> np.ndarray:
        name = self.manifest.entity_counts
        data = _read(self.url(name))
        if zlib.crc32(data) != self.manifest.checksums[name]:
            raise self._damaged(name, "its checksum is wrong")
        return np.load(io.BytesIO(data), allow_pickle=False)

    def index(self, split: str, start: int, stop: int) -> np.ndarray:
        """Rows of the index. They are read when needed, so neither start-up nor memory grows with the corpus."""
        name, row = self.manifest.splits[split].index, INDEX_DTYPE.itemsize
        url = self.url(name)
        if split not in self._index_starts:
            # A .npy file's header starts with 8 bytes of magic and 2 that give the length of the rest.
            self._index_starts[split] = 10 + int.from_bytes(_read(url, 8, 10), "little")
        first = self._index_starts[split]
        data = _read(url, first + start * row, first + stop * row)
        if len(data) != (stop - start) * row:
            raise self._damaged(name, "it ends early")
        rows = np.frombuffer(data, INDEX_DTYPE)
        if rows["shard"].max() >= len(self.manifest.splits[split].shards):
            raise self._damaged(name, "it names a shard that does not exist")
        return rows

    def read(self, split: str, start: int, stop: int) -> list[bytes]:
        """The stored form of a run of samples."""
        index, samples = self.index(split, start, stop), []
        for number in np.unique(index["shard"]).tolist():
            shard, rows = self.manifest.splits[split].shards[number], index[index["shard"] == number].tolist()
            first = rows[0][1]
            data = _read(self.url(shard.name), first, min(rows[-1][1] + rows[-1][2], shard.size))
            for _, offset, size, checksum in rows:
                samples.append(data[offset - first : offset - first + size])
                if not samples[-1] or zlib.crc32(samples[-1]) != checksum:
                    raise self._damaged(shard.name, f"the sample at byte {offset:,} has the wrong checksum")
        return samples


class Samples:
    """One split of several folders, numbered as one run of samples."""

    def __init__(self, folders: Sequence[ShardFolder], split: str) -> None:
        self.folders, self.split = folders, split
        self._cache: OrderedDict[int, list[bytes]] = OrderedDict()

    def __len__(self) -> int:
        return sum(folder.manifest.splits[self.split].samples for folder in self.folders)

    def _read_block(self, block: int) -> list[bytes]:
        start, samples = block * BLOCK, []
        for folder in self.folders:
            size = folder.manifest.splits[self.split].samples
            if max(start, 0) < min(start + BLOCK, size):
                samples += folder.read(self.split, max(start, 0), min(start + BLOCK, size))
            start -= size
        return samples

    def take(self, numbers: np.ndarray) -> list[Sample]:
        blocks = np.unique(numbers // BLOCK).tolist()
        if missing := [block for block in blocks if block not in self._cache]:
            with ThreadPoolExecutor(PARALLEL_READS) as pool:
                self._cache.update(zip(missing, pool.map(self._read_block, missing), strict=True))
        samples = [decode_sample(self._cache[number // BLOCK][number % BLOCK]) for number in numbers.tolist()]
        for block in blocks:
            self._cache.move_to_end(block)
        while len(self._cache) > CACHED_BLOCKS:
            self._cache.popitem(last=False)
        return samples
