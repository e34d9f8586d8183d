"""Scores and times `graph embed`, and measures how highly `--from` still ranks facts that were excluded.

python -m benchmarks.graph_vectors --data DIR [--save]
"""

import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables import by_seed, report
from dkplm.cli.flags import run_with_flags
from dkplm.graph.embedding.ranking import rank_held_out
from dkplm.graph.embedding.transe import embed_graph
from dkplm.graph.store import Graph
from dkplm.graph.vectors import load_vectors
from dkplm.graph.writer.build import build_graph

GRAPHS = {"CoDEx-S": "codex-s/train.txt", "T-REx": "wikidata/triples-trex.tsv.gz"}
FACTS = 200


def excluded_mrr(source: Path, folder: Path, seed: int) -> dict[str, float]:
    """The MRR of some facts whose ends both have other edges, under each way of making the new graph's vectors."""
    old = build_graph([source], folder / "old")
    triples, degree = old.triples(), np.diff(old.offsets) - 1
    facts = np.random.default_rng(seed).choice(triples[(degree[triples[:, ::2]] > 1).all(1)], FACTS, replace=False)
    pairs = [(old.entity_id(head), old.entity_id(tail)) for head, _, tail in facts]
    new, never = (build_graph([source], folder / name, exclude_pairs=pairs) for name in ("new", "never"))

    def mrr(graph: Graph) -> float:
        return rank_held_out(new, load_vectors(graph), facts).mrr

    embed_graph(old, seed=seed)
    embed_graph(never, seed=seed)
    scores = {"Fitted with the facts": mrr(old)}
    for name, start in {"Then `--from`": old, "The same refit, of vectors that never had them": never}.items():
        embed_graph(new, start_from=old, start_vectors=load_vectors(start), seed=100 + seed, replace=True)
        scores[name] = mrr(new)
    return scores | {"Fitted without them": mrr(never)}


def fitted(source: Path, name: str, **options: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        graph, start = build_graph([source], folder), time.process_time()
        fit = embed_graph(graph, **options)
    row = {"Graph": name, "Entities": graph.num_entities, "Triples": graph.num_triples, "Epochs": fit.epochs}
    row["CPU seconds"] = time.process_time() - start
    return row | ({"MRR": fit.valid.mrr, "Hits@10": fit.valid.hits_at_10} if fit.valid else {})


def main(data: Path, seeds: int = 3, save: bool = False) -> None:
    rows = []
    for name, file in GRAPHS.items():
        scores: dict[str, dict[int, float]] = defaultdict(dict)
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                for way, score in excluded_mrr(data / file, Path(folder), seed).items():
                    scores[way][seed] = score
        rows.append({"Graph": name} | {way: by_seed(figures) for way, figures in scores.items()})
    report("graph-excluded-facts", rows, dict.fromkeys(scores, "{:.3f}"), save=save)
    fits = [
        fitted(data / GRAPHS["CoDEx-S"], "CoDEx-S", valid=data / "codex-s/valid.txt"),
        fitted(data / "wikidata/triples.tsv.gz", "Wikidata", epochs=1),
    ]
    report("graph-vectors", fits, save=save, seed=0)


if __name__ == "__main__":
    run_with_flags(main)
