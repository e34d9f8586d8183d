"""Gives a graph TransE vectors: imported, or fitted from nothing or within the space of an earlier graph.

The fit has unit-length entities, a softmax over shared negatives, and row-wise Adagrad.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dkplm.core.errors import DkplmError
from dkplm.core.progress import progress
from dkplm.graph.embedding.changes import plan_refit
from dkplm.graph.embedding.imported import import_vectors
from dkplm.graph.embedding.ranking import Ranking, rank_held_out, read_held_out
from dkplm.graph.options import EmbedOptions, ReadOptions
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors, check_replaceable, load_vectors, save_vectors

DEFAULT_DIM = 100
GROUPS_PER_THREAD = 4
"""With less work than this, threads mostly wait for each other, and a busy core makes a step several times slower."""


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
    # A small graph needs more than 20 epochs to make 4,000 steps.
    epochs = options.epochs or min(max(20, math.ceil(4000 * FitSettings.group / max(graph.num_triples, 1))), 200)
    random = np.random.default_rng(options.seed)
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

    origin = {"method": "transe", "epochs": epochs, "seed": options.seed, "from": kept and kept.fingerprint}
    origin |= asdict(FitSettings())
    space = kept.space if kept else None
    stored = save_vectors(graph, entity, relation, space=space, origin=origin, replace=options.replace)
    fitted = {"fitted_entities": int(free_entity.sum()), "fitted_relations": int(free_relation.sum())}
    return stored, {"epochs": epochs, "loss": loss, **fitted}


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    group: int = 512
    """Triples that share their negatives."""
    negatives: int = 256
    by_degree: float = 0.125
    """The share of negatives drawn in proportion to their number of triples. The rest are drawn uniformly."""
    scale: float = 7.0
    """The softmax's inverse temperature."""
    entity_rate: float = 1.0
    relation_rate: float = 0.2


class AdagradTable:
    """Vectors with one Adagrad accumulator a row. Only rows marked `free` move."""

    def __init__(self, values: np.ndarray, free: np.ndarray, rate: float, *, unit: bool) -> None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.values, self.free = torch.from_numpy(values).to(device), torch.from_numpy(free).to(device)[:, None]
        self.rate, self.unit = rate, unit
        self.squares = self.values.new_full((len(values), 1), 1e-6)

    def step(self, rows: Tensor, gradients: Tensor, decay: float) -> None:
        rows, place = torch.unique(rows, return_inverse=True)
        gradient = gradients.new_zeros(len(rows), gradients.shape[1]).index_add_(0, place, gradients)
        values, free = self.values.index_select(0, rows), self.free.index_select(0, rows)
        if self.unit:
            # The part along the vector would be undone by normalising, and should not slow the row down.
            gradient.addcmul_(values, (gradient * values).sum(1, keepdim=True), value=-1)
        squares = self.squares.index_select(0, rows) + torch.linalg.vector_norm(gradient, dim=1, keepdim=True) ** 2
        values.addcmul_(gradient, free * squares.rsqrt(), value=-self.rate * decay)
        if self.unit:
            values *= torch.linalg.vector_norm(values, dim=1, keepdim=True).reciprocal_().where(free, 1.0)
        self.values.index_copy_(0, rows, values)
        self.squares.index_copy_(0, rows, squares)


def gradients(
    ends: Tensor, relations: Tensor, negatives: Tensor, scale: float, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The mean loss, and the gradients of (summed loss / scale) for the three inputs.

    Each head picks its tail from among the negatives, and each tail its head. Between unit vectors, -|h + r - t|² is
    2 (h + r)·t plus a term without t. So a group of triples scores all of its negatives with one matrix product. The
    gradient is written out, as autograd's sparse path costs several times more.

    Args:
        ends: [groups, 2, triples, dim], heads and then tails.
        relations: [groups, triples, dim].
        negatives: [groups, negatives, dim].
        scale: The inverse temperature.
        dtype: The precision of the matrix products.
    """
    queries = torch.empty_like(ends)
    torch.add(ends[:, 0], relations, out=queries[:, 0])
    torch.sub(ends[:, 1], relations, out=queries[:, 1])
    answers = ends.flip(1)
    flat, others = queries.flatten(1, 2).to(dtype), negatives.to(dtype)
    right = (queries * answers).sum(-1).mul_(scale).flatten(1, 2)
    logits = torch.bmm(flat, (others * scale).mT)
    # One softmax over the negatives alone gives both their weights and, through its largest, their log-sum-exp.
    weights = logits.softmax(-1)
    margin = logits.amax(-1).float() - weights.amax(-1).float().log() - right
    missed = margin.sigmoid()[..., None]
    to_negatives = torch.bmm(weights.mT, (flat * missed.to(dtype))).float()
    missed = missed.unflatten(1, (2, -1))
    to_queries = torch.bmm(weights, others).float().view_as(ends).sub_(answers).mul_(missed)
    to_relations = to_queries[:, 0] - to_queries[:, 1]
    to_queries[:, 0].addcmul_(queries[:, 1], missed[:, 1], value=-1)
    to_queries[:, 1].addcmul_(queries[:, 0], missed[:, 0], value=-1)
    return torch.nn.functional.softplus(margin).mean(), to_queries, to_relations, to_negatives


def fit(
    entities: AdagradTable, relations: AdagradTable, triples: np.ndarray, epochs: int, random: np.random.Generator
) -> float:
    """Trains the tables in place on [N, 3] triples, and returns the last epoch's mean loss."""
    device = entities.values.device
    has_bf16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    group = min(FitSettings.group, len(triples))
    # Large graphs take several groups a step, which keeps a GPU busy and still leaves 1,000 steps an epoch.
    groups = min(max(len(triples) // (1000 * group), 1), 32)
    steps = math.ceil(len(triples) / (groups * group))
    stored = torch.from_numpy(triples).to(device)
    with _threads(groups // GROUPS_PER_THREAD), progress("TransE", epochs * steps * groups * group, " triples") as bar:
        for epoch in range(epochs):
            order = np.resize(random.permutation(len(triples)), (steps, groups, group))
            drawn = _draw_negatives(triples, len(entities.values), (steps, groups), random)
            total = torch.zeros((), device=device)
            batches = zip(torch.from_numpy(order).to(device), torch.from_numpy(drawn).to(device), strict=True)
            for step, (chosen, negative) in enumerate(batches, epoch * steps):
                batch = torch.embedding(stored, chosen).long()
                ends, relation = batch[..., ::2].mT.contiguous(), batch[..., 1].contiguous()
                loss, to_ends, to_relations, to_negatives = gradients(
                    torch.embedding(entities.values, ends),
                    torch.embedding(relations.values, relation),
                    torch.embedding(entities.values, negative),
                    FitSettings.scale,
                    torch.bfloat16 if has_bf16 else torch.float32,
                )
                decay = min(1.0, 2 * (1 - step / (epochs * steps)))
                rows = torch.cat([ends.flatten(), negative.flatten()])
                entities.step(rows, torch.cat([to_ends.flatten(0, 2), to_negatives.flatten(0, 1)]), decay)
                relations.step(relation.flatten(), to_relations.flatten(0, 1), decay)
                total += loss
                bar.update(groups * group)
            bar.set_postfix(epoch=f"{epoch + 1}/{epochs}", loss=f"{total.item() / steps:.3f}", refresh=False)
    return total.item() / steps


@contextmanager
def _threads(most: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min(most, before)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _draw_negatives(
    triples: np.ndarray, entities: int, shape: tuple[int, int], random: np.random.Generator
) -> np.ndarray:
    count = round(FitSettings.negatives * FitSettings.by_degree)
    size = (*shape, count)
    by_degree = triples[random.integers(len(triples), size=size), 2 * random.integers(2, size=size)]
    return np.concatenate([by_degree, random.integers(entities, size=(*shape, FitSettings.negatives - count))], -1)
