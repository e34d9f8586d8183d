"""The last step of a build: the indexes, the final names, and then the manifest."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dkplm.core.atomic import save_array, staged
from dkplm.core.fingerprint import file_checksum
from dkplm.shards.manifest import (
    INDEX_DTYPE,
    SPLITS,
    Manifest,
    ShardFile,
    Split,
    attributes_fingerprint,
    write_manifest,
)
from dkplm.shards.writer.packer import Packer
from dkplm.shards.writer.workspace import SKIPPED, Receipt, Workspace

_ENTITY_COUNTS = "entity_counts.npy"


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
    totals = {key: sum(tar.counts[key] for tar in tars) for key in ("samples", "tokens", "mentions")}
    totals["mentions"] += sum(2 * tar.counts.get("graph_sentences", 0) + tar.counts.get("topics", 0) for tar in tars)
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
    """Two jobs may do this at once: they write the same bytes, and each rename is made by one of them."""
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
        max_length=packer.config.max_length,
        nsp=packer.nsp,
        question_hops=packer.config.question_hops if counts["questions"] else 0,
        attributes=attributes_fingerprint(packer.graph),
        counts=counts,
        splits=splits,
        entity_counts=_ENTITY_COUNTS,
        checksums={name: file_checksum(workspace.out / name) for name in side_files},
    )

    published = set(side_files)
    if counts["bad_records"]:
        published.add(SKIPPED)
        with staged(workspace.out / SKIPPED) as stage, stage.open("w") as stream:
            for file, place, cause in (bad for receipt in receipts.values() for bad in receipt.bad):
                print(json.dumps({"file": file, "place": place, "cause": cause}), file=stream)
    for split in SPLITS:
        for tar, shard in zip(tars[split], splits[split].shards, strict=True):
            published.add(shard.name)
            try:
                tar.path.replace(workspace.out / shard.name)
            except FileNotFoundError:
                if not (workspace.out / shard.name).exists():
                    raise
    workspace.clear_published(keep=published)
    write_manifest(workspace.out, manifest)
    workspace.close()
    return manifest
