"""A relation row asks for the fact between its head and tail. A graph that holds that fact gives the answer away."""

import logging
import shlex
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from dkplm.core.atomic import refuse_existing, staged
from dkplm.core.errors import DkplmError, StrPath
from dkplm.graph.store import Graph
from dkplm.tasks.features.links import RowLinker
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import Row
from dkplm.text.document import Mention

logger = logging.getLogger(__name__)

Pair = tuple[str, str]


def _pairs(row: Row, mentions: Sequence[Mention]) -> list[Pair]:
    """Each link that overlaps the head with each that overlaps the tail, since a threshold could choose any."""
    heads, tails = ([m.entity for m in mentions if m.overlaps(*span)] for span in row.spans)
    return list(product(heads, tails))


def build_without_asked_facts(build: Callable[[Path, list[Pair]], Graph], out: Path, files: Sequence[StrPath]) -> Graph:
    """`build(folder, pairs)` makes a graph with no edge between those pairs of ids.

    Rows with no links of their own are linked to the new graph. The linker's choices depend on the edges, so the graph
    is built again until none that it links is answered.
    """
    refuse_existing(out)
    rows = [row for file in files for row in make_task({"task": "relation"}).read(file)]
    pairs = [pair for row in rows for pair in _pairs(row, row.texts[0].mentions or [])]
    bare = [row for row in rows if row.texts[0].mentions is None]
    with staged(out) as stage:
        while leaks := _linked_and_answered(build(stage, pairs), bare):
            logger.info("The linker found %d more asked pair(s), so the graph is built again.", len(leaks))
            pairs += leaks
            shutil.rmtree(stage)
    return Graph(out)


def _linked_and_answered(graph: Graph, rows: Sequence[Row]) -> list[Pair]:
    linked = RowLinker(graph, 0, marks_spans=True).link(rows, Counter())
    pairs = list({pair: None for row, [links] in zip(rows, linked, strict=True) for pair in _pairs(row, list(links))})
    return [pairs[at] for at in answered(graph, graph.find([name for pair in pairs for name in pair]).reshape(-1, 2))]


def answered(graph: Graph, marked: np.ndarray) -> np.ndarray:
    """Which rows have an edge between the entities on their markers, [rows, 2]."""
    return np.flatnonzero(graph.connected(marked[:, 0], marked[:, 1]))


def refuse_answered(graph: Graph, rows: Sequence[Row], marked: np.ndarray, files: Sequence[StrPath]) -> None:
    if len(found := answered(graph, marked)):
        first = rows[found[0]].place
        raise DkplmError(
            f"{first.file}: for {len(found):,} of {len(rows):,} rows, first {first.where}, the graph has an edge "
            "between the head and the tail, which gives the answer away. Run `dkplm graph build ... --out NEW "
            f"--exclude-pairs {shlex.join(map(str, files))}`, then `dkplm graph embed NEW --from "
            f"{shlex.quote(str(graph.path))}`, and pass --graph NEW. --keep-asked-facts gives the paper's protocol."
        )
