"""Short digests that tie shards, runs and models to what they were made from."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class StoredArray:
    """An .npy file to fingerprint a block at a time, so that it takes no memory."""

    file: Path


def fingerprint(*parts: object) -> str:
    """A digest of arrays, bytes and JSON values. Equal content gives the same one on any machine.

    A `StoredArray` counts as the array that it holds.
    """
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype.str}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        elif isinstance(part, StoredArray):
            mapped = np.lib.format.open_memmap(part.file, mode="r")
            digest.update(f"{mapped.dtype.str}{mapped.shape}".encode())
            for block in _blocks(part.file, mapped.offset):
                digest.update(block)
        else:
            data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
            digest.update(f"{len(data)}:".encode() + data)
    return digest.hexdigest()[:16]


def file_checksum(path: Path) -> int:
    """A file's CRC32, for finding damage."""
    crc = 0
    for block in _blocks(path):
        crc = zlib.crc32(block, crc)
    return crc


def _blocks(path: Path, start: int = 0) -> Iterator[bytes]:
    with path.open("rb") as stream:
        stream.seek(start)
        yield from iter(lambda: stream.read(2**22), b"")
