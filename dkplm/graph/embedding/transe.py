"""Fitting a graph's TransE vectors, from nothing or within the space of an earlier graph."""

import math
from dataclasses import asdict, dataclass

import numpy as np
import torch

from dkplm.core.errors import DkplmError, StrPath
from dkplm.graph.embedding.changes import plan_refit
from dkplm.graph.embedding.fit import AdagradTable, Settings, fit
from dkplm.graph.embedding.ranking import Ranking, rank_held_out, read_held_out
from dkplm.graph.readers.options import ReadOptions
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors, check_replaceable, load_vectors, save_vectors

DEFAULT_DIM = 100
MAX_DIM = 4096


@dataclass(frozen=True, kw_only=True)
class EmbedReport:
    dim: int
    epochs: int = 0
    """0 for imported vectors."""
    fitted_entities: int = 0
    """All of them, unless the others were kept from an earlier graph."""
    fitted_relations: int = 0
    loss: float | None = None
    """The last epoch's. None if there was nothing to fit."""
    space: str
    valid: Ranking | None


def default_epochs(num_triples: int) -> int:
    """20, or for a small graph enough to make 4,000 steps, up to 200."""
    return min(max(20, math.ceil(4000 * Settings.group / max(num_triples, 1))), 200)


def embed_graph(
    graph: Graph | StrPath,
    *,
    dim: int | None = None,
    epochs: int | None = None,
    valid: StrPath | None = None,
    valid_options: ReadOptions | None = None,
    start_from: Graph | StrPath | None = None,
    start_vectors: Vectors | None = None,
    seed: int = 0,
    replace: bool = False,
) -> EmbedReport:
    """Fits vectors, on a GPU if there is one, and stores them in the graph's folder.

    Args:
        graph: The graph, or its folder.
        dim: The vectors' width: 100, or that of `start_from`.
        epochs: Passes over the triples. See `default_epochs`.
        valid: Held-out triples to rank afterwards. They have no effect on the vectors.
        valid_options: How to read `valid`, if its name and header do not settle that.
        start_from: An earlier graph whose vector space to stay in. `plan_refit` says which vectors are kept.
        start_vectors: That graph's vectors, if they are not the ones in its folder.
        seed: Fixes the start, the order and the negatives.
        replace: Discard vectors that the graph already has.
    """
    graph = _opened(graph)
    old = None if start_from is None else _opened(start_from)
    kept = None if old is None else start_vectors or load_vectors(old)
    if old is not None and kept is not None:
        if dim not in (None, width := kept.entity.shape[1]):
            raise DkplmError(f"{old.path}: its vectors have {width} dimensions, not {dim}. Leave out --dim.")
        dim = width
    dim = DEFAULT_DIM if dim is None else dim
    epochs = default_epochs(graph.num_triples) if epochs is None else epochs
    _check_options(dim, epochs, seed)
    check_replaceable(graph, replace)
    held_out = None if valid is None else read_held_out(graph, valid, valid_options)

    random, settings = np.random.default_rng(seed), Settings()
    entity = random.standard_normal((graph.num_entities, dim), np.float32)
    entity /= _lengths(entity)[:, None]
    relation = np.zeros((graph.num_relations, dim), np.float32)
    free_entity, free_relation = np.ones(len(entity), bool), np.ones(len(relation), bool)
    radius = 1.0
    if old is not None and kept is not None:
        refit = plan_refit(old, graph)
        entity_source, relation_source = refit.entity_source, refit.relation_source
        free_entity, free_relation = refit.is_fitted, relation_source < 0
        # Imported vectors need not have unit length. New entities get the length that is usual among them.
        radius = round(float(np.median(_lengths(kept.entity))), 5) or 1.0
        entity[entity_source >= 0] = kept.entity[entity_source[entity_source >= 0]] / radius
        relation[~free_relation] = kept.relation[relation_source[~free_relation]] / radius

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    entities = AdagradTable(
        torch.from_numpy(entity).to(device), torch.from_numpy(free_entity), settings.entity_rate, unit=True
    )
    relations = AdagradTable(
        torch.from_numpy(relation).to(device), torch.from_numpy(free_relation), settings.relation_rate, unit=False
    )
    triples, loss = graph.triples(), None
    if old is not None:
        triples = triples[free_entity[triples[:, 0]] | free_entity[triples[:, 2]]]
    if len(triples):
        loss = fit(entities, relations, triples, epochs, random, settings)
    entity, relation = entities.values.mul_(radius).cpu().numpy(), relations.values.mul_(radius).cpu().numpy()
    if kept is not None:
        # Scaling there and back may move the last bit, and kept vectors must be the very same.
        entity[~free_entity] = kept.entity[entity_source[~free_entity]]
        relation[~free_relation] = kept.relation[relation_source[~free_relation]]

    origin = {"method": "transe", "epochs": epochs, "seed": seed, "from": kept and kept.fingerprint, **asdict(settings)}
    stored = save_vectors(graph, entity, relation, space=kept.space if kept else None, origin=origin, replace=replace)
    return EmbedReport(
        dim=dim,
        epochs=epochs,
        fitted_entities=int(free_entity.sum()),
        fitted_relations=int(free_relation.sum()),
        loss=loss,
        space=stored.space,
        valid=None if held_out is None else rank_held_out(graph, stored, held_out),
    )


def _opened(graph: Graph | StrPath) -> Graph:
    return graph if isinstance(graph, Graph) else Graph(graph)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _check_options(dim: int, epochs: int, seed: int) -> None:
    if not 2 <= dim <= MAX_DIM:
        raise DkplmError(f"--dim is {dim}. Choose from 2 to {MAX_DIM:,}.")
    if epochs < 1:
        raise DkplmError(f"--epochs is {epochs}. Give 1 or more.")
    if seed < 0:
        raise DkplmError(f"--seed is {seed}. Give 0 or more.")
