"""`dkplm shards build`, `info` and `verify`."""

import json as jsonlib
from pathlib import Path

from dkplm.graph.store import Graph
from dkplm.shards.manifest import Manifest, read_manifest
from dkplm.shards.verify import verify_shards
from dkplm.shards.writer.config import ShardConfig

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
    out: Path,
    config: ShardConfig,
    part: int | None = None,
    parts: int = 1,
) -> None:
    """Turn a corpus into training shards. After an interruption, the same command resumes.

    Args:
        corpus: Files or folders, plain or compressed: plain text, JSON Lines, CSV, TSV, Parquet, PubTator, BRAT,
            MediaWiki XML dumps, WikiExtractor output, FewRel, or ERNIE's wiki_token. Text with no links is linked.
            With no corpus, the shards hold only sentences made from the graph.
        graph: The graph folder.
        out: The folder to write.
        part: This job's number among --parts, from 0.
        parts: How many independent jobs share the build. The last to end writes the manifest.
    """
    from dkplm.shards.writer.build import build_shards

    if manifest := build_shards(corpus, Graph(graph), out, config, part=part, parts=parts):
        _describe(manifest)
    else:
        print(f"Part {part} of {parts} is done. The last part to end will finish {out}.")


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
        ("", counts["graph_sentences"], "are sentences made from the graph"),
        ("", counts["questions"], f"are questions of up to {manifest.question_hops} hops"),
        ("", counts["nsp_follows"], "are pairs that follow each other"),
        ("", counts["nsp_random"], "are random pairs"),
        ("tokens", counts["tokens"], f"from {manifest.backbone}"),
        ("mentions kept", counts["mentions"], f"in the corpus; the train split has {counts['entities']:,} entities"),
        ("", counts["later_mentions"], "repeat an earlier link"),
        ("mentions dropped", sum(dropped.values()), ""),
        *(("", number, cause) for cause, number in dropped.items()),
        ("edges", counts["edges"], f"{manifest.hops} hop(s), {cap} neighbours, from {manifest.graph_path}"),
        ("bytes", manifest.size, f"{manifest.size / counts['tokens']:.1f} a token, in {tars:,} tar(s)"),
    ]
    for name, number, note in rows:
        if name or number:
            print(f"{name:<17}{number:>15,}  {note}".rstrip())
    if coverage := manifest.coverage():
        print(f"{coverage}.")


def info(shards: str, /, *, json: bool = False) -> None:
    """Describe shards.

    Args:
        shards: The shards folder, or an fsspec URL such as s3://bucket/shards.
        json: Print one JSON object.
    """
    manifest = read_manifest(shards)
    if json:
        print(jsonlib.dumps(manifest.summary(), indent=2))
    else:
        _describe(manifest)


def verify(shards: str, /) -> None:
    """Check every byte of shards against their manifest.

    Args:
        shards: The shards folder, or an fsspec URL such as s3://bucket/shards.
    """
    manifest = verify_shards(shards)
    print(f"{shards}: all {manifest.counts['samples']:,} samples are intact ({manifest.size:,} bytes).")
