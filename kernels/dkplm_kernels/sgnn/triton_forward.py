"""The forward kernels, in the order that they run: `locate_edges`, `sum_chunks`, `merge_pieces`.

The edges are split into chunks of CHUNK. A short segment (at most CHUNK edges) goes whole to the chunk in which it
ends, so many share a chunk. A long one is cut at each chunk boundary into pieces, which the last kernel merges.
A chunk holds at most two pieces: slot 2 * chunk is for a segment that began earlier, and the next for one that begins.

A softmax in progress is a `peak` (the largest logit), a `total` (of exp(logit - peak)) and the weighted mean so far.
Loops are `while`, because the interpreter of Triton 3.6 cannot run a `range` whose bound is a tensor.
"""

import triton
import triton.language as tl

from dkplm_kernels.sgnn.triton_rows import load_features, load_rows, store_halves

LOWEST = tl.constexpr(-3e38)
"""The largest logit before any edge is read. It is finite because -inf minus -inf is NaN."""


@triton.jit(do_not_specialize=["offsets", "sequence", "relation", "scores", "edges", "segments", "relations"])
def locate_edges(
    offsets: tl.tensor,
    sequence: tl.tensor,
    relation: tl.tensor,
    scores: tl.tensor,
    edge_segment: tl.tensor,
    edge_logit: tl.tensor,
    edges: tl.tensor,
    segments: tl.tensor,
    relations: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    """Writes each edge's segment, found by bisection, and its score."""
    edge = tl.program_id(0).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    live = edge < edges
    segment = tl.zeros([EDGES], tl.int32)
    span = segments
    while span > 1:
        half = span // 2
        segment = tl.where(tl.load(offsets + segment + half) <= edge, segment + half, segment)
        span -= half
    cell = tl.load(sequence + segment, live, other=0).to(tl.int64) * relations + tl.load(relation + edge, live, other=0)
    tl.store(edge_segment + edge, segment, live)
    tl.store(edge_logit + edge, tl.load(scores + cell, live, other=0.0), live)


@triton.jit
def chunk_start(
    chunk: tl.tensor, offsets: tl.tensor, edge_segment: tl.tensor, edges: tl.tensor, CHUNK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Each chunk's first edge, and the long segment that is cut there, or -1."""
    edge = chunk * CHUNK
    live = edge < edges
    segment = tl.load(edge_segment + edge, live, other=0)
    start = tl.load(offsets + segment, live, other=0).to(tl.int64)
    long = tl.load(offsets + segment + 1, live, other=0) - start > CHUNK
    return tl.where(live, tl.where(long, edge, start), edges), tl.where(long & (start < edge), segment, -1)


@triton.jit
def join(
    peak: tl.tensor, total: tl.tensor, other_peak: tl.tensor, other_total: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The peak and total of two softmaxes taken as one, and the share of each in the joint mean, as columns."""
    top = tl.maximum(peak, other_peak)
    mass = total * tl.exp(peak - top)
    other_mass = other_total * tl.exp(other_peak - top)
    # The sum is at least 1 unless both are empty.
    scale = 1.0 / tl.maximum(mass + other_mass, 1.0)
    return top, mass + other_mass, (mass * scale)[:, None], (other_mass * scale)[:, None]


@triton.jit(do_not_specialize=["offsets", "entity", "relation", "previous_row", "edges"])
def sum_chunks(
    offsets: tl.tensor,
    entity: tl.tensor,
    relation: tl.tensor,
    previous_row: tl.tensor,
    entity_table: tl.tensor,
    relation_table: tl.tensor,
    previous: tl.tensor,
    edge_segment: tl.tensor,
    edge_logit: tl.tensor,
    out: tl.tensor,
    out_softmax: tl.tensor,
    pieces: tl.tensor,
    piece_softmax: tl.tensor,
    edges: tl.tensor,
    CHUNK: tl.constexpr,
    ROWS: tl.constexpr,
    FACT: tl.constexpr,
    FACT_BLOCK: tl.constexpr,
    STATE: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> None:
    """Walks ROWS chunks side by side, an edge of each a step. Writes short segments to `out`, and pieces to `pieces`.

    Each row of the tile has its own sums, so no step needs a reduction across threads, a matrix product or an atomic.
    """
    chunk = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    start, cut_at_start = chunk_start(chunk, offsets, edge_segment, edges, CHUNK)
    end, cut_at_end = chunk_start(chunk + 1, offsets, edge_segment, edges, CHUNK)
    length = (end - start).to(tl.int32)

    peak = tl.full([ROWS], LOWEST, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    fact_mean = tl.zeros([ROWS, FACT_BLOCK], tl.float32)
    state_mean = tl.zeros([ROWS, STATE_BLOCK], tl.float32)
    steps = tl.max(length, axis=0)
    step = 0
    while step < steps:
        edge = start + step
        live = step < length
        fact, state = load_features(
            edge, live, entity, relation, previous_row, entity_table, relation_table, previous,
            FACT, FACT_BLOCK, STATE, STATE_BLOCK,
        )  # fmt: skip
        peak, total, old, new = join(peak, total, tl.load(edge_logit + edge, live, other=0.0), 1.0)
        fact_mean = old * fact_mean + new * fact
        state_mean = old * state_mean + new * state

        step += 1
        segment = tl.load(edge_segment + edge, live, other=-1)
        done = segment != tl.load(edge_segment + edge + 1, step < length, other=-1)
        cut = (segment == cut_at_start) | (segment == cut_at_end)
        store_halves(out, segment, done & ~cut, fact_mean, state_mean, FACT, STATE)
        store_softmax(out_softmax, segment, done & ~cut, peak, total)
        slot = 2 * chunk + (segment != cut_at_start).to(tl.int64)
        store_halves(pieces, slot, done & cut, fact_mean, state_mean, FACT, STATE)
        store_softmax(piece_softmax, slot, done & cut, peak, total)

        peak = tl.where(done, LOWEST, peak)
        total = tl.where(done, 0.0, total)
        # A share of zero would not stop a NaN from reaching the next segment.
        fact_mean = tl.where(done[:, None], 0.0, fact_mean)
        state_mean = tl.where(done[:, None], 0.0, state_mean)


@triton.jit
def store_softmax(softmax: tl.tensor, row: tl.tensor, live: tl.tensor, peak: tl.tensor, total: tl.tensor) -> None:
    """The two are stored separately: peak + log(total) would keep only three decimals beside a score of 1e4."""
    pointer = softmax + 2 * row.to(tl.int64)
    tl.store(pointer, peak, live)
    tl.store(pointer + 1, total, live)


@triton.jit(do_not_specialize=["offsets", "segments"])
def merge_pieces(
    offsets: tl.tensor,
    pieces: tl.tensor,
    piece_softmax: tl.tensor,
    out: tl.tensor,
    out_softmax: tl.tensor,
    segments: tl.tensor,
    CHUNK: tl.constexpr,
    ROWS: tl.constexpr,
    FACT: tl.constexpr,
    FACT_BLOCK: tl.constexpr,
    STATE: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> None:
    """Of ROWS segments, writes those that `sum_chunks` left: the empty ones, then each long one, ROWS pieces a step."""
    group = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    inside = group < segments
    length = tl.load(offsets + group + 1, inside, other=0) - tl.load(offsets + group, inside, other=0)
    zeros = tl.zeros([ROWS], tl.float32)
    no_facts = tl.zeros([ROWS, FACT_BLOCK], tl.float32)
    no_states = tl.zeros([ROWS, STATE_BLOCK], tl.float32)
    store_halves(out, group, inside & (length == 0), no_facts, no_states, FACT, STATE)
    store_softmax(out_softmax, group, inside & (length == 0), zeros, zeros)

    segment = tl.min(tl.where(length > CHUNK, group, segments), axis=0)
    while segment < segments:
        first = tl.load(offsets + segment).to(tl.int64) // CHUNK
        last = (tl.load(offsets + segment + 1).to(tl.int64) - 1) // CHUNK
        peak = tl.full([ROWS], LOWEST, tl.float32)
        total = zeros
        fact_mean = no_facts
        state_mean = no_states
        base = first
        while base <= last:
            chunk = base + tl.arange(0, ROWS)
            live = chunk <= last
            slot = 2 * chunk + (chunk == first).to(tl.int64)
            piece_peak = tl.load(piece_softmax + 2 * slot, live, other=LOWEST)
            piece_total = tl.load(piece_softmax + 2 * slot + 1, live, other=0.0)
            peak, total, old, new = join(peak, total, piece_peak, piece_total)
            fact = load_rows(pieces, slot, live, FACT + STATE, FACT, FACT_BLOCK)
            state = load_rows(pieces + FACT, slot, live, FACT + STATE, STATE, STATE_BLOCK)
            fact_mean = old * fact_mean + new * fact
            state_mean = old * state_mean + new * state
            base += ROWS

        top = tl.max(peak, axis=0)
        mass = total * tl.exp(peak - top)
        whole = tl.sum(mass, axis=0)
        share = (mass / whole)[:, None]
        row = segment + tl.arange(0, 1)
        fact_row = tl.sum(share * fact_mean, axis=0)[None, :]
        state_row = tl.sum(share * state_mean, axis=0)[None, :]
        store_halves(out, row, row < segments, fact_row, state_row, FACT, STATE)
        store_softmax(out_softmax, row, row < segments, top, whole)
        segment = tl.min(tl.where((length > CHUNK) & (group > segment), group, segments), axis=0)
