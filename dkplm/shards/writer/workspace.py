"""A build in progress: a hidden folder inside the output, with each finished shard and its receipt.

A shard's files are named by a digest of the settings and of its records. So a second run, or another job, can tell
which shards it may keep, whatever has happened to the corpus since.
"""

import json
import re
import shutil
import tarfile
import uuid
import zlib
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from dkplm.core.atomic import flush, save_array, staged
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.fingerprint import file_checksum
from dkplm.shards.manifest import (
    FORMAT,
    INDEX_DTYPE,
    SPLITS,
    Manifest,
    ShardFile,
    Split,
    attributes_fingerprint,
    write_manifest,
)
from dkplm.shards.writer.packer import Packed, Packer

_ENTITY_COUNTS, _SKIPPED = "entity_counts.npy", "skipped.jsonl"
_PUBLISHED = re.compile(r"(train|valid)-\d+\.tar|(train|valid)\.index\.npy|entity_counts\.npy|skipped\.jsonl")
_STAGED = re.compile(r"\..*\.partial")


@dataclass(kw_only=True)
class Receipt:
    """What one shard number gave: a tar for each split that got a sample."""

    sizes: dict[str, int]
    checksums: dict[str, int]
    counts: dict[str, dict[str, int]]
    bad: list[list[str]]
    """The file, place and cause of each record that was skipped."""


class Workspace:
    def __init__(self, out: StrPath) -> None:
        self.out = Path(out)
        self.folder = self.out / ".building"
        self._existed = self.out.exists()
        if self.finished():
            # A kill just after the manifest was written leaves the workspace behind.
            self.close()
            raise DkplmError(f"{out}: already holds finished shards. Name another output, or remove this one.")
        if self._existed and not (self.out.is_dir() and all(map(self._is_ours, self.out.iterdir()))):
            raise DkplmError(f"{out}: already exists, with other content. Name another output, or remove this one.")

    def _is_ours(self, path: Path) -> bool:
        # A build that was killed while it published has left some files in their final places.
        name = path.name
        return path == self.folder or (self.folder.is_dir() and bool(_PUBLISHED.fullmatch(name) or _STAGED.match(name)))

    def finished(self) -> bool:
        return (self.out / FORMAT.file).exists()

    def open(self, part: int, parts: int) -> Path:
        """Makes the workspace, and in it a folder for this job to lock."""
        job = self.folder / f"job-{part}-of-{parts}"
        job.mkdir(parents=True, exist_ok=True)
        return job

    def path(self, name: str, kind: str) -> Path:
        return self.folder / f"{name}.{kind}"

    def started(self) -> set[int]:
        """The shard numbers that have a receipt, for this corpus or another."""
        return {int(path.name.partition("-")[0]) for path in self.folder.glob("[0-9]*.receipt")}

    def receipt(self, name: str) -> Receipt | None:
        """None unless that shard is finished and its tars are still there."""
        try:
            receipt = Receipt(**json.loads(self.path(name, "receipt").read_bytes()))
            whole = all(self.path(name, split).stat().st_size == size for split, size in receipt.sizes.items())
        except FileNotFoundError:
            return None
        return receipt if whole else None

    def report_part(self, part: int, parts: int, digest: str) -> bool:
        """Notes that this job is done, and says whether all are."""
        self.path(f"part-{part}-of-{parts}", digest).touch()
        return len(list(self.folder.glob(f"part-*-of-{parts}.{digest}"))) == parts

    def clear_published(self, keep: set[str]) -> None:
        for path in self.out.iterdir():
            if _PUBLISHED.fullmatch(path.name) and path.name not in keep:
                path.unlink(missing_ok=True)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def abandon(self) -> None:
        """After a failure, leaves the output as it was found, unless there is work to resume."""
        with suppress(OSError):
            if self.finished() or self.started():
                return
            self.clear_published(keep=set())
            self.close()
            if not self._existed:
                self.out.rmdir()


class ShardWriter:
    """Appends packed samples to one shard's two tars. Nothing of it stays unless `finish` is reached."""

    def __init__(self, workspace: Workspace, number: int) -> None:
        for earlier in workspace.folder.glob(f"{number:06d}-*"):
            earlier.unlink(missing_ok=True)
        self.workspace, self.number = workspace, number
        self.receipt = Receipt(sizes={}, checksums={}, counts={split: Counter() for split in SPLITS}, bad=[])
        self._cleanup = ExitStack()
        self._tars: dict[str, IO[bytes]] = {}
        self._indexes: dict[str, list[np.ndarray]] = {split: [] for split in SPLITS}
        self._entities: dict[str, list[np.ndarray]] = {split: [] for split in SPLITS}

    def add(self, split: str, packed: Packed) -> None:
        self.receipt.counts[split].update(packed.counts)
        self.receipt.bad += [[error.file, error.place, error.cause] for error in packed.bad]
        if packed.members:
            packed.index["offset"] += self.receipt.sizes.get(split, 0)
            self._indexes[split].append(packed.index)
            self._entities[split].append(packed.entities)
            self._write(split, packed.members)

    def _write(self, split: str, data: bytes) -> None:
        if split not in self._tars:
            path = self.workspace.folder / f"{self.number:06d}-{uuid.uuid4().hex[:8]}.partial"
            self._cleanup.callback(path.unlink, missing_ok=True)
            self._tars[split] = self._cleanup.enter_context(path.open("wb"))
        self._tars[split].write(data)
        self.receipt.sizes[split] = self.receipt.sizes.get(split, 0) + len(data)
        self.receipt.checksums[split] = zlib.crc32(data, self.receipt.checksums.get(split, 0))

    def finish(self, name: str) -> None:
        for split, tar in self._tars.items():
            self._write(split, bytes(2 * tarfile.BLOCKSIZE))
            tar.close()
            flush(Path(tar.name))
            Path(tar.name).replace(self.workspace.path(name, split))
            entities = np.stack(np.unique(np.concatenate(self._entities[split]), return_counts=True), axis=1)
            with staged(self.workspace.path(name, f"{split}.npz")) as stage, stage.open("wb") as stream:
                np.savez(stream, index=np.concatenate(self._indexes[split]), entities=entities)
        with staged(self.workspace.path(name, "receipt")) as stage:
            stage.write_text(json.dumps(vars(self.receipt)))

    def close(self) -> None:
        self._cleanup.close()


class _Tar(NamedTuple):
    """A finished tar in the workspace, with its receipt's figures."""

    path: Path
    size: int
    crc32: int
    counts: dict[str, int]

    def array(self, key: str) -> np.ndarray:
        with np.load(f"{self.path}.npz") as arrays:
            return arrays[key]


def _write_split(workspace: Workspace, split: str, tars: list[_Tar]) -> Split:
    """Writes the index a shard at a time, so that memory does not grow with the corpus."""
    shards = [
        ShardFile(name=f"{split}-{number:06d}.tar", size=tar.size, samples=tar.counts["samples"], crc32=tar.crc32)
        for number, tar in enumerate(tars)
    ]
    totals = {key: sum(tar.counts[key] for tar in tars) for key in ("samples", "tokens")}
    totals["mentions"] = sum(int(tar.array("entities")[:, 1].sum()) for tar in tars)
    name = f"{split}.index.npy"
    with staged(workspace.out / name) as stage, stage.open("wb") as stream:
        header = {"descr": INDEX_DTYPE.descr, "fortran_order": False, "shape": (totals["samples"],)}
        np.lib.format.write_array_header_1_0(stream, header)
        for number, tar in enumerate(tars):
            index = tar.array("index")
            index["shard"] = number
            stream.write(index.tobytes())
    return Split(**totals, shards=shards, index=name)


def _write_entity_counts(workspace: Workspace, tars: list[_Tar], entities: int) -> int:
    totals = np.zeros(entities, np.int64)
    for tar in tars:
        rows, counts = tar.array("entities").T
        totals[rows] += counts
    rows = np.flatnonzero(totals)
    with staged(workspace.out / _ENTITY_COUNTS) as stage:
        save_array(stage, np.stack([rows, totals[rows]], axis=1).astype("<i8"))
    return len(rows)


def publish(workspace: Workspace, receipts: dict[str, Receipt], counts: dict[str, int], packer: Packer) -> Manifest:
    """The last step of a build: the indexes, the final names, and then the manifest.

    Two jobs may do this at once: they write the same bytes, and each rename is made by one of them.
    """
    tars: dict[str, list[_Tar]] = {split: [] for split in SPLITS}
    for name, receipt in receipts.items():
        for split, size in receipt.sizes.items():
            tars[split].append(_Tar(workspace.path(name, split), size, receipt.checksums[split], receipt.counts[split]))
    if not tars["train"]:
        tars = {"train": tars["valid"], "valid": []}
    counts["valid_documents"] = sum(tar.counts.get("documents", 0) for tar in tars["valid"])
    counts["entities"] = _write_entity_counts(workspace, tars["train"], packer.graph.num_entities)
    splits = {split: _write_split(workspace, split, tars[split]) for split in SPLITS}
    side_files = [_ENTITY_COUNTS, *(split.index for split in splits.values())]
    manifest = Manifest(
        graph=packer.graph.fingerprint,
        graph_path=str(packer.graph.path),
        tokenizer=packer.tokenizer.fingerprint,
        backbone=str(packer.config.backbone),
        hops=packer.config.hops,
        max_neighbours=packer.config.max_neighbours,
        max_length=packer.max_length,
        nsp=packer.nsp,
        question_hops=packer.config.question_hops if counts["questions"] else 0,
        attributes=attributes_fingerprint(packer.graph),
        counts=counts,
        splits=splits,
        entity_counts=_ENTITY_COUNTS,
        checksums={name: file_checksum(workspace.out / name) for name in side_files},
    )

    published = {*side_files, *(shard.name for split in splits.values() for shard in split.shards)}
    if counts["bad_records"]:
        published.add(_SKIPPED)
        with staged(workspace.out / _SKIPPED) as stage, stage.open("w") as stream:
            for file, place, cause in (bad for receipt in receipts.values() for bad in receipt.bad):
                print(json.dumps({"file": file, "place": place, "cause": cause}), file=stream)
    for split in SPLITS:
        for tar, shard in zip(tars[split], splits[split].shards, strict=True):
            try:
                tar.path.replace(workspace.out / shard.name)
            except FileNotFoundError:
                if not (workspace.out / shard.name).exists():
                    raise
    workspace.clear_published(keep=published)
    write_manifest(workspace.out, manifest)
    workspace.close()
    return manifest
