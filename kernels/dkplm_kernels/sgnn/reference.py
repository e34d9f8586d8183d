"""The S-GNN aggregation in plain PyTorch: what the kernels are tested against, and the path that a CPU trains on."""

import torch
from torch import Tensor
from torch.nn import functional


def weights(offsets: Tensor, sequence: Tensor, relation: Tensor, scores: Tensor) -> Tensor:
    """Eq. 6's softmax over each segment's edges: [edges]."""
    segment = torch.repeat_interleave(offsets.diff().long(), output_size=relation.shape[0])
    # The gradient of index_select is summed in a fixed order on a CPU, and that of scores[i, j] is not.
    logits = scores.flatten().index_select(0, (sequence.long() * scores.shape[1])[segment] + relation)
    peak = logits.new_full(sequence.shape, -torch.inf).scatter_reduce(0, segment, logits.detach(), "amax")
    mass = (logits - peak[segment]).exp()
    # A hub's terms are added one after another, so in fp32 its weights would not sum to one.
    total = torch.zeros_like(peak, dtype=torch.float64).index_add(0, segment, mass.double()).to(mass.dtype)
    return mass / total.index_select(0, segment)


def aggregate(
    offsets: Tensor,
    sequence: Tensor,
    entity: Tensor,
    relation: Tensor,
    scores: Tensor,
    entity_table: Tensor,
    relation_table: Tensor,
    previous: Tensor | None,
    previous_row: Tensor | None,
) -> Tensor:
    """Eq. 4-6 before W, summed in the dtype of `scores`: [segments, width + previous width]."""
    attention = weights(offsets, sequence, relation, scores)

    def weighted_sum(table: Tensor, rows: Tensor) -> Tensor:
        table, starts = table.to(scores.dtype), offsets[:-1].to(rows.dtype)
        return functional.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=attention)

    dtype = (entity_table if previous is None else previous).dtype
    if entity_table.dtype != scores.dtype:
        # Widen only the rows in use: the table may hold millions.
        entity_table = entity_table.index_select(0, entity)
        entity = torch.arange(entity.shape[0], device=entity.device)
    neighbours = weighted_sum(entity_table, entity)
    states = neighbours if previous is None or previous_row is None else weighted_sum(previous, previous_row)
    return torch.cat([neighbours + weighted_sum(relation_table, relation), states], dim=1).to(dtype)
