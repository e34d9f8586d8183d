"""TransE's training loop: unit-length entities, a softmax over shared negatives, and row-wise Adagrad.

Between unit vectors, -|h + r - t|² is 2 (h + r)·t plus a term without t. So a group of triples scores all of its
negatives with one matrix product. The gradient is written out, as autograd's sparse path costs several times more.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dkplm.core.progress import progress

GROUPS_PER_THREAD = 4
"""With less work than this, threads mostly wait for each other, and a busy core makes a step several times slower."""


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

    Each head picks its tail from among the negatives, and each tail its head.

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
    dtype = (
        torch.bfloat16 if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
    )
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
                    dtype,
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
