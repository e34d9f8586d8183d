"""The two-hop S-GNN, computed in each of the ways that the benchmark compares.

Each function takes a Problem and returns the function to time. Work that a data loader could do, such as padding,
happens before that. All take their softmax and their sums in fp32.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.sgnn_workloads import Block, Problem
from dkplm_kernels import sgnn_aggregate

Forward = Callable[[], Tensor]


class UnavailableError(Exception):
    """Says why a peer cannot run this workload on this machine."""


def two_hops(aggregate: Callable[..., Tensor], problem: Problem, blocks: list[Any]) -> Tensor:
    """Scores from one small table, then `aggregate`, then W once a node."""
    previous = None
    for block, layer in zip(blocks, problem.layers, strict=True):
        query = functional.linear(problem.text, layer.query_weight, layer.query_bias).tanh()
        scores = (query @ layer.key_weight).float() @ problem.relation_table.float().T
        *edges, previous_row = block
        features = aggregate(*edges, scores, problem.entity_table, problem.relation_table, previous, previous_row)
        previous = functional.linear(features, layer.weight)
    assert previous is not None
    return previous


def ours(problem: Problem, *, backend: str, compiled: bool = False) -> Forward:
    return _bound(partial(sgnn_aggregate, backend=backend), problem, problem.blocks, compiled)


def dense(problem: Problem, *, compiled: bool = False) -> Forward:
    """Every segment padded to the longest, as in the authors' code. It has the benefit of our two identities."""
    longest = max(int(block.offsets.diff().max()) for block in problem.blocks)
    table = problem.entity_table
    size = len(problem.blocks[0].sequence) * longest * table[0].nbytes
    if table.is_cuda and size > torch.cuda.mem_get_info(table.device)[1]:
        raise UnavailableError(f"one padded tensor would take {size / 1e9:.0f} GB")
    return _bound(_padded_aggregate, problem, [_pad(block, longest) for block in problem.blocks], compiled)


def _bound(aggregate: Callable[..., Tensor], problem: Problem, blocks: list[Any], compiled: bool) -> Forward:
    # Dynamic shapes, because no two batches of a run have the same number of edges.
    return partial(torch.compile(two_hops, dynamic=True) if compiled else two_hops, aggregate, problem, blocks)


def _pad(block: Block, longest: int) -> tuple[Tensor | None, ...]:
    edge = block.offsets[:-1, None] + torch.arange(longest, device=block.offsets.device)
    real = edge < block.offsets[1:, None]
    edge = edge * real
    previous_row = None if block.previous_row is None else block.previous_row[edge]
    return real, block.sequence, block.entity[edge], block.relation[edge].long(), previous_row


def _padded_aggregate(
    real: Tensor,
    sequence: Tensor,
    entity: Tensor,
    relation: Tensor,
    scores: Tensor,
    entity_table: Tensor,
    relation_table: Tensor,
    previous: Tensor | None,
    previous_row: Tensor,
) -> Tensor:
    logits = scores.flatten().index_select(0, (sequence[:, None] * scores.shape[1] + relation).flatten())
    attention = logits.view_as(real).masked_fill(~real, -torch.inf).softmax(dim=1).to(entity_table.dtype)[..., None]
    neighbours = functional.embedding(entity, entity_table)
    states = neighbours if previous is None else functional.embedding(previous_row, previous)
    facts = neighbours + functional.embedding(relation, relation_table)
    return torch.cat([(attention * facts).sum(dim=1), (attention * states).sum(dim=1)], dim=1)


def pyg(problem: Problem) -> Forward:
    """Eq. 4-8 edge by edge, as a PyTorch Geometric layer."""
    try:
        from benchmarks.sgnn_pyg import SGNNConv
    except ModuleNotFoundError as error:
        raise UnavailableError(f"{error.name} is missing: install dkplm[bench]") from None

    convolution = SGNNConv()
    graphs = []
    for block in problem.blocks:
        target = torch.repeat_interleave(block.offsets.diff().long())
        graphs.append((torch.stack([block.entity.long(), target]), block))

    def forward() -> Tensor:
        previous = None
        for (edge_index, block), layer in zip(graphs, problem.layers, strict=True):
            previous = convolution(edge_index, block, layer, problem, previous)
        assert previous is not None
        return previous

    return forward


def bytes_to_move(problem: Problem, *, cached: bool) -> int:
    """What the aggregations alone must read and write, forward and backward.

    With `cached`, a pass reads each distinct row once, as if the cache never lost one. Without, it reads one an edge.
    """
    row = problem.entity_table[0].nbytes
    total = 0
    for block in problem.blocks:
        gathers = [index for index in (block.entity, block.previous_row) if index is not None]
        rows = sum(len(index.unique()) if cached else len(index) for index in gathers)
        indices = sum(index.nbytes for index in block if index is not None)
        # Both passes read the indices and the rows. One writes the output, and the other reads its gradient.
        total += 2 * (indices + rows * row + len(block.sequence) * 2 * row)
    gradient_of_previous = len(problem.blocks[0].sequence) * row
    return total + gradient_of_previous
