"""A relation row asks for the fact between its head and tail. A graph that holds that fact gives the answer away."""

import logging
import shlex
import shutil
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from dkplm.core.atomic import refuse_existing, staged
from dkplm.core.errors import DkplmError, StrPath
from dkplm.graph.store import Graph
from dkplm.tasks.coverage import Coverage
from dkplm.tasks.features.links import RowLinker, best_links
from dkplm.tasks.features.windows import EncodedRow
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import Row
from dkplm.text.document import Mention

logger = logging.getLogger(__name__)

IdPair = tuple[str, str]


def _pairs(row: Row, mentions: Sequence[Mention]) -> list[tuple[Mention, Mention]]:
    """Each link that overlaps the head with each that overlaps the tail, since a threshold could choose any."""
    heads, tails = ([link for link in mentions if link.overlaps(*span)] for span in row.spans)
    return list(product(heads, tails))


def build_without_asked_facts(
    build: Callable[[Path, list[IdPair]], Graph], out: Path, files: Sequence[StrPath]
) -> Graph:
    """`build(folder, pairs)` makes a graph with no edge between those pairs of ids.

    Rows with no links of their own are linked to the new graph. The linker's choices depend on the edges, so the graph
    is built again until none that it links is answered.
    """
    refuse_existing(out)
    rows = [row for file in files for row in make_task({"task": "relation"}).rows(file, labelled=False)]
    pairs = [(head.entity, tail.entity) for row in rows for head, tail in _pairs(row, row.texts[0].mentions or [])]
    with staged(out, new=True) as stage:
        while leaks := _linked_and_answered(build(stage, pairs), rows):
            logger.info("The graph still joins %d asked pair(s), so it is built again without them.", len(leaks))
            pairs += leaks
            shutil.rmtree(stage)
    return Graph(out)


def _linked_and_answered(graph: Graph, rows: Sequence[Row]) -> list[IdPair]:
    linked = zip(rows, RowLinker(graph, -np.inf, marks_spans=True).link(rows), strict=True)
    ends = {(links[head], links[tail]) for row, [links] in linked for head, tail in _pairs(row, list(links))}
    pairs = np.array(sorted(ends), np.int64).reshape(-1, 2)
    return [(graph.entity_id(head), graph.entity_id(tail)) for head, tail in pairs[graph.connected(*pairs.T)]]


def _answered_by(linker: RowLinker, rows: Sequence[Row]) -> np.ndarray:
    """A graph of pre-training may have entities that today's lacks, so the rows are linked to it anew."""
    linked = zip(rows, linker.link(rows), strict=True)
    ends = [[links[link] if link else -1 for link in best_links(links, row.spans)] for row, [links] in linked]
    return linker.graph.connected(*np.transpose(ends))


def count_answered(
    asking: Sequence[EncodedRow], graph: Graph | None, taught: Sequence[RowLinker], coverage: Coverage
) -> None:
    """Counts the rows that the graph answers, and those that a graph of pre-training does."""
    rows, found = [item.row for item in asking], []
    if graph:
        found.append(("answered", graph.connected(*np.transpose([item.windows[0].marked for item in asking]))))
    if taught:
        found.append(("taught", np.any([_answered_by(linker, rows) for linker in taught], axis=0)))
    for kind, answered in found:
        coverage.counts[kind] += int(answered.sum())
        if answered.any():
            coverage.first.setdefault(kind, rows[answered.argmax()].place)


def refuse_answered(coverage: Coverage, files: Sequence[StrPath], graph: Graph | None, taught: Sequence[Graph]) -> None:
    """Raises if the graph, or one that the model was `taught` in pre-training, answers some of the rows."""
    kind = "taught" if coverage.counts["taught"] else "answered"
    if not coverage.counts[kind]:
        return
    file, first = coverage.first[kind]
    build = f"dkplm graph build ... --out NEW --exclude-pairs {shlex.join(map(str, files))}"
    if kind == "taught" or graph is None:
        cause = f"the model was pre-trained on a graph ({' or '.join(str(one.path) for one in taught)}) that has"
        remedy = f"Run `{build}`, then `dkplm graph embed NEW`, and build shards and pre-train with that graph."
    else:
        cause = "the graph has"
        embed = f"dkplm graph embed NEW --from {shlex.quote(str(graph.path))}"
        remedy = f"Run `{build}`, then `{embed}`, and pass --graph NEW."
    raise DkplmError(
        f"{file}: for {coverage.counts[kind]:,} of {coverage.counts['rows']:,} rows, first {first}, {cause} an edge "
        f"between the head and the tail, which gives the answer away. {remedy} "
        "--keep-asked-facts gives the paper's protocol."
    )
