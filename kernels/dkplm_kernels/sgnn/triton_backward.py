"""The backward kernels, in the order that they run: `weight_gradients`, `score_gradients`.

With g the gradient of a segment's output, a[e] an edge's weight and v[e] its features:

    the gradient of the weight:  d[e] = g . v[e]
    the gradient of the logit:   a[e] * (d[e] - the sum of a * d over the segment)

The sum equals g . out, but `out` may have been rounded to 16 bits, so it is taken afresh in fp32.
Every program takes a fixed tile of edges, whatever segments they belong to.
"""

import triton
import triton.language as tl

from dkplm_kernels.sgnn.triton_rows import load_features, load_rows, row_pointers


@triton.jit
def load_weights(
    edge: tl.tensor, live: tl.tensor, edge_segment: tl.tensor, edge_logit: tl.tensor, softmax: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Those edges' segments and attention weights."""
    segment = tl.load(edge_segment + edge, live, other=0).to(tl.int64)
    peak = tl.load(softmax + 2 * segment, live, other=0.0)
    total = tl.load(softmax + 2 * segment + 1, live, other=1.0)
    return segment, tl.exp(tl.load(edge_logit + edge, live, other=0.0) - peak) / total


@triton.jit
def scatter_add(sums: tl.tensor, cell: tl.tensor, value: tl.tensor, live: tl.tensor) -> None:
    """sums[cell] += value. A hub's edges mostly share a cell, where atomics would queue, so one cell is summed here."""
    common = tl.max(tl.where(live, cell, 0), axis=0)
    tl.atomic_add(sums + common, tl.sum(tl.where(live & (cell == common), value, 0.0), axis=0), sem="relaxed")
    tl.atomic_add(sums + cell, value, live & (cell != common), sem="relaxed")


@triton.jit(do_not_specialize=["entity", "relation", "previous_row", "edges"])
def weight_gradients(
    entity: tl.tensor,
    relation: tl.tensor,
    previous_row: tl.tensor,
    entity_table: tl.tensor,
    relation_table: tl.tensor,
    previous: tl.tensor,
    edge_segment: tl.tensor,
    edge_logit: tl.tensor,
    softmax: tl.tensor,
    grad_out: tl.tensor,
    grad_weight: tl.tensor,
    mean_grad: tl.tensor,
    grad_previous: tl.tensor,
    edges: tl.tensor,
    ROWS: tl.constexpr,
    FACT: tl.constexpr,
    FACT_BLOCK: tl.constexpr,
    STATE: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> None:
    """Writes the gradient of each edge's weight, and adds to its segment's `mean_grad` and to `grad_previous`."""
    edge = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = edge < edges
    segment, weight = load_weights(edge, live, edge_segment, edge_logit, softmax)
    fact, state = load_features(
        edge, live, entity, relation, previous_row, entity_table, relation_table, previous,
        FACT, FACT_BLOCK, STATE, STATE_BLOCK,
    )  # fmt: skip
    grad_fact = load_rows(grad_out, segment, live, FACT + STATE, FACT, FACT_BLOCK)
    grad_state = load_rows(grad_out + FACT, segment, live, FACT + STATE, STATE, STATE_BLOCK)
    grad = tl.sum(grad_fact * fact, axis=1) + tl.sum(grad_state * state, axis=1)
    tl.store(grad_weight + edge, grad, live)
    scatter_add(mean_grad, segment, weight * grad, live)
    if previous is not None:
        row = tl.load(previous_row + edge, live, other=0)
        pointers, mask = row_pointers(grad_previous, row, live, STATE, STATE, STATE_BLOCK)
        tl.atomic_add(pointers, weight[:, None] * grad_state, mask, sem="relaxed")


@triton.jit(do_not_specialize=["sequence", "relation", "edges", "relations"])
def score_gradients(
    sequence: tl.tensor,
    relation: tl.tensor,
    edge_segment: tl.tensor,
    edge_logit: tl.tensor,
    softmax: tl.tensor,
    grad_weight: tl.tensor,
    mean_grad: tl.tensor,
    grad_scores: tl.tensor,
    edges: tl.tensor,
    relations: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    """Adds the gradient of each edge's logit to the score that it came from."""
    edge = tl.program_id(0).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    live = edge < edges
    segment, weight = load_weights(edge, live, edge_segment, edge_logit, softmax)
    excess = tl.load(grad_weight + edge, live, other=0.0) - tl.load(mean_grad + segment, live, other=0.0)
    cell = tl.load(sequence + segment, live, other=0).to(tl.int64) * relations + tl.load(relation + edge, live, other=0)
    scatter_add(grad_scores, cell, weight * excess, live)
