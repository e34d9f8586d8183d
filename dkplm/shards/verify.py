"""Checking every byte of a shards folder against its manifest."""

import io
import zlib
from collections.abc import Iterator

import fsspec
import numpy as np

from dkplm.core.errors import DkplmError, StrPath, first_line
from dkplm.core.progress import progress
from dkplm.shards.manifest import INDEX_DTYPE, Manifest, ShardFile, Split, read_manifest

_BLOCK = 2**23


class _Fault(Exception):
    pass


def _blocks(folder: StrPath, name: str) -> Iterator[bytes]:
    try:
        with fsspec.open(f"{str(folder).rstrip('/')}/{name}", "rb", expand=False) as stream:
            while block := stream.read(_BLOCK):
                yield block
    except FileNotFoundError:
        raise _Fault(f"{name} is missing") from None
    except OSError as error:
        raise _Fault(f"{name} cannot be read ({first_line(error)})") from None


def _side_file(folder: StrPath, manifest: Manifest, name: str) -> np.ndarray:
    data = b"".join(_blocks(folder, name))
    if zlib.crc32(data) != manifest.checksums.get(name):
        raise _Fault(f"{name} does not match its checksum")
    try:
        return np.load(io.BytesIO(data))
    except (ValueError, EOFError):
        raise _Fault(f"{name} is not an array of numbers") from None


def _index(folder: StrPath, manifest: Manifest, split: Split) -> np.ndarray:
    index = _side_file(folder, manifest, split.index)
    expected = np.repeat(np.arange(len(split.shards), dtype=np.uint32), [shard.samples for shard in split.shards])
    if index.dtype != INDEX_DTYPE or len(index) != split.samples or not np.array_equal(index["shard"], expected):
        raise _Fault(f"{split.index} does not list the samples of the manifest's shards")
    return index


def _check_shard(blocks: Iterator[bytes], shard: ShardFile, index: np.ndarray) -> None:
    """One pass gives the file's checksum, which covers headers and padding, and that of each sample in `index`."""
    rows = zip(index["offset"].tolist(), index["size"].tolist(), index["crc32"].tolist(), strict=True)
    row, checked, damaged = next(rows, None), 0, []
    size = whole = sample = 0
    for block in blocks:
        start, size, whole = size, size + len(block), zlib.crc32(block, whole)
        while row and row[0] < size:
            offset, length, crc = row
            sample = zlib.crc32(memoryview(block)[max(offset - start, 0) : offset + length - start], sample)
            if offset + length > size:
                break
            if sample != crc:
                damaged.append(checked)
            row, checked, sample = next(rows, None), checked + 1, 0
    if size != shard.size:
        raise _Fault(f"{shard.name} has {size:,} bytes, not {shard.size:,}")
    if damaged or row:
        raise _Fault(f"{shard.name} was altered, first in sample {(damaged or [checked])[0]:,}")
    if whole != shard.crc32:
        raise _Fault(f"{shard.name} was altered, outside its samples")


def verify_shards(folder: StrPath) -> Manifest:
    """The manifest of a folder or an fsspec URL. Raises DkplmError, naming every file that does not match it."""
    manifest = read_manifest(folder)
    faults = []
    try:
        _side_file(folder, manifest, manifest.entity_counts)
    except _Fault as fault:
        faults.append(str(fault))
    with progress("Verifying", manifest.size, "B") as bar:
        for split in manifest.splits.values():
            try:
                index = _index(folder, manifest, split)
            except _Fault as fault:
                faults.append(str(fault))
                index = np.empty(0, INDEX_DTYPE)
            first = 0
            for shard in split.shards:
                try:
                    _check_shard(_blocks(folder, shard.name), shard, index[first : first + shard.samples])
                except _Fault as fault:
                    faults.append(str(fault))
                first += shard.samples
                bar.update(shard.size)
    if faults:
        raise DkplmError(f"{folder}: {'; '.join(faults)}. Copy the files again, or build the shards again.")
    return manifest
