"""Does a model attend to the fact that a sentence states? A measure that needs no relevance labels.

    python -m benchmarks.choice ROWS FULL_GRAPH MODEL...

For each relation row whose fact is in FULL_GRAPH, it ranks that fact among all the head's facts there, with no cap, by
the model's scores. The models were trained on a graph without those facts. Ties share their ranks evenly.
"""

import json
from pathlib import Path

import numpy as np
from scipy.special import softmax
from scipy.stats import sem

import dkplm
from dkplm.cli.flags import run_with_flags
from dkplm.data.records import Record
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.inference.explain.trace import Trace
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
        outgoing, incoming = signed.outgoing(relation), signed.incoming(relation)
        out, into = (slice(graph.offsets[entity] + 1, graph.offsets[entity + 1]) for entity in (head, tail))
        if ((graph.neighbours[out] == tail) & (graph.relations[out] == outgoing)).any():
            ends = {"head": (graph.relations[out], outgoing), "tail": (graph.relations[into], incoming)}
            found.append((row, ends))
    return found


def rank(scores: np.ndarray, rankings: list[Ranking]) -> np.ndarray:
    """`scores` [rows, signed relations] -> each row's expected reciprocal rank and hit at 1, [rows, 2]."""
    result = []
    for of_row, (relations, asked) in zip(scores, rankings, strict=True):
        above, tied = (of_row[relations] > of_row[asked]).sum(), (of_row[relations] == of_row[asked]).sum()
        result.append((np.mean(1 / (above + np.arange(1, tied + 1))), (above == 0) / tied))
    return np.array(result)


def effect_of_text(own: np.ndarray, other: np.ndarray, rankings: list[Ranking]) -> dict[str, float]:
    """What a row's own text gains over another's, and what share of the attention it moves."""
    gains = rank(own, rankings)[:, 0] - rank(other, rankings)[:, 0]
    moved = [
        abs(softmax(first[relations]) - softmax(second[relations])).sum() / 2
        for first, second, (relations, _) in zip(own, other, rankings, strict=True)
    ]
    return {"mrr_gain": gains.mean(), "standard_error": sem(gains), "attention_moved": float(np.mean(moved))}


def model_scores(path: Path, rows: list[Row], graph: Graph) -> np.ndarray:
    """The top S-GNN layer's for the head, which depend on the text alone."""
    model = dkplm.load(path)
    if model.graph is None or list(model.graph.relation_ids) != list(graph.relation_ids):
        raise SystemExit(f"{path}: its graph has other relations than {graph.path}.")
    scores = []
    for row in rows:
        head = (row.texts[0].mentions or [])[0]
        mention = {"start": head.start, "end": head.end, "entity": head.entity}
        record = Record({"text": row.texts[0].text, "spans": row.spans, "mentions": [mention]}, row.place)
        [own] = Trace(model, record).scores
        scores.append(own)
    return np.stack(scores)


def main(rows: Path, full_graph: Path, models: list[Path], /) -> None:
    """Prints a JSON line for each way of ranking.

    Args:
        rows: A relation file whose labels are the graph's relation ids.
        full_graph: A graph that holds the asked facts.
        models: Runs or models.
    """
    graph = Graph(full_graph)
    facts = asked_facts(make_task({"task": "relation"}).read(rows), graph)
    frequency = np.tile(np.bincount(graph.relations, minlength=signed.count(graph.num_relations)), (len(facts), 1))
    # Each row is given the text of the row after it in a random cycle, so never its own.
    cycle = np.random.default_rng(0).permutation(len(facts))
    other = np.roll(cycle, -1)[np.argsort(cycle)]
    rankings = {end: [ends[end] for _, ends in facts] for end in ("head", "tail")}
    rankers, effects = {"chance": 0 * frequency, "relation frequency": frequency}, {}
    for model in models:
        scores = model_scores(model, [row for row, _ in facts], graph)
        rankers |= {model.name: scores, f"{model.name}, another row's text": scores[other]}
        effects[model.name] = effect_of_text(scores, scores[other], rankings["head"])
    for name, scores in rankers.items():
        means = {f"{end}_mrr_and_hits_at_1": rank(scores, of_end).mean(0).tolist() for end, of_end in rankings.items()}
        print(json.dumps({"ranker": name, "rows": len(facts), **means, **effects.get(name, {})}))


if __name__ == "__main__":
    run_with_flags(main)
