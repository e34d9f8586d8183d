"""Times `dkplm graph build` on a generated graph of the paper's size, and measures its peak memory.

python -m benchmarks.graph_scale [--labels]
"""

import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tyro
from pyarrow import csv

from dkplm.graph.store import Graph
from dkplm.graph.subgraph import subgraphs
from dkplm.text.linker import Linker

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


def main(entities: int = 5_040_986, relations: int = 927, triples: int = 24_267_796, labels: bool = False) -> None:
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
        print(f"build: {time.perf_counter() - start:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU")
        print(f"peak memory: {usage.ru_maxrss * 1024 / 1e9:.2f} GB")
        print(f"on disk: {sum(file.stat().st_size for file in out.rglob('*.npy')) / 1e9:.2f} GB")

        start = time.perf_counter()
        graph = Graph(out)
        print(f"open: {1000 * (time.perf_counter() - start):.0f} ms")
        Linker(graph)
        print(f"open with the linker: {1000 * (time.perf_counter() - start):.0f} ms")
        rows = np.random.default_rng(0).integers(graph.num_entities, size=80_000)
        ids = [graph.entity_id(row) for row in rows]
        start = time.process_time()
        graph.find(ids)
        print(f"find: {len(ids) / (time.process_time() - start):,.0f} ids a CPU-second")
        roots = [np.unique(eight) for eight in rows.reshape(-1, 8)]
        start = time.process_time()
        trees = [tree for at in range(0, len(roots), 1000) for tree in subgraphs(graph, roots[at : at + 1000], 2, 20)]
        rate, edges = len(trees) / (time.process_time() - start), np.mean([len(tree.entity) for tree in trees])
        print(f"subgraphs: {rate:,.0f} samples a CPU-second, with {edges:.0f} edges each")


if __name__ == "__main__":
    tyro.cli(main)
