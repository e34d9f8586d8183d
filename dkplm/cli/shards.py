"""`dkplm shards build`, `info` and `verify`."""

from __future__ import annotations

import json as jsonlib
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from dkplm.shards.manifest import Manifest

log = logging.getLogger(__name__)

_CAUSES = {
    "dropped_unknown_title": "link to a page that has no title in the graph",
    "dropped_unknown_entity": "name an entity that is not in the graph",
    "dropped_low_score": "score below the threshold",
    "dropped_overlap": "overlap a better mention",
    "dropped_no_token": "cover no token",
    "dropped_too_long": "are longer than a sample",
}


def build(
    corpus: list[Path],
    /,
    *,
    graph: Path,
    backbone: str,
    out: Path,
    hops: int = 2,
    max_neighbours: int = 20,
    max_length: int = 256,
    valid_share: float = 0.02,
    plain_text: Literal["auto", "lines", "paragraphs", "files"] = "auto",
    link_threshold: float | None = None,
    shard_size: float = 8.0,
    seed: int = 0,
    workers: int | None = None,
    max_bad_records: int = 0,
    part: int | None = None,
    parts: int = 1,
) -> None:
    """Turn a corpus into training shards. After an interruption, the same command goes on from the finished ones.

    Args:
        corpus: Files or folders, plain or compressed: JSON Lines, Parquet, plain text, MediaWiki XML dumps,
            WikiExtractor output, FewRel, or ERNIE's wiki_token. Text with no links is linked.
        graph: The graph folder.
        backbone: The BERT or RoBERTa checkpoint whose tokenizer to use, by name or folder.
        out: The folder to write.
        hops: The depth of each subgraph. The shards also serve models of fewer hops.
        max_neighbours: Edges kept for each entity, its self edge included. 0 keeps all.
        max_length: Tokens in a sample, special tokens included.
        valid_share: The share of documents held out for validation.
        plain_text: What one document of a plain text file is. auto chooses lines or paragraphs for each file.
        link_threshold: Drop mentions that score below this. By default the corpus's own are all kept, and the
            linker uses its own threshold.
        shard_size: Millions of characters of the corpus that go into one shard.
        seed: Decides BERT's next-sentence pairs.
        workers: Worker processes. The default is one a core.
        max_bad_records: Skip up to this many malformed records, and list them in OUT/skipped.jsonl.
        part: This job's number among --parts, from 0.
        parts: How many independent jobs share the build. The last to end writes the manifest.
    """
    from dkplm.core.errors import DkplmError
    from dkplm.graph.store import Graph
    from dkplm.shards.writer.build import ShardConfig, build_part, build_shards

    config = ShardConfig(
        backbone,
        hops=hops,
        max_neighbours=max_neighbours,
        max_length=max_length,
        valid_share=valid_share,
        plain_text=plain_text,
        link_threshold=link_threshold,
        shard_size=shard_size,
        seed=seed,
        workers=workers,
        max_bad_records=max_bad_records,
    )
    if part is None and parts != 1:
        raise DkplmError(f"--parts is {parts}, and --part is missing. Give each job its own, counting from 0.")
    opened = Graph(graph)
    if part is None:
        manifest: Manifest | None = build_shards(corpus, opened, out, config)
    else:
        manifest = build_part(corpus, opened, out, config, part=part, parts=parts)
    if manifest is None:
        print(f"Part {part} of {parts} is done. The last part to end will finish {out}.")
        return
    _describe(manifest)
    if manifest.counts["dropped_unknown_title"] and not opened.num_titles:
        log.warning("%s has no page titles, so no link became a mention. Build it with --titles.", graph)
    elif not manifest.counts["mentions"]:
        log.warning("No mention was kept, so these shards teach nothing of the graph. Check that it fits the corpus.")
    if valid_share and not manifest.splits["valid"].samples:
        log.warning("No document fell to validation. Raise --valid-share to get validation figures.")


def _describe(manifest: Manifest) -> None:
    counts, (train, valid) = manifest.counts, (manifest.splits[name] for name in ("train", "valid"))
    cap = f"at most {manifest.max_neighbours}" if manifest.max_neighbours else "all"
    dropped = {cause: counts[key] for key, cause in _CAUSES.items() if counts[key]}
    tars = len(train.shards) + len(valid.shards)
    rows = [
        ("documents", counts["documents"], f"{counts['valid_documents']:,} held out"),
        ("", counts["linked_documents"], "were linked by the linker"),
        ("", counts["empty_documents"], "more had no text"),
        ("", counts["bad_records"], "bad records were skipped: skipped.jsonl lists them"),
        ("samples", counts["samples"], f"{valid.samples:,} held out; up to {manifest.max_length} tokens each"),
        ("", counts["nsp_follows"], "are pairs that follow each other"),
        ("", counts["nsp_random"], "are random pairs"),
        ("tokens", counts["tokens"], f"from {manifest.backbone}"),
        ("mentions kept", counts["mentions"], f"of {counts['entities']:,} entities in the train split"),
        ("", counts["later_mentions"], "repeat an earlier link"),
        ("mentions dropped", sum(dropped.values()), ""),
        *(("", number, cause) for cause, number in dropped.items()),
        ("edges", counts["edges"], f"{manifest.hops} hop(s), {cap} neighbours, from {manifest.graph_path}"),
        ("bytes", manifest.size, f"{manifest.size / counts['tokens']:.1f} a token, in {tars:,} tar(s)"),
    ]
    for name, number, note in rows:
        if name or number:
            print(f"{name:<17}{number:>15,}  {note}".rstrip())


def info(shards: str, /, *, json: bool = False) -> None:
    """Describe shards.

    Args:
        shards: The shards folder, or an fsspec URL such as s3://bucket/shards.
        json: Print one JSON object.
    """
    from dkplm.shards.manifest import read_manifest

    manifest = read_manifest(shards)
    if not json:
        _describe(manifest)
        return
    keys = ("fingerprint", "graph", "graph_path", "tokenizer", "backbone", "hops", "max_neighbours", "max_length")
    splits = {
        name: {
            "shards": len(split.shards),
            "samples": split.samples,
            "tokens": split.tokens,
            "mentions": split.mentions,
        }
        for name, split in manifest.splits.items()
    }
    settings = {key: getattr(manifest, key) for key in (*keys, "nsp")}
    print(jsonlib.dumps({**manifest.counts, "bytes": manifest.size, **settings, "splits": splits}, indent=2))


def verify(shards: str, /) -> None:
    """Check every byte of shards against their manifest.

    Args:
        shards: The shards folder, or an fsspec URL such as s3://bucket/shards.
    """
    from dkplm.shards.verify import verify_shards

    manifest = verify_shards(shards)
    print(f"{shards}: all {manifest.counts['samples']:,} samples are whole ({manifest.size:,} bytes).")
