"""How long `graph update` takes for ten facts, and where it places new entities."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.tables import by_seed, report
from dkplm.api import graphs
from dkplm.cli.flags import run_with_flags
from dkplm.graph.store import Graph
from dkplm.graph.vectors import load_vectors
from dkplm.linker import Linker


def _write(path: Path, graph: Graph, triples: np.ndarray, prefix: str = "") -> Path:
    rows = (f"{prefix}{graph.entity_id(h)}\t{graph.relation_id(r)}\t{graph.entity_id(t)}\n" for h, r, t in triples)
    path.write_text("".join(rows), encoding="utf-8")
    return path


def main(graph: Path, /, seeds: int = 3, save: bool = False) -> None:
    """Removes five facts and adds five about new entities, and then links a question about one of those.

    The cosine is between an entity's fitted vector and the one that a new entity with the same facts gets.
    """
    old, walls, times, cosines = Graph(graph), {}, {}, {}
    triples, vectors, _ = old.triples(), load_vectors(old), Linker(old)
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        with tempfile.TemporaryDirectory(dir=graph.parent) as name:
            folder, chosen = Path(name), random.choice(triples, 10, replace=False)
            add, remove = (
                _write(folder / "add", old, chosen[:5], "Twin of "),
                _write(folder / "remove", old, chosen[5:]),
            )
            twin, started = f"Twin of {old.entity_id(chosen[0, 0])}", (time.perf_counter(), time.process_time())
            new = graphs.update(graph, folder / "new", add=[add], remove=[remove])
            load_vectors(new)
            [[topic, *_]] = Linker(new).link_questions([f"What is {twin}?"])
            walls[seed], times[seed] = time.perf_counter() - started[0], time.process_time() - started[1]
            assert new.entity_id(topic.rows[0]) == twin

            heads = np.unique(random.choice(triples[:, 0], 500))
            add = _write(folder / "twins", old, triples[np.isin(triples[:, 0], heads)], "Twin of ")
            new = graphs.update(graph, folder / "with-twins", add=[add])
            placed = load_vectors(new).entity[new.find([f"Twin of {old.entity_id(row)}" for row in heads])]
            fitted = vectors.entity[heads]
            cosines[seed] = np.mean((placed * fitted).sum(1) / np.linalg.norm(placed, axis=1) ** 2)
    figures = {"Seconds": walls, "Core-seconds": times, "Cosine to a fitted vector": cosines}
    row = {"Triples": old.num_triples} | {column: by_seed(seeds) for column, seeds in figures.items()}
    report("graph-update", [row], {"Seconds": "{:.1f}", "Core-seconds": "{:.1f}"}, save=save)


if __name__ == "__main__":
    run_with_flags(main)
