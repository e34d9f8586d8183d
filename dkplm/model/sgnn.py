"""The dynamic knowledge context encoder (Eq. 4-9): a graph network whose attention the text steers."""

import torch
from torch import Tensor, nn

from dkplm.model.batch import Batch, Block
from dkplm.model.config import DkplmConfig
from dkplm.model.preset import PresetLinear
from dkplm.model.vectors import Tables
from dkplm_kernels import sgnn_aggregate


class RelationScorer(nn.Module):
    """Eq. 7-8. Text [B, hidden] -> a score for every signed relation, [B, relations], in fp32.

    A key depends on the signed relation alone, so q·(W r + b) is (q W)·r plus a term that the softmax cancels.
    `key.weight` is the transpose of the paper's key matrix.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.query = nn.Linear(config.hidden_size, config.entity_size)
        self.key = PresetLinear(config.entity_size, config.entity_size, gain=1)

    def forward(self, text: Tensor, relation_table: Tensor) -> Tensor:
        query = self.key(torch.tanh(self.query(text)))
        with torch.autocast(text.device.type, enabled=False):
            return query.float() @ relation_table.float().T


class SgnnLayer(nn.Module):
    """Eq. 4-6 for one block. The layer below, [its segments, entity] -> [segments, entity], and the scores.

    W is linear and the weights sum to one, so W is applied once a node, after the sum.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.config = config
        self.scorer = RelationScorer(config) if config.knowledge == "attention" else None
        # It starts as the mean of the two halves, which keeps a new S-GNN's output in TransE's space.
        self.message = PresetLinear(2 * config.entity_size, config.entity_size, gain=0.5)

    def forward(self, previous: Tensor | None, text: Tensor, block: Block, tables: Tables) -> tuple[Tensor, Tensor]:
        if self.scorer is None:
            scores = text.new_zeros(len(text), len(tables.relation), dtype=torch.float32)
        else:
            scores = self.scorer(text, tables.relation)
        summed = sgnn_aggregate(
            block.offsets,
            block.sequence,
            block.entity,
            block.relation,
            scores,
            tables.entity,
            tables.relation,
            previous,
            block.previous_row,
            backend=self.config.kernel,
        )
        return self.message(summed.to(text.dtype)), scores


class Sgnn(nn.Module):
    """Eq. 9. The first tokens' states [B, hidden] -> one vector a mention [M, entity], and each layer's scores.

    With no layers it gives the TransE vector alone, as ERNIE does.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(SgnnLayer(config) for _ in range(config.subgraph_hops))
        self.norm = nn.LayerNorm(config.entity_size)

    def forward(self, text: Tensor, batch: Batch, tables: Tables) -> tuple[Tensor, tuple[Tensor, ...]]:
        if len(batch.blocks) != len(self.layers):
            raise ValueError(
                f"The batch has subgraphs of {len(batch.blocks)} hops. The model needs {len(self.layers)}."
            )
        entities, all_scores = None, []
        for layer, block in zip(self.layers, batch.blocks, strict=True):
            entities, scores = layer(entities, text, block, tables)
            all_scores.append(scores)
        roots = tables.entity.index_select(0, batch.roots).to(text.dtype) if entities is None else entities
        return self.norm(roots.index_select(0, batch.mention_root)), tuple(all_scores)
