"""Gives a graph TransE vectors: imported, or fitted from nothing or within the space of an earlier graph."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.graph.embedding.changes import plan_refit
from dkplm.graph.embedding.fit import AdagradTable, FitSettings, fit
from dkplm.graph.embedding.imported import import_vectors
from dkplm.graph.embedding.ranking import Ranking, rank_held_out, read_held_out
from dkplm.graph.options import EmbedOptions, ReadOptions
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors, check_replaceable, load_vectors, save_vectors

DEFAULT_DIM = 100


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
    return min(max(20, math.ceil(4000 * FitSettings.group / max(num_triples, 1))), 200)


def embed_graph(
    graph: Graph, *, start_from: Graph | None = None, start_vectors: Vectors | None = None, **keywords: Any
) -> EmbedReport:
    """Fits vectors, on a GPU if there is one, or imports them, and stores them in the graph's folder.

    `start_from` is an earlier graph whose vector space to stay in, and `start_vectors` are its vectors, if they are not
    the ones in its folder. `keywords` are the fields of `EmbedOptions`.
    """
    options = EmbedOptions(**keywords)
    if options.entity_vectors and (options.dim, options.epochs, start_from) != (None, None, None):
        raise DkplmError("--dim, --epochs and --from are for fitting. Leave them out when importing vectors.")
    kept = (start_vectors or load_vectors(start_from)) if start_from else None
    if start_from and kept and options.dim not in (None, width := kept.entity.shape[1]):
        raise DkplmError(f"{start_from.path}: its vectors have {width} dimensions, not {options.dim}. Leave out --dim.")
    check_replaceable(graph, options.replace)
    reading = ReadOptions(
        format=options.valid_format, columns=options.valid_columns, sheet=options.sheet, where=options.where
    )
    held_out = None if options.valid is None else read_held_out(graph, options.valid, reading)
    fitted: dict[str, Any] = {}
    if options.entity_vectors:
        stored = import_vectors(graph, **keywords)
    else:
        stored, fitted = _fit_vectors(graph, options, start_from, kept)
    ranking = None if held_out is None else rank_held_out(graph, stored, held_out)
    return EmbedReport(dim=stored.entity.shape[1], space=stored.space, valid=ranking, **fitted)


def _fit_vectors(
    graph: Graph, options: EmbedOptions, old: Graph | None, kept: Vectors | None
) -> tuple[Vectors, dict[str, Any]]:
    """The stored vectors, and the report's fields about the fit. `plan_refit` says which of `kept` stay."""
    dim = kept.entity.shape[1] if kept else options.dim or DEFAULT_DIM
    epochs, seed = options.epochs or default_epochs(graph.num_triples), options.seed
    random = np.random.default_rng(seed)
    entity = random.standard_normal((graph.num_entities, dim), np.float32)
    entity /= _lengths(entity)[:, None]
    relation = np.zeros((graph.num_relations, dim), np.float32)
    free_entity, free_relation = np.ones(len(entity), bool), np.ones(len(relation), bool)
    radius = 1.0
    if old and kept:
        entity_source, free_entity, relation_source = plan_refit(old, graph)
        free_relation = relation_source < 0
        # Imported vectors need not have unit length. New entities get the length that is usual among them.
        radius = round(float(np.median(_lengths(kept.entity))), 5) or 1.0
        entity[entity_source >= 0] = kept.entity[entity_source[entity_source >= 0]] / radius
        relation[~free_relation] = kept.relation[relation_source[~free_relation]] / radius

    entities = AdagradTable(entity, free_entity, FitSettings.entity_rate, unit=True)
    relations = AdagradTable(relation, free_relation, FitSettings.relation_rate, unit=False)
    triples = graph.triples()
    if kept:
        triples = triples[free_entity[triples[:, 0]] | free_entity[triples[:, 2]]]
    loss = fit(entities, relations, triples, epochs, random) if len(triples) else None
    entity, relation = entities.values.mul_(radius).cpu().numpy(), relations.values.mul_(radius).cpu().numpy()
    if kept:
        # Scaling there and back may move the last bit, and kept vectors must be the very same.
        entity[~free_entity] = kept.entity[entity_source[~free_entity]]
        relation[~free_relation] = kept.relation[relation_source[~free_relation]]

    origin = {"method": "transe", "epochs": epochs, "seed": seed, "from": kept and kept.fingerprint}
    origin |= asdict(FitSettings())
    space = kept.space if kept else None
    stored = save_vectors(graph, entity, relation, space=space, origin=origin, replace=options.replace)
    fitted = {"fitted_entities": int(free_entity.sum()), "fitted_relations": int(free_relation.sum())}
    return stored, {"epochs": epochs, "loss": loss, **fitted}


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
