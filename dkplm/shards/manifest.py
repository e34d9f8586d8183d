"""What a shards folder holds, and what it was made from."""

from dataclasses import asdict, dataclass

import numpy as np

from dkplm.core.errors import DkplmError, StrPath, first_line
from dkplm.core.fingerprint import fingerprint
from dkplm.data.formats import Format
from dkplm.graph.store import Graph
from dkplm.text.coverage import LinkCoverage

FORMAT = Format(kind="shards", file="manifest.json", version=2, made_by="dkplm shards build")
SPLITS = ("train", "valid")
INDEX_DTYPE = np.dtype([("shard", "<u4"), ("offset", "<u8"), ("size", "<u4"), ("crc32", "<u4")])
"""A sample's shard, by its place in the split's list, and the offset, size and checksum of its member's data."""
COUNTS = (
    *("documents", "valid_documents", "linked_documents", "empty_documents", "bad_records"),
    *("documents_with_link", "words", "graph_sentences", "questions"),
    *("samples", "nsp_follows", "nsp_random", "tokens", "mentions", "later_mentions", "entities", "edges"),
    *("dropped_unknown_title", "dropped_unknown_entity", "dropped_low_score"),
    *("dropped_overlap", "dropped_no_token", "dropped_too_long"),
)


@dataclass(frozen=True, kw_only=True)
class ShardFile:
    name: str
    size: int
    samples: int
    crc32: int


@dataclass(frozen=True, kw_only=True)
class Split:
    samples: int
    tokens: int
    """Special tokens included."""
    mentions: int
    shards: list[ShardFile]
    index: str
    """The name of a .npy file of INDEX_DTYPE, with a row for each sample in storage order."""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    graph: str
    """The graph's fingerprint."""
    graph_path: str
    tokenizer: str
    """The tokenizer's fingerprint."""
    backbone: str
    hops: int
    max_neighbours: int
    max_length: int
    nsp: bool
    counts: dict[str, int]
    """Documents, samples, tokens, mentions, edges, and what was dropped by cause, over both splits."""
    splits: dict[str, Split]
    entity_counts: str
    """The name of a .npy file of int64 [n, 2]: an entity's row and its mentions in the train split."""
    checksums: dict[str, int]
    """The CRC32 of each whole file that is not a shard."""
    question_hops: int = 0
    """0 if there are no questions, as in version 1."""
    attributes: str = ""
    """The fingerprint of the attributes' ids, by which questions number their steps."""

    @property
    def fingerprint(self) -> str:
        """A digest of the content, which is the same wherever the shards, the graph and the backbone lie."""
        fields = asdict(self)
        for key in ("graph_path", "backbone", "counts", "question_hops", "attributes"):
            del fields[key]
        return fingerprint(fields)

    @property
    def size(self) -> int:
        """The bytes of all the tars."""
        return sum(shard.size for split in self.splits.values() for shard in split.shards)

    def coverage(self) -> LinkCoverage | None:
        """Of the corpus, without the graph sentences. None if there was no corpus, or its words were not counted."""
        counts = self.counts
        coverage = LinkCoverage(counts["documents"], counts["documents_with_link"], counts["mentions"], counts["words"])
        return coverage if coverage.words else None

    def summary(self) -> dict[str, object]:
        """The counts and settings, without the lists of files."""
        settings = ["fingerprint", "graph", "graph_path", "tokenizer", "backbone"]
        settings += ["hops", "max_neighbours", "max_length", "nsp", "question_hops"]
        splits = {
            name: {"shards": len(one.shards), "samples": one.samples, "tokens": one.tokens, "mentions": one.mentions}
            for name, one in self.splits.items()
        }
        rates = coverage.rates() if (coverage := self.coverage()) else {}
        return {
            **self.counts,
            **rates,
            "bytes": self.size,
            **{key: getattr(self, key) for key in settings},
            "splits": splits,
        }


def attributes_fingerprint(graph: Graph) -> str:
    return fingerprint(list(graph.values.stored_attributes.ids))


def write_manifest(folder: StrPath, manifest: Manifest) -> None:
    FORMAT.write(folder, {"fingerprint": manifest.fingerprint, **asdict(manifest)})


def read_manifest(folder_or_url: StrPath) -> Manifest:
    fields = FORMAT.read(folder_or_url)
    path, remedy = f"{str(folder_or_url).rstrip('/')}/{FORMAT.file}", "Copy it again, or build the shards again."
    try:
        stated = fields.pop("fingerprint")
        stored = fields.pop("splits")
        splits = {
            name: Split(**stored[name] | {"shards": [ShardFile(**shard) for shard in stored[name]["shards"]]})
            for name in SPLITS
        }
        fields["counts"] = dict.fromkeys(COUNTS, 0) | fields["counts"]
        manifest = Manifest(**fields, splits=splits)
        whole = manifest.fingerprint == stated
    except (KeyError, TypeError, AttributeError) as error:
        raise DkplmError(f"{path}: a field is missing or malformed ({first_line(error)}). {remedy}") from None
    if not whole:
        raise DkplmError(f"{path}: was altered, as it does not match its own fingerprint. {remedy}")
    names = [*manifest.checksums, *(shard.name for split in splits.values() for shard in split.shards)]
    for name in (*names, manifest.entity_counts, *(split.index for split in splits.values())):
        if not isinstance(name, str) or "/" in name or "\\" in name or "::" in name:
            raise DkplmError(f"{path}: names {name!r}, which is not a file of this folder. {remedy}")
    return manifest
