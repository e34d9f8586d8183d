"""Checking every byte of a shards folder against its manifest."""

import zlib

import fsspec
import numpy as np
from tqdm import tqdm

from dkplm.core.errors import DkplmError, StrPath, first_line
from dkplm.core.progress import progress
from dkplm.shards.manifest import Manifest
from dkplm.shards.reader import ShardFolder

_BLOCK = 2**23


def _fault(url: str, crc32: int, size: int | None, bar: tqdm) -> str | None:
    """What is wrong with a file, if anything."""
    found_size = found_crc32 = 0
    try:
        with fsspec.open(url, "rb", expand=False) as stream:
            while block := stream.read(_BLOCK):
                found_size, found_crc32 = found_size + len(block), zlib.crc32(block, found_crc32)
                bar.update(len(block) if size else 0)
    except FileNotFoundError:
        return "is missing"
    except Exception as error:  # Each object store's client has errors of its own.
        return f"cannot be read ({first_line(error)})"
    if size not in (None, found_size):
        return f"has {found_size:,} bytes, not {size:,}"
    return None if found_crc32 == crc32 else "was altered"


def _where(url: str, index: np.ndarray) -> str:
    """Where the damage starts, in a shard that has these rows of the index."""
    with fsspec.open(url, "rb", expand=False) as stream:
        for number, (_, offset, size, crc32) in enumerate(index.tolist()):
            stream.seek(offset)
            if zlib.crc32(stream.read(size)) != crc32:
                return f"first in sample {number:,}"
    return "outside its samples"


def verify_shards(location: StrPath) -> Manifest:
    """The manifest of a folder or an fsspec URL. Raises DkplmError, naming every file that does not match it."""
    folder = ShardFolder(str(location))
    manifest = folder.manifest
    with progress("Verifying", manifest.size, "B") as bar:
        faults = {name: _fault(folder.url(name), crc32, None, bar) for name, crc32 in manifest.checksums.items()}
        for name, split in manifest.splits.items():
            first = 0
            for shard in split.shards:
                faults[shard.name] = fault = _fault(folder.url(shard.name), shard.crc32, shard.size, bar)
                if fault == "was altered" and not faults.get(split.index):
                    index = folder.index(name, first, first + shard.samples)
                    faults[shard.name] = f"{fault}, {_where(folder.url(shard.name), index)}"
                first += shard.samples
    if found := "; ".join(f"{name} {fault}" for name, fault in faults.items() if fault):
        raise DkplmError(f"{location}: {found}. Copy the files again, or build the shards again.")
    return manifest
