"""The public functions: they check their arguments once, and choose a backend."""

import torch
from torch import Tensor

from dkplm_kernels.backend import resolve_backend
from dkplm_kernels.sgnn import ops, reference


def sgnn_aggregate(
    offsets: Tensor,
    sequence: Tensor,
    entity: Tensor,
    relation: Tensor,
    scores: Tensor,
    entity_table: Tensor,
    relation_table: Tensor,
    previous: Tensor | None = None,
    previous_row: Tensor | None = None,
    *,
    backend: str = "auto",
) -> Tensor:
    """Eq. 4-6 of one S-GNN layer, before W. For segment s, over its edges e in offsets[s]:offsets[s + 1]:

        a      = softmax_e(scores[sequence[s], relation[e]])
        out[s] = concat(sum_e a[e] * (entity_table[entity[e]] + relation_table[relation[e]]),
                        sum_e a[e] * previous[previous_row[e]])

    Gradients go to `scores` and `previous`. An empty segment gives zeros. Indices are int32 or int64. Their values
    are not checked, as that would make the host wait for the GPU.

    Args:
        offsets: [segments + 1], rising from 0 to the number of edges.
        sequence: [segments], each segment's row of `scores`.
        entity: [edges], rows of `entity_table`.
        relation: [edges], rows of `relation_table` and columns of `scores`.
        scores: [sequences, relations], finite. They and all sums are widened to fp32.
        entity_table: [entities, width], frozen.
        relation_table: [relations, width], frozen, one row a signed relation.
        previous: [rows, previous width], the last layer's output. Without it, `entity_table[entity[e]]` stands in.
        previous_row: [edges], rows of `previous`.
        backend: "auto", "triton" or "reference".

    Returns:
        [segments, width + previous width], in the dtype of `previous`, or else of `entity_table`.
    """
    _check_edges(offsets, sequence, relation, scores, entity=entity, previous_row=previous_row)
    _check_tables(scores, entity_table, relation_table, previous)
    if (previous is None) != (previous_row is None):
        raise ValueError("only one of previous and previous_row was given. Give both or neither.")
    tables = entity_table.detach(), relation_table.detach()
    arguments = offsets, sequence, entity, relation, _widen(scores), *tables, previous, previous_row
    if resolve_backend(backend, scores.device) == "reference":
        return reference.aggregate(*arguments)
    if torch.float64 in (scores.dtype, entity_table.dtype, relation_table.dtype, getattr(previous, "dtype", None)):
        raise ValueError("the Triton backend sums in fp32 and takes no float64. Use the reference backend.")
    return ops.sgnn_forward(*arguments)[0]


def sgnn_weights(offsets: Tensor, sequence: Tensor, relation: Tensor, scores: Tensor) -> Tensor:
    """The attention weights `a` that `sgnn_aggregate` uses for the same arguments: [edges], in fp32."""
    _check_edges(offsets, sequence, relation, scores)
    return reference.weights(offsets, sequence, relation, _widen(scores))


def _widen(scores: Tensor) -> Tensor:
    return scores if scores.dtype == torch.float64 else scores.float()


def _check_edges(offsets: Tensor, sequence: Tensor, relation: Tensor, scores: Tensor, **others: Tensor | None) -> None:
    if scores.ndim != 2 or not scores.is_floating_point():
        raise ValueError(f"scores is {_describe(scores)}. It must be floating-point, [sequences, relations].")
    per_edge = {name: index for name, index in others.items() if index is not None}
    for name, index in {"offsets": offsets, "sequence": sequence, "relation": relation, **per_edge}.items():
        if index.ndim != 1 or index.dtype not in (torch.int32, torch.int64) or index.device != scores.device:
            raise ValueError(f"{name} is {_describe(index)}. It must be an int32 or int64 vector on {scores.device}.")
    if offsets.shape[0] != sequence.shape[0] + 1:
        raise ValueError(f"offsets has {len(offsets)} items. It must have one more than sequence's {len(sequence)}.")
    for name, index in per_edge.items():
        if index.shape != relation.shape:
            raise ValueError(f"{name} has {len(index)} items and relation has {len(relation)}. Give one an edge.")


def _check_tables(scores: Tensor, entity_table: Tensor, relation_table: Tensor, previous: Tensor | None) -> None:
    for name, table in {"entity_table": entity_table, "relation_table": relation_table, "previous": previous}.items():
        if table is not None and (table.ndim != 2 or not table.is_floating_point() or table.device != scores.device):
            raise ValueError(f"{name} is {_describe(table)}. It must be a floating-point matrix on {scores.device}.")
    if relation_table.shape != (shape := (scores.shape[1], entity_table.shape[1])):
        raise ValueError(
            f"relation_table is {_describe(relation_table)}. It must be {list(shape)}: "
            "a row for each column of scores, as wide as entity_table."
        )


def _describe(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)} on {tensor.device}"
