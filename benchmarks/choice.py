"""Does a model attend to the fact that a sentence states? A measure that needs no relevance labels.

    python -m benchmarks.choice ROWS FULL_GRAPH MODEL...

For each relation row whose fact is in FULL_GRAPH, it ranks that fact among all the head's facts there, with no cap, by
the model's scores. The models were trained on a graph without those facts. Ties share their ranks evenly.
"""

import json
from pathlib import Path

import numpy as np
import tyro
from scipy.special import softmax

import dkplm
from dkplm.api.explain import run
from dkplm.graph.store import Graph
from dkplm.tasks.records import Record
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import Row

Ranking = tuple[np.ndarray, int]
"""The signed relation of each of an entity's facts, and that of the asked one."""


def asked_facts(rows: list[Row], graph: Graph) -> list[tuple[Row, dict[str, Ranking]]]:
    found = []
    for row in rows:
        head, tail = graph.find([mention.entity for mention in (row.texts[0].mentions or [])[:2]]).tolist()
        relation = int(graph.relation_ids.find([row.label])[0])
        if min(head, tail, relation) < 0:
            continue
        out, into = (slice(graph.offsets[entity] + 1, graph.offsets[entity + 1]) for entity in (head, tail))
        if ((graph.neighbours[out] == tail) & (graph.relations[out] == 2 + 2 * relation)).any():
            ends = {"head": (graph.relations[out], 2 + 2 * relation), "tail": (graph.relations[into], 1 + 2 * relation)}
            found.append((row, ends))
    return found


def rank(scores: np.ndarray, rankings: list[Ranking]) -> dict[str, float]:
    """`scores` is [rows, signed relations]."""
    reciprocal, first = [], []
    for of_row, (relations, asked) in zip(scores, rankings, strict=True):
        above, tied = (of_row[relations] > of_row[asked]).sum(), (of_row[relations] == of_row[asked]).sum()
        reciprocal.append(np.mean(1 / (above + np.arange(1, tied + 1))))
        first.append((above == 0) / tied)
    return {"mrr": float(np.mean(reciprocal)), "hits_at_1": float(np.mean(first))}


def model_scores(path: Path, rows: list[Row], graph: Graph) -> np.ndarray:
    """The top S-GNN layer's, which depend on the text alone."""
    model = dkplm.load(path)
    if model.graph is None or list(model.graph.relation_ids) != list(graph.relation_ids):
        raise SystemExit(f"{path}: its graph has other relations than {graph.path}.")
    records = (Record({"text": row.texts[0].text, "spans": row.spans, "mentions": []}, row.place) for row in rows)
    return np.stack([run(model, record).scores[-1][0].numpy() for record in records])


def main(rows: Path, full_graph: Path, models: list[Path], /) -> None:
    """Prints a JSON line for each way of ranking.

    Args:
        rows: A relation file whose labels are the graph's relation ids.
        full_graph: A graph that holds the asked facts.
        models: Runs or models.
    """
    graph = Graph(full_graph)
    facts = asked_facts(make_task({"task": "relation"}).read(rows), graph)
    frequency = np.tile(np.bincount(graph.relations, minlength=1 + 2 * graph.num_relations), (len(facts), 1))
    # Each row is given the text of the row after it in a random cycle, so never its own.
    cycle = np.random.default_rng(0).permutation(len(facts))
    other = np.roll(cycle, -1)[np.argsort(cycle)]
    rankers, shifts = {"chance": 0 * frequency, "relation frequency": frequency}, {}
    for model in models:
        scores = model_scores(model, [row for row, _ in facts], graph)
        rankers |= {model.name: scores, f"{model.name}, another row's text": scores[other]}
        own, others = (
            [softmax(s[ends["head"][0]]) for s, (_, ends) in zip(of, facts, strict=True)]
            for of in (scores, scores[other])
        )
        shifts[model.name] = {
            "attention_moved_by_text": float(np.mean([abs(a - b).sum() / 2 for a, b in zip(own, others, strict=True)]))
        }
    for name, scores in rankers.items():
        by_end = {end: rank(scores, [ends[end] for _, ends in facts]) for end in ("head", "tail")}
        print(json.dumps({"ranker": name, "rows": len(facts), **by_end, **shifts.get(name, {})}))


if __name__ == "__main__":
    tyro.cli(main)
