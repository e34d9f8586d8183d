"""Short digests that tie shards, runs and models to what they were made from."""

import hashlib
import json
import zlib
from pathlib import Path

import numpy as np


def fingerprint(*parts: object) -> str:
    """A digest of arrays, bytes and JSON values. Equal content gives the same one on any machine."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype.str}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
            digest.update(f"{len(data)}:".encode() + data)
    return digest.hexdigest()[:16]


def file_checksum(path: Path) -> int:
    """A file's CRC32, for finding damage."""
    crc = 0
    with path.open("rb") as stream:
        while block := stream.read(2**22):
            crc = zlib.crc32(block, crc)
    return crc
