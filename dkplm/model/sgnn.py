"""The dynamic knowledge context encoder (Eq. 4-9): a graph network whose attention the text steers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dkplm.batching.batch import Batch, Block
from dkplm.model.config import DkplmConfig
from dkplm.model.preset import PresetLinear
from dkplm.model.scorers import NamedScorer, PaperScorer
from dkplm.model.summary import Summary
from dkplm.model.vectors import Tables
from dkplm_kernels import sgnn_aggregate


class RelationScores(NamedTuple):
    """One S-GNN layer's attention logits. `sgnn_weights` turns them into importances."""

    table: Tensor
    """[queries, signed relations], in fp32."""
    rows: Tensor
    """[segments]: the row that each segment of the layer's block reads."""


class SgnnLayer(nn.Module):
    """Eq. 4-6 for one block. The layer below, [its segments, entity] -> [segments, entity].

    W is linear and the weights sum to one, so W is applied once a node, after the sum.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.config = config
        self.scorer = PaperScorer(config) if config.knowledge == "attention" and config.scorer == "paper" else None
        # It starts as the mean of the two halves, which keeps a new S-GNN's output in TransE's space.
        self.message = PresetLinear(2 * config.entity_size, config.entity_size, gain=0.5)

    def forward(self, previous: Tensor | None, scores: RelationScores, block: Block, tables: Tables) -> Tensor:
        summed = sgnn_aggregate(
            block.offsets,
            scores.rows,
            block.entity,
            block.relation,
            scores.table,
            tables.entity,
            tables.relation,
            previous,
            block.previous_row,
            backend=self.config.kernel,
        )
        return self.message(summed.to(self.message.weight.dtype))


class Sgnn(nn.Module):
    """Eq. 9. The text encoder's states [T, hidden] -> one vector a mention [M, entity], and each layer's scores.

    With no layers it gives the TransE vector alone, as ERNIE does.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.scorer = NamedScorer(config) if config.has_named_scorer else None
        self.layers = nn.ModuleList(SgnnLayer(config) for _ in range(config.subgraph_hops))
        self.norm = nn.LayerNorm(config.entity_size)
        self.summary = Summary(config) if config.has_summaries else None
        """The encoder calls it, long before the layers."""

    def _scores(
        self, tokens: Tensor, batch: Batch, tables: Tables, keys: Tensor | None
    ) -> tuple[tuple[RelationScores, ...], Tensor]:
        rows, sequences = [block.sequence for block in batch.blocks], len(batch.first_tokens)
        scorers = [layer.scorer for layer in self.layers if isinstance(layer.scorer, PaperScorer)]
        if self.scorer is not None and keys is not None:
            table, tokens = self.scorer(tokens, batch, keys[: len(tables.relation)])
            by_layer, depths = [table] * len(rows), self.scorer.depths
            # Below the top layer, one node can serve several mentions, so it takes its sequence's query for that hop.
            for depth in range(1, depths):
                rows[-2 - depth] = rows[-2 - depth] + depth * sequences
            rows[-1] = torch.arange(depths * sequences, len(table), dtype=torch.int32, device=tokens.device)
        elif scorers:
            text = tokens.index_select(0, batch.first_tokens)
            by_layer = [scorer(text, tables.relation) for scorer in scorers]
        else:
            by_layer = [tokens.new_zeros(sequences, len(tables.relation), dtype=torch.float32)] * len(rows)
        return tuple(map(RelationScores, by_layer, rows)), tokens

    def forward(
        self, tokens: Tensor, batch: Batch, tables: Tables, keys: Tensor | None
    ) -> tuple[Tensor, tuple[RelationScores, ...], Tensor]:
        """`keys` are the relation keys, which only the named scorer reads. The tokens come back, for the next layer."""
        if len(batch.blocks) != len(self.layers):
            raise ValueError(
                f"The batch has subgraphs of {len(batch.blocks)} hops. The model needs {len(self.layers)}."
            )
        entities, (scores, tokens) = None, self._scores(tokens, batch, tables, keys)
        for layer, of_layer, block in zip(self.layers, scores, batch.blocks, strict=True):
            entities = layer(entities, of_layer, block, tables)
        roots = tables.entity.index_select(0, batch.roots).to(tokens.dtype) if entities is None else entities
        return self.norm(roots.index_select(0, batch.mention_root)), scores, tokens
