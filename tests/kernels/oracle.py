"""The paper's Eq. 4-8 as written, one edge at a time, in fp64. It shares no code and no shortcut with the product."""

import torch


def attend(messages, logits, width):
    """Eq. 6 for one entity. With no neighbours it gives zeros."""
    if not messages:
        return torch.zeros(width, dtype=torch.float64)
    return torch.softmax(torch.stack(logits), dim=0) @ torch.stack(messages)


def edges_of(offsets, entity, relation, entity_table, relation_table, previous, previous_row):
    """For each segment, a list of (signed relation's index, its vector r, Eq. 4's [n + r; n^(i-1)])."""
    relation_table = relation_table.double()
    states, state_row = (entity_table, entity) if previous is None else (previous.double(), previous_row)
    for start, end in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        edges = []
        for edge in range(start, end):
            n, r = entity_table[int(entity[edge])].double(), relation_table[int(relation[edge])]
            edges.append((int(relation[edge]), r, torch.cat([n + r, states[int(state_row[edge])].double()])))
        yield edges


def stack(rows, width):
    return torch.stack(rows) if rows else torch.zeros(0, width, dtype=torch.float64)


def sgnn_layer(
    offsets,
    sequence,
    entity,
    relation,
    text,
    entity_table,
    relation_table,
    previous=None,
    previous_row=None,
    *,
    weight,
    query_weight,
    query_bias,
    key_weight,
    key_bias,
):
    """One whole S-GNN layer, on a CPU: [segments, len(weight)]. Gradients reach every floating-point argument.

    `text` is [sequences, hidden], the paper's s. `relation_table` has a row for each signed relation: r, -r or zero.
    Matrices are [outputs, inputs], as in nn.Linear: `weight` is Eq. 4's, `query_*` Eq. 7's and `key_*` Eq. 8's.
    """
    weight, key_weight, key_bias = weight.double(), key_weight.double(), key_bias.double()
    segments = edges_of(offsets, entity, relation, entity_table, relation_table, previous, previous_row)
    rows = []
    for row, edges in zip(sequence.tolist(), segments, strict=True):
        query = torch.tanh(query_weight.double() @ text[row].double() + query_bias.double())  # Eq. 7
        messages = [weight @ features for _, _, features in edges]  # Eq. 4
        keys = [key_weight @ r + key_bias for _, r, _ in edges]  # Eq. 8
        rows.append(attend(messages, [key @ query for key in keys], len(weight)))  # Eq. 5 and 6
    return stack(rows, len(weight))


def sgnn_aggregate(
    offsets, sequence, entity, relation, scores, entity_table, relation_table, previous=None, previous_row=None
):
    """The same with the scores given and without W, which is what the op of this name computes."""
    width = entity_table.shape[1] + (entity_table if previous is None else previous).shape[1]
    scores = scores.double()
    segments = edges_of(offsets, entity, relation, entity_table, relation_table, previous, previous_row)
    rows = [
        attend([features for _, _, features in edges], [scores[row, column] for column, _, _ in edges], width)
        for row, edges in zip(sequence.tolist(), segments, strict=True)
    ]
    return stack(rows, width)
