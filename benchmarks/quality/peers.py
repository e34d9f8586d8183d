"""The simple ways to give a classifier a graph: its facts pasted after the text, or a linear model over its counts.

Rows are in ERNIE's layout, in which `ents` holds an id, a start, an end and a score for each link.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, hstack
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.tasks.options import TaskOptions

Row = dict[str, Any]

FACTS = 6
KINDS = ("P31", "P106")
"""Wikidata's "instance of" and "occupation", which say what an entity is."""
NEIGHBOURS = 32


def _edges(graph: Graph, entity: int) -> tuple[np.ndarray, np.ndarray]:
    """Its signed relations and neighbours, without the self edge."""
    edges = slice(graph.offsets[entity] + 1, graph.offsets[entity + 1]) if entity >= 0 else slice(0)
    return graph.relations[edges], graph.neighbours[edges]


def spell_facts(graph: Graph, entity: int, first: Sequence[int] = ()) -> str:
    """A fact for each of some of its signed relations, from `first` on. Only an outgoing one names its other end."""
    steps, ends = _edges(graph, entity)
    chosen = [*(at for step in first for at in np.flatnonzero(steps == step)[:1]), *range(min(FACTS, len(steps)))]
    facts = list(dict(zip(steps[chosen].tolist(), ends[chosen].tolist(), strict=True)).items())[:FACTS]
    named = ((graph.relation_label(signed.relation_of(step)), step, end) for step, end in facts)
    return ", ".join(
        f"{name} {graph.labels[end]}" if signed.is_outgoing(step) else f"is {name}" for name, step, end in named
    )


def _links(graph: Graph, row: Row) -> list[tuple[str, str, int]]:
    """The role, words and graph row of each link that our models are shown. The graph row may be -1."""
    links = [link for link in row["ents"] if link[3] > TaskOptions.link_threshold]
    if "sent" in row:
        text = row["sent"]
        roles = ["span" if start < row["end"] and row["start"] < end else "other" for _, start, end, _ in links]
    else:
        text, roles = row["text"], ["head", "tail"]
    found = graph.find([link[0] for link in links]).tolist()
    return [(role, text[link[1] : link[2]], at) for role, link, at in zip(roles, links, found, strict=True)]


def with_facts(graph: Graph, rows: Sequence[Row]) -> list[Row]:
    """A pair's facts follow a sign for each role, and those of other links follow their words."""
    kinds, pasted = [signed.outgoing(relation) for relation in graph.relation_ids.find(KINDS)], []
    for row in rows:
        key, signs = "sent" if "sent" in row else "text", {"head": "#", "tail": "@"}
        facts = [
            f" {signs.get(role, f'# {words}:')} {spell_facts(graph, entity, kinds)}"
            for role, words, entity in _links(graph, row)
            if entity >= 0
        ]
        pasted.append(row | {key: row[key] + "".join(facts)})
    return pasted


def _counts(graph: Graph, row: Row) -> list[Counter[str]]:
    """The linked entities, their relations, their neighbours, and the two-hop paths from a head to a tail."""
    groups: list[Counter[str]] = [Counter() for _ in range(4)]
    (own, relations, neighbours, paths), edges = groups, {}
    for role, _, entity in _links(graph, row):
        steps, ends = edges[role] = _edges(graph, entity)
        own[f"{role} {entity}"] += 1
        for step, count in zip(*np.unique(steps, return_counts=True), strict=True):
            relations[f"{role} {step}"] += 1 + np.log(count) / 2
        neighbours.update(f"{role} {step} {end}" for step, end in zip(steps[:NEIGHBOURS], ends, strict=False))
    if "head" in edges:
        (out, near), (back, far) = edges["head"], edges["tail"]
        for middle in np.intersect1d(near, far)[:NEIGHBOURS]:
            paths.update(map(str, product(out[near == middle].tolist(), back[far == middle].tolist())))
    return groups


class CountModel:
    """Logistic regression. Its evidence for each label, over the label's prior, is added to a text model's logits."""

    def __init__(self, graph: Graph, rows: Sequence[Row], gold: np.ndarray, strengths: Sequence[float]) -> None:
        """`gold` has a class for each row, or a row of flags. A model is fitted for each inverse of the penalty."""
        self.graph, groups = graph, zip(*(_counts(graph, row) for row in rows), strict=True)
        # A constant count keeps a group that no row has from being empty.
        self.encoders = [make_pipeline(DictVectorizer(), Normalizer()).fit([*group, {"": 1}]) for group in groups]
        features, is_multi_label, self.models = self._features(rows), gold.ndim == 2, {}
        for strength in strengths:
            model = LogisticRegression(C=strength, max_iter=100)
            self.models[strength] = (OneVsRestClassifier(model) if is_multi_label else model).fit(features, gold)
        self.prior = np.log(gold.mean(0) / (1 - gold.mean(0)) if is_multi_label else np.bincount(gold))

    def _features(self, rows: Sequence[Row]) -> csr_matrix:
        groups = zip(*(_counts(self.graph, row) for row in rows), strict=True)
        features = hstack([one.transform(group) for one, group in zip(self.encoders, groups, strict=True)], "csr")
        # Built from its parts, the matrix gets the 32-bit indices that scikit-learn needs.
        return csr_matrix((features.data, features.indices, features.indptr), features.shape)

    def evidence(self, rows: Sequence[Row], *strengths: float) -> list[np.ndarray]:
        features = self._features(rows)
        return [self.models[strength].decision_function(features) - self.prior for strength in strengths]
