"""The S-GNN layer as one would write it in PyTorch Geometric, straight from the paper."""

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptTensor
from torch_geometric.utils import softmax

from benchmarks.sgnn_workloads import Block, Layer, Problem


class SGNNConv(MessagePassing):
    def __init__(self) -> None:
        super().__init__(aggr="add")

    def forward(
        self, edge_index: Tensor, block: Block, layer: Layer, problem: Problem, previous: Tensor | None
    ) -> Tensor:
        query = functional.linear(problem.text, layer.query_weight, layer.query_bias).tanh()  # Eq. 7
        rows = block.previous_row
        out = self.propagate(
            edge_index,
            n=(problem.entity_table, None),
            query=(None, query.index_select(0, block.sequence)),
            r=problem.relation_table.index_select(0, block.relation),
            state=None if previous is None or rows is None else previous.index_select(0, rows),
            layer=layer,
        )
        return out.to(query.dtype)

    def message(
        self, n_j: Tensor, query_i: Tensor, r: Tensor, state: OptTensor, layer: Layer, index: Tensor, size_i: int
    ) -> Tensor:
        hidden = functional.linear(torch.cat([n_j + r, n_j if state is None else state], dim=1), layer.weight)  # Eq. 4
        key = functional.linear(r, layer.key_weight, layer.key_bias)  # Eq. 8
        logits = (key * query_i).sum(dim=1, dtype=torch.float32)
        return softmax(logits, index, num_nodes=size_i)[:, None] * hidden  # Eq. 6
