"""Building shards from a corpus."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing

from dkplm.core.errors import DkplmError, RecordError, StrPath, excerpt
from dkplm.core.fingerprint import fingerprint
from dkplm.core.lease import lease
from dkplm.core.progress import progress
from dkplm.core.workers import Workers, workers_for
from dkplm.graph.store import Graph
from dkplm.linker.stored import linker_fingerprint
from dkplm.shards.manifest import COUNTS, Manifest, read_manifest
from dkplm.shards.writer.alignment import LACKS
from dkplm.shards.writer.config import ShardConfig
from dkplm.shards.writer.estimate import announce_disk_need
from dkplm.shards.writer.packer import Packer
from dkplm.shards.writer.pipeline import Pipeline, too_many_bad
from dkplm.shards.writer.publish import publish
from dkplm.shards.writer.workspace import Workspace
from dkplm.text.corpus import Corpus

log = logging.getLogger(__name__)


def build_shards(
    corpus: Sequence[StrPath],
    graph: Graph,
    out: StrPath,
    config: ShardConfig,
    *,
    part: int | None = None,
    parts: int = 1,
) -> Manifest | None:
    """Writes every `parts`-th shard into `out`, keeping any that an earlier run finished there.

    The job that ends last writes the manifest, and the others return None.
    """
    if part is None and parts != 1:
        raise DkplmError(f"--parts is {parts}, and --part is missing. Give each job its own, counting from 0.")
    part = part or 0
    if not 0 <= part < parts:
        raise DkplmError(f"--part is {part} and --parts is {parts}. Count parts from 0 to one less than --parts.")
    workspace = Workspace(out)
    packer = Packer(Corpus(corpus, graph, config), config)
    count = config.workers or (workers_for(packer.corpus.size) if corpus else workers_for(graph.num_triples * 100))
    with ExitStack() as stack:
        stack.enter_context(lease(workspace.open(part, parts)))
        if parts == 1:
            stack.callback(workspace.abandon)
        # This covers the graph's names and titles, which decide the links and are not in its own fingerprint.
        linking = linker_fingerprint(graph)
        packer.corpus.find_redirects(cache=workspace.folder / f"redirects-{linking}", workers=count)
        with Workers(lambda method, *arguments: getattr(packer, method)(*arguments), count) as workers:
            announce_disk_need(packer.corpus, config, workers, workspace.out)
            with progress("Building shards", packer.corpus.size, "B") as bar:
                build = stack.enter_context(closing(Pipeline(packer, linking, workspace, workers, bar)))
                names = build.run(part, parts)
        if parts > 1 and not workspace.report_part(part, parts, fingerprint(names)):
            return None
        manifest = _finish(workspace, names, packer, corpus)
    if manifest:
        _warn_of_gaps(manifest, graph, config)
    elif parts == 1:
        raise DkplmError(f"{out}: another build changed it meanwhile. Stop that one, and run this command again.")
    return manifest


def _warn_of_gaps(manifest: Manifest, graph: Graph, config: ShardConfig) -> None:
    if manifest.counts["dropped_unknown_title"] and not graph.num_titles:
        log.warning("%s has no page titles, so no link became a mention. Build it with --titles.", graph.path)
    elif manifest.counts["documents"] and not manifest.counts["mentions"]:
        log.warning("No mention was kept from the corpus, so it teaches nothing of the graph. Check that they fit.")
    if config.valid_share and not manifest.splits["valid"].samples:
        log.warning("No document was held out. Raise --valid-share to get validation figures.")


def _finish(workspace: Workspace, names: list[str], packer: Packer, corpus: Sequence[StrPath]) -> Manifest | None:
    receipts = {name: receipt for name in names if (receipt := workspace.receipt(name))}
    if len(receipts) < len(names) or workspace.finished():
        return None
    bad = [bad for receipt in receipts.values() for bad in receipt.bad]
    if len(bad) > (allowed := packer.config.max_bad_records):
        raise too_many_bad(RecordError(*bad[allowed]), allowed)
    parts = [split for receipt in receipts.values() for split in receipt.counts.values()]
    counts = {key: sum(part.get(key, 0) for part in parts) for key in COUNTS} | {"bad_records": len(bad)}
    if lacked := [key.removeprefix(LACKS) for part in parts for key in part if key.startswith(LACKS)]:
        log.warning("Mentions of ids that the graph lacks are dropped, such as %s.", excerpt(min(lacked)))
    if not counts["documents" if corpus else "samples"]:
        workspace.close()
        if not corpus:
            raise DkplmError(
                "there is no corpus and no graph sentence. Name a corpus, or leave out --graph-sentences 0 and use a "
                "graph that has a fact between two named entities."
            )
        files = ", ".join(map(str, corpus[:3])) + (", ..." if corpus[3:] else "")
        raise DkplmError(f"{files}: the corpus is empty, as no record has any text. Name files that hold documents.")
    try:
        return publish(workspace, receipts, counts, packer)
    except FileNotFoundError:
        # Another part ended at the same moment, and has already cleared the workspace.
        if not workspace.finished():
            raise
        return read_manifest(workspace.out)
