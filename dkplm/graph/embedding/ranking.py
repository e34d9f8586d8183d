"""Link prediction: how highly the vectors rank facts that the graph does not hold."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.core.progress import progress
from dkplm.data.selection import refuse_unused
from dkplm.graph import signed
from dkplm.graph.options import ReadOptions
from dkplm.graph.readers import read_facts
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors

log = logging.getLogger(__name__)

SCORES_AT_ONCE = 2**26


@dataclass(frozen=True, kw_only=True)
class Ranking:
    triples: int
    mrr: float
    hits_at_1: float
    hits_at_10: float


def read_held_out(graph: Graph, path: StrPath, options: ReadOptions | None = None) -> np.ndarray:
    """A file's triples as [N, 3] rows of the graph, without those that name something it lacks."""
    facts = read_facts([path], options)
    refuse_unused(options or ReadOptions(), facts.skipped, path)
    entity, relation = graph.find(list(facts.entities)), graph.relation_ids.find(list(facts.relations))
    heads, relations, tails = facts.triples().T
    triples = np.stack([entity[heads], relation[relations], entity[tails]], axis=1)
    known = triples[(triples >= 0).all(1)]
    if not len(known):
        raise DkplmError(f"{path}: each triple names an entity or relation that {graph.path} lacks. Use the same ids.")
    if unknown := len(triples) - len(known):
        lacked = excerpt([*compress(facts.entities, entity < 0), *compress(facts.relations, relation < 0)])
        log.warning("%s: %d of %d triples are left out, as the graph lacks %s.", path, unknown, len(triples), lacked)
    if seen := sum(tail in _neighbours(graph, head, signed.outgoing(r)) for head, r, tail in known.tolist()):
        log.warning("%s: %d of %d triples are in the graph itself, which inflates the scores.", path, seen, len(known))
    return known


def _neighbours(graph: Graph, row: int, relation: int) -> np.ndarray:
    edges = slice(graph.offsets[row], graph.offsets[row + 1])
    return graph.neighbours[edges][graph.relations[edges] == relation]


def filtered_ranks(graph: Graph, vectors: Vectors, triples: np.ndarray) -> np.ndarray:
    """The rank by Euclidean distance of each triple's tail, and then of each head. Ties share their mean rank.

    Other right answers, in the graph or among `triples`, do not count against it.
    """
    queries = [(head, signed.outgoing(r), tail) for head, r, tail in triples.tolist()]
    queries += [(tail, signed.incoming(r), head) for head, r, tail in triples.tolist()]
    held_out = defaultdict(list)
    for row, relation, answer in queries:
        held_out[row, relation].append(answer)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    entity, relation = (torch.from_numpy(table).to(device) for table in (vectors.entity, vectors.signed_relations()))
    half_squares = torch.einsum("ed,ed->e", entity, entity) / 2
    size, ranks = max(1, SCORES_AT_ONCE // len(entity)), []
    with progress("Ranking", len(queries), " queries") as bar:
        for first in range(0, len(queries), size):
            chunk = queries[first : first + size]
            rows, signs, answers = torch.tensor(chunk, device=entity.device).T
            points = entity[rows] - relation[signs]
            scores = torch.addmm(-half_squares, points, entity.T)
            right = scores.gather(1, answers[:, None])
            for at, (row, relation, _) in enumerate(chunk):
                true = np.concatenate([_neighbours(graph, row, relation), held_out[row, relation]])
                scores[at, torch.from_numpy(true)] = -torch.inf
            # Each rival adds 1 if it is nearer, and a half if it is as near.
            lead = scores.sub_(right).sign_().sum(1).double()
            ranks.append((1 + (lead + len(entity)) / 2).cpu().numpy())
            bar.update(len(chunk))
    return np.concatenate(ranks)


def rank_held_out(graph: Graph, vectors: Vectors, triples: np.ndarray) -> Ranking:
    ranks = filtered_ranks(graph, vectors, triples)
    return Ranking(
        triples=len(triples),
        mrr=float(np.mean(1 / ranks)),
        hits_at_1=float(np.mean(ranks <= 1)),
        hits_at_10=float(np.mean(ranks <= 10)),
    )
