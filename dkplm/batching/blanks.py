"""The facts that may fill a blank, laid out alike for pre-training and for `fill`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dkplm.batching.batch import Array, Labels
from dkplm.batching.collate import NOTHING, join
from dkplm.graph import signed
from dkplm.graph.store import Graph


class Candidates(NamedTuple):
    """The edges that may fill one blank. Tokens and roots count within the batch."""

    blank: int
    """The mask's token."""
    roots: np.ndarray
    """The roots that the edges start from."""
    root_tokens: np.ndarray
    """Each of those roots' first mention."""
    edges: np.ndarray
    """[edges, 3]: the root's place in `roots`, the signed relation, and the far entity's row in the graph."""


@dataclass(kw_only=True)
class BlankLabels(Labels):
    """`tokens` has the N blanks, and then a mention of each of the Q `roots`. Each blank has C edges, with padding."""

    roots: Array
    """[Q], among the batch's."""
    root_blank: Array
    """[Q]: the blank that each root may answer."""
    score: Array
    """[N, C]: each edge's place in the flattened [Q, signed relations] scores."""
    entity: Array
    """[N, C]."""
    log_degree: Array
    """[N, C], of `entity`."""
    padding: Array
    """[N, C]."""
    wrong: Array
    """[N, C], false at the edges that lead to the blanked entity."""


def blank_labels(graph: Graph, blanks: Sequence[Candidates], answers: Sequence[int]) -> BlankLabels:
    sizes = np.array([len(blank.edges) for blank in blanks], np.int64)
    real = np.arange(sizes.max(initial=1)) < sizes[:, None]
    score, entity = np.zeros((2, *real.shape), np.int64)
    first = 0
    for at, blank in enumerate(blanks):
        root, relation, far = blank.edges.T
        score[at, : len(far)], entity[at, : len(far)] = (
            (first + root) * signed.count(graph.num_relations) + relation,
            far,
        )
        first += len(blank.roots)
    degree = graph.offsets[entity + 1] - graph.offsets[entity]
    return BlankLabels(
        tokens=join([np.array([blank.blank for blank in blanks]), *(blank.root_tokens for blank in blanks)]),
        roots=join([NOTHING, *(blank.roots for blank in blanks)]),
        root_blank=np.array([at for at, blank in enumerate(blanks) for _ in blank.roots], np.int64),
        score=score,
        entity=entity,
        log_degree=np.log(degree, dtype=np.float32),
        padding=~real,
        wrong=~real | (entity != np.array(answers)[:, None]),
        counts=dict.fromkeys(("blank_loss", "blank_accuracy"), len(blanks)),
    )
