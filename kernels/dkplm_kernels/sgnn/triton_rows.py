"""Reading and writing rows of contiguous matrices, for the forward and backward kernels.

Widths are compile-time constants, so the compiler knows each row's alignment and moves several columns at once.
"""

import triton
import triton.language as tl


@triton.jit
def row_pointers(
    matrix: tl.tensor, row: tl.tensor, live: tl.tensor, STRIDE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Pointers to the first WIDTH columns of the live rows, and their mask: [rows, BLOCK]."""
    # At most 4 columns a thread, whatever the dtype and the stride. Tiles laid out in different ways would pass
    # through shared memory each time that they met.
    column = tl.max_contiguous(tl.multiple_of(tl.arange(0, BLOCK), 4), 4)[None, :]
    return matrix + row.to(tl.int64)[:, None] * STRIDE + column, live[:, None] & (column < WIDTH)


@triton.jit
def load_rows(
    matrix: tl.tensor, row: tl.tensor, live: tl.tensor, STRIDE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """Those rows in fp32, with zeros where the mask is off."""
    pointers, mask = row_pointers(matrix, row, live, STRIDE, WIDTH, BLOCK)
    return tl.load(pointers, mask, other=0.0).to(tl.float32)


@triton.jit
def load_features(
    edge: tl.tensor,
    live: tl.tensor,
    entity: tl.tensor,
    relation: tl.tensor,
    previous_row: tl.tensor,
    entity_table: tl.tensor,
    relation_table: tl.tensor,
    previous: tl.tensor,
    FACT: tl.constexpr,
    FACT_BLOCK: tl.constexpr,
    STATE: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The halves of Eq. 4's input for those edges: the fact n + r, FACT wide, and the state n^(i-1), STATE wide."""
    neighbour = load_rows(entity_table, tl.load(entity + edge, live, other=0), live, FACT, FACT, FACT_BLOCK)
    shift = load_rows(relation_table, tl.load(relation + edge, live, other=0), live, FACT, FACT, FACT_BLOCK)
    if previous is None:
        state = neighbour
    else:
        state = load_rows(previous, tl.load(previous_row + edge, live, other=0), live, STATE, STATE, STATE_BLOCK)
    return neighbour + shift, state


@triton.jit
def store_halves(
    matrix: tl.tensor,
    row: tl.tensor,
    live: tl.tensor,
    fact: tl.tensor,
    state: tl.tensor,
    FACT: tl.constexpr,
    STATE: tl.constexpr,
) -> None:
    """Writes [fact; state] to the live rows, in the matrix's dtype."""
    pointers, mask = row_pointers(matrix, row, live, FACT + STATE, FACT, fact.shape[1])
    tl.store(pointers, fact.to(matrix.dtype.element_ty), mask)
    pointers, mask = row_pointers(matrix + FACT, row, live, FACT + STATE, STATE, state.shape[1])
    tl.store(pointers, state.to(matrix.dtype.element_ty), mask)
