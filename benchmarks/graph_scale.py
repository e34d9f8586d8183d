"""Times `dkplm graph build` on a generated graph of the paper's size, and measures its peak memory.

python -m benchmarks.graph_scale [--labels | --save]
python -m benchmarks.graph_scale --graph G [--save]    times the opening of a graph that has vectors
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.tables import report
from dkplm.cli.flags import run_with_flags
from dkplm.graph.store import Graph
from dkplm.graph.subgraph import subgraphs
from dkplm.graph.vectors import load_vectors

CHUNK = 1_000_000
OPTIONS = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")


def _write_labels(path: Path, ids: np.ndarray, random: np.random.Generator) -> None:
    """Each label is two of half a million made-up words, some far commoner than others."""
    letters = random.integers(ord("a"), ord("z") + 1, (500_000, 7), np.uint8)
    words = pc.utf8_capitalize(pa.array(letters.view("S7").ravel()).cast(pa.string()))
    parts = [words.take((len(words) ** random.random(len(ids))).astype(np.int64) - 1) for _ in range(2)]
    columns = [_prefixed("Q", ids), pc.binary_join_element_wise(*parts, " ")]
    csv.write_csv(pa.table(columns, names=["id", "label"]), path, OPTIONS)


def _prefixed(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def generate(path: Path, labels: Path | None, entities: int, relations: int, triples: int) -> None:
    """Every entity is a head, in no order. Tails and relations are skewed, as Wikidata's are."""
    random = np.random.default_rng(0)
    ids = random.choice(20 * entities, entities, replace=False)
    with path.open("wb") as stream:
        for first in range(0, triples, CHUNK):
            size = min(CHUNK, triples - first)
            heads = np.arange(first, first + size)
            heads = np.where(heads < entities, heads, random.integers(entities, size=size))
            kinds, tails = ((count ** random.random(size)).astype(np.int64) - 1 for count in (relations + 1, entities))
            columns = [_prefixed("Q", ids[heads]), _prefixed("P", kinds), _prefixed("Q", ids[tails])]
            csv.write_csv(pa.table(columns, names=["head", "relation", "tail"]), stream, OPTIONS)
    if labels:
        _write_labels(labels, ids, random)


def measure(entities: int, relations: int, triples: int, labels: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "triples.tsv"), Path(folder, "graph")
        names = Path(folder, "labels.tsv") if labels else None
        # A child starts with its parent's peak memory, so this process stays small.
        writer = get_context("spawn").Process(target=generate, args=(source, names, entities, relations, triples))
        writer.start()
        writer.join()
        start = time.perf_counter()
        arguments = [source, "--out", out, *(["--labels", names] if names else [])]
        build = subprocess.Popen([sys.executable, "-m", "dkplm", "graph", "build", *map(str, arguments)])
        _, status, usage = os.wait4(build.pid, 0)
        if status:
            raise SystemExit("the build failed")
        row = {
            "Names": "a label for every entity" if labels else "none",
            "Build, s": time.perf_counter() - start,
            "Peak GB": usage.ru_maxrss * 1024 / 1e9,
            "Disk GB": sum(file.stat().st_size for file in out.rglob("*.npy")) / 1e9,
        }
        graph = Graph(out)
        rows = np.random.default_rng(0).integers(graph.num_entities, size=80_000)
        ids = [graph.entity_id(at) for at in rows]
        row["Ids found a second"] = len(ids) / _cpu_seconds(lambda: graph.find(ids))
        roots = [np.unique(eight) for eight in rows.reshape(-1, 8)]
        batches = [roots[at : at + 1000] for at in range(0, len(roots), 1000)]
        row["Subgraphs a second"] = len(roots) / _cpu_seconds(lambda: [subgraphs(graph, one, 2, 20) for one in batches])
    return row


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure_opening(folder: Path) -> dict[str, Any]:
    graph = Graph(folder)
    files = [*folder.glob("*.npy"), *folder.glob("vectors/*.npy")]
    return {
        "Entities": graph.num_entities,
        "Graph and vectors, MB": sum(file.stat().st_size for file in files) / 1e6,
        "Full check, ms": 1000 * (_cpu_seconds(graph.verify) + _cpu_seconds(lambda: load_vectors(graph, recheck=True))),
        "Any later open, ms": 1000 * _cpu_seconds(lambda: load_vectors(Graph(folder))),
    }


def main(
    entities: int = 5_040_986,
    relations: int = 927,
    triples: int = 24_267_796,
    labels: bool = False,
    graph: Path | None = None,
    save: bool = False,
) -> None:
    """With --save, a generated graph is measured both without labels and with them."""
    if graph:
        report("graph-open", [measure_opening(graph)], save=save)
        return
    rows = [measure(entities, relations, triples, named) for named in ((False, True) if save else (labels,))]
    report("graph-scale", rows, save=save, entities=entities, relations=relations, triples=triples)


if __name__ == "__main__":
    run_with_flags(main)
