"""Measures a model's choice of facts against facts that are marked relevant or not, as the paper's Table 3 does."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.core.logits import softmax
from dkplm.data.records import Record
from dkplm.data.tables import read_table
from dkplm.graph import signed
from dkplm.inference.explain.trace import Trace
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.task import f1_scores


def _importance(trace: Trace, fact: Record) -> float:
    """The fact's attention weight among all the facts of its head, or of its tail if only that is mentioned."""
    graph, mentioned, names = trace.graph, trace.roots, [fact.text(key) for key in ("head", "relation", "tail")]
    head, tail = graph.find(names[::2]).tolist()
    [relation] = graph.relation_ids.find(names[1:2]).tolist()
    near, far = (head, tail) if head in mentioned else (tail, head)
    row = signed.outgoing(relation) if head in mentioned else signed.incoming(relation)
    if min(head, tail, relation) >= 0:
        if near not in mentioned:
            raise fact.place.error(f"neither end of the fact {excerpt(names)} is mentioned. Give the row's mentions.")
        if row in graph.relations_between(near, far):
            own = graph.relations[graph.offsets[near] : graph.offsets[near + 1]]
            return float(softmax(trace.scores[mentioned.index(near), own])[own == row][0])
    raise fact.place.error(f"the fact {excerpt(names)} is not in {graph.path}. Remove it, or name another --graph.")


def _judged(loaded: LoadedModel, path: StrPath) -> Iterator[tuple[float, bool]]:
    (table := read_table(path, format="json")).report()
    for record in table.records({}):
        facts, trace = record.require(list, "a list of facts", "facts"), Trace(loaded, record)
        for fact in (Record(value, record.place) for value in facts):
            yield _importance(trace, fact), bool(fact.require(int, "true or false", "relevant"))


def _read(loaded: LoadedModel, path: StrPath) -> tuple[np.ndarray, np.ndarray]:
    judged = np.array(list(_judged(loaded, path))).reshape(-1, 2)
    if not judged[:, 1].any():
        raise DkplmError(f'{path}: marks no fact as relevant. Set "relevant" to true for at least one.')
    return judged[:, 0], judged[:, 1] > 0


def best_threshold(importances: np.ndarray, relevant: np.ndarray) -> float:
    """The importance at or above which a fact counts as chosen, for the best F1."""
    values, place = np.unique(-importances, return_inverse=True)
    right, chosen = np.cumsum(np.bincount(place, relevant)), np.cumsum(np.bincount(place))
    return float(-values[np.argmax(right / (chosen + relevant.sum()))])


def relevance(loaded: LoadedModel, dev: StrPath, test: StrPath) -> dict[str, Any]:
    splits = {"dev": _read(loaded, dev), "test": _read(loaded, test)}
    result: dict[str, Any] = {"threshold": best_threshold(*splits["dev"])}
    for name, (importances, relevant) in splits.items():
        chosen = importances >= result["threshold"]
        scores = f1_scores((chosen & relevant).sum(), chosen.sum(), relevant.sum(), prefix="")
        result[name] = scores | {"facts": len(chosen)}
    return result
