"""Allocates for the kernels and launches them. Every size comes from a shape, so the host never waits for the GPU.

At widths up to 128, a program takes these. Wider rows get proportionally fewer.

    locate_edges      256 edges    finds each edge's segment by bisection, and looks up its score
    sum_chunks        8 chunks     walks them side by side with a running softmax, and writes segments or pieces
    merge_pieces      32 segments  merges the pieces of long segments, 32 a step, and zeroes empty segments
    weight_gradients  16 edges     takes each one's dot product with the output's gradient, and adds to `previous`'s
    score_gradients   256 edges    turns those products into the gradient of `scores`

The forward pass reserves two fp32 rows a chunk for pieces, and keeps 8 bytes an edge and a segment for the backward.
"""

import torch
from torch import Tensor

from dkplm_kernels.sgnn.triton_backward import score_gradients, weight_gradients
from dkplm_kernels.sgnn.triton_forward import locate_edges, merge_pieces, sum_chunks
from dkplm_kernels.triton_tiles import cdiv, launch, next_power_of_2

CHUNK = 64
"""Edges in a chunk. No segment is cut under a cap of up to this many neighbours."""

EDGES = 256
"""Edges a program, in the kernels that touch no rows."""

# A summing program runs until its longest chunk ends, so it is small. A merging one takes all of a hub's pieces.
SUM_WARPS, MERGE_WARPS, BACKWARD_WARPS = 2, 8, 4


def tile(entity_table: Tensor, previous: Tensor | None, warps: int) -> dict[str, int]:
    """A row kernel's constants. A warp takes 4 rows, or fewer wide ones, so that a thread's values fit in registers."""
    fact, state = entity_table.shape[1], (entity_table if previous is None else previous).shape[1]
    fact_block, state_block = (max(4, next_power_of_2(width)) for width in (fact, state))
    return {
        "ROWS": max(1, warps * 512 // max(fact_block, state_block, 128)),
        "FACT": fact,
        "FACT_BLOCK": fact_block,
        "STATE": state,
        "STATE_BLOCK": state_block,
        "num_warps": warps,
    }


def sgnn_forward(
    offsets: Tensor,
    sequence: Tensor,
    entity: Tensor,
    relation: Tensor,
    scores: Tensor,
    entity_table: Tensor,
    relation_table: Tensor,
    previous: Tensor | None,
    previous_row: Tensor | None,
    out: Tensor,
    edge_segment: Tensor,
    edge_logit: Tensor,
    softmax: Tensor,
) -> None:
    """Fills the last four tensors. All are contiguous."""
    edges, segments = entity.shape[0], sequence.shape[0]
    chunks = cdiv(edges, CHUNK)
    pieces, piece_softmax = scores.new_empty(2 * chunks, out.shape[1]), scores.new_empty(2 * chunks, 2)
    if edges:
        launch(
            locate_edges,
            (cdiv(edges, EDGES),),
            offsets,
            sequence,
            relation,
            scores,
            edge_segment,
            edge_logit,
            edges,
            segments,
            scores.shape[1],
            EDGES,
        )
        constants = tile(entity_table, previous, SUM_WARPS)
        launch(
            sum_chunks, (cdiv(chunks, constants["ROWS"]),),
            offsets, entity, relation, previous_row, entity_table, relation_table, previous,
            edge_segment, edge_logit, out, softmax, pieces, piece_softmax, edges, CHUNK, **constants,
        )  # fmt: skip
    if segments:
        constants = tile(entity_table, previous, MERGE_WARPS)
        launch(
            merge_pieces,
            (cdiv(segments, constants["ROWS"]),),
            offsets,
            pieces,
            piece_softmax,
            out,
            softmax,
            segments,
            CHUNK,
            **constants,
        )


def sgnn_backward(
    grad_out: Tensor,
    sequence: Tensor,
    entity: Tensor,
    relation: Tensor,
    scores: Tensor,
    entity_table: Tensor,
    relation_table: Tensor,
    previous: Tensor | None,
    previous_row: Tensor | None,
    edge_segment: Tensor,
    edge_logit: Tensor,
    softmax: Tensor,
    grad_scores: Tensor,
    grad_previous: Tensor,
) -> None:
    """Adds to the last two tensors, which are fp32. All are contiguous."""
    if not (edges := entity.shape[0]):
        return
    grad_weight, mean_grad = torch.empty_like(edge_logit), edge_logit.new_zeros(sequence.shape)
    constants = tile(entity_table, previous, BACKWARD_WARPS)
    launch(
        weight_gradients, (cdiv(edges, constants["ROWS"]),),
        entity, relation, previous_row, entity_table, relation_table, previous,
        edge_segment, edge_logit, softmax, grad_out, grad_weight, mean_grad, grad_previous, edges, **constants,
    )  # fmt: skip
    launch(
        score_gradients, (cdiv(edges, EDGES),),
        sequence, relation, edge_segment, edge_logit, softmax, grad_weight, mean_grad,
        grad_scores, edges, grad_scores.shape[1], EDGES,
    )  # fmt: skip
