"""Batches of two-hop subgraphs for the S-GNN benchmark."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dkplm.graph.store import Graph
from dkplm.graph.subgraph import Subgraph, subgraphs
from dkplm.graph.writer.build import build_graph

WIDTH = 100
HIDDEN = 1024
"""The width of the text's vector in RoBERTa-large."""
TABLE_ROWS = 5_000_000
MAX_MENTION_DEGREE = 1000
"""Larger entities, such as "human", are classes: text reaches them through a neighbour and seldom links them."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    sequences: int
    mentions: int
    cap: int


WORKLOADS = (
    Workload(name="paper", sequences=32, mentions=8, cap=20),
    Workload(name="large", sequences=256, mentions=32, cap=64),
    Workload(name="hubs", sequences=32, mentions=8, cap=0),
)


class Block(NamedTuple):
    """One layer's edges, as sgnn_aggregate takes them."""

    offsets: Tensor
    sequence: Tensor
    entity: Tensor
    relation: Tensor
    previous_row: Tensor | None


class Layer(NamedTuple):
    """The parameters of Eq. 4, 7 and 8."""

    weight: Tensor
    query_weight: Tensor
    query_bias: Tensor
    key_weight: Tensor
    key_bias: Tensor


class Problem(NamedTuple):
    blocks: list[Block]
    layers: list[Layer]
    text: Tensor
    entity_table: Tensor
    relation_table: Tensor


def synthetic_graph(folder: Path, entities: int = 200_000, hub: int = 70_000) -> Graph:
    """A stand-in for a real graph: four triples an entity, skewed degrees and relations, and one hub."""
    generator = np.random.default_rng(0)
    heads, tails, relations = generator.random((3, 4 * entities))
    spread = np.stack([heads**2 * entities, relations**4 * 679, tails**2.5 * entities], axis=1).astype(int)
    star = np.stack([np.arange(hub), np.zeros(hub, int), np.full(hub, entities)], axis=1)
    np.savetxt(folder / "triples.tsv", np.concatenate([spread, star]), fmt="Q%d\tP%d\tQ%d")
    return build_graph([folder / "triples.tsv"], folder / "graph")


def draw_mentions(graph: Graph, workload: Workload, generator: np.random.Generator) -> list[np.ndarray]:
    """Each sequence's entities, in proportion to their degree, as text favours the well-known."""
    degree = np.diff(graph.offsets)
    chance = np.where(degree <= MAX_MENTION_DEGREE, degree, 0)
    roots = generator.choice(len(degree), (workload.sequences, workload.mentions), False, chance / chance.sum())
    if not workload.cap:
        # A neighbour of the largest hub, so that the hub's segment is there for certain.
        roots[0, 0] = graph.neighbours[graph.offsets[degree.argmax() + 1] - 1]
    return [np.unique(row) for row in roots]


def layer_block(samples: list[Subgraph], first: bool, table_row: np.ndarray, device: torch.device) -> Block:
    """The first layer covers the mentions and their neighbours, and the second the mentions alone."""
    offsets = [sample.offsets[: sample.levels[int(first)] + 1] for sample in samples]

    def joined(arrays: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays)).to(device, torch.int32)

    node_starts = np.cumsum([0, *(sample.levels[1] for sample in samples[:-1])])
    return Block(
        offsets=joined([np.zeros(1, int), *map(np.diff, offsets)]).cumsum(0, dtype=torch.int32),
        sequence=joined([np.full(len(ends) - 1, at) for at, ends in enumerate(offsets)]),
        entity=joined([table_row[sample.entity[: ends[-1]]] for sample, ends in zip(samples, offsets, strict=True)]),
        relation=joined([sample.relation[: ends[-1]] for sample, ends in zip(samples, offsets, strict=True)]),
        previous_row=None if first else joined([s.row + start for s, start in zip(samples, node_starts, strict=True)]),
    )


def make_problem(graph: Graph, workload: Workload, device: torch.device, dtype: torch.dtype) -> Problem:
    """The graph's degrees and relations, with random vectors, and its entities scattered over a large table."""
    generator = np.random.default_rng(0)
    samples = subgraphs(graph, draw_mentions(graph, workload, generator), 2, workload.cap)
    table_rows = max(TABLE_ROWS, graph.num_entities)
    table_row = generator.choice(table_rows, graph.num_entities, replace=False)
    blocks = [layer_block(samples, first, table_row, device) for first in (True, False)]

    def normal(*shape: int, scale: float = 1.0) -> Tensor:
        return torch.from_numpy(scale * generator.standard_normal(shape, np.float32)).to(device, dtype)

    def parameter(*shape: int) -> Tensor:
        return normal(*shape, scale=shape[-1] ** -0.5).requires_grad_()

    used = blocks[0].entity.unique()
    entity_table = torch.empty(table_rows, WIDTH, device=device, dtype=dtype)
    entity_table[used] = normal(len(used), WIDTH, scale=WIDTH**-0.5)
    forward = normal(graph.num_relations, WIDTH, scale=WIDTH**-0.5)
    signed = torch.cat([forward.new_zeros(1, WIDTH), torch.stack([forward, -forward], dim=1).flatten(0, 1)])
    shapes = (WIDTH, 2 * WIDTH), (WIDTH, HIDDEN), (WIDTH,), (WIDTH, WIDTH), (WIDTH,)
    layers = [Layer(*(parameter(*shape) for shape in shapes)) for _ in blocks]
    return Problem(blocks, layers, normal(workload.sequences, HIDDEN).requires_grad_(), entity_table, signed)
