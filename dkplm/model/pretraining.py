"""The pre-training heads and their losses (Eq. 11-12)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init
from transformers.activations import ACT2FN
from transformers.utils import ModelOutput

from dkplm.model.batch import DEA_GROUPS, IGNORED, Batch, PretrainingLabels
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel, DkplmPreTrainedModel
from dkplm.model.vocabulary_loss import vocabulary_loss
from dkplm_kernels import sgnn_weights


class Transform(nn.Module):
    """LayerNorm(gelu(W x + b)). [rows, hidden] -> [rows, hidden]."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.activation = ACT2FN[config.hidden_act]
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.norm(self.activation(self.dense(hidden)))


class MlmHead(nn.Module):
    """The masked tokens' states [P, hidden] -> their summed loss. It decodes with the word embeddings."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.transform = Transform(config)
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))

    def forward(self, hidden: Tensor, words: Tensor, labels: Tensor) -> Tensor:
        return vocabulary_loss(self.transform(hidden), words, self.bias, labels)


class DeaHead(nn.Module):
    """The mentions' token states [D, hidden] -> logits [D, O + N]: dot products with the candidates' vectors."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.transform = Transform(config)
        self.projection = nn.Linear(config.hidden_size, config.entity_size)

    def forward(self, hidden: Tensor, entity_table: Tensor, labels: PretrainingLabels) -> Tensor:
        guess = self.projection(self.transform(hidden)).float()
        own = entity_table[labels.own[labels.dea_sequence]].float()
        logits = torch.cat([(own * guess[:, None]).sum(2), guess @ entity_table[labels.negatives].float().T], dim=1)
        return logits.masked_fill(labels.excluded[labels.dea_sequence], -torch.inf)


class NspHead(nn.Module):
    """The first tokens' states [B, hidden] -> logits [B, 2]."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.pooler = nn.Linear(config.hidden_size, config.hidden_size)
        self.classifier = nn.Linear(config.hidden_size, 2)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.classifier(torch.tanh(self.pooler(hidden))).float()


@dataclass
class PretrainingOutput(ModelOutput):
    loss: Tensor | None = None
    """The sum of the losses, each a mean over this batch."""
    sums: dict[str, Tensor] | None = None
    """Losses and right answers, not yet divided, so that a caller can take means over several batches."""


class DkplmForPreTraining(DkplmPreTrainedModel):
    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
        self.dkplm = DkplmModel(config)
        self.mlm_head = MlmHead(config)
        self.dea_head = None if config.knowledge == "none" else DeaHead(config)
        self.nsp_head = NspHead(config) if config.nsp else None
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, MlmHead):
            init.zeros_(module.bias)

    def forward(self, batch: Batch, labels: PretrainingLabels) -> PretrainingOutput:
        batch, labels = batch.to(self.device), labels.to(self.device)
        output = self.dkplm(batch)
        hidden = output.last_hidden_state
        masked = hidden.index_select(0, labels.mlm_token)
        sums = {"mlm_loss": self.mlm_head(masked, self.dkplm.embeddings.word.weight, labels.mlm_label)}
        loss = sums["mlm_loss"] / max(len(masked), 1)
        if self.dea_head is not None:
            table = self.dkplm.tables_like(hidden).entity
            logits = self.dea_head(hidden.index_select(0, labels.dea_token), table, labels)
            sums["dea_loss"] = F.cross_entropy(logits, labels.dea_label, reduction="sum")
            loss = loss + sums["dea_loss"] / max(len(logits), 1)
            right = (labels.dea_groups & (logits.argmax(1) == labels.dea_label)[:, None]).sum(0)
            sums |= {f"dea_accuracy_{group}": count for group, count in zip(DEA_GROUPS, right, strict=True)}
        if self.nsp_head is not None:
            logits = self.nsp_head(hidden.index_select(0, batch.first_tokens))
            sums["nsp_loss"] = F.cross_entropy(logits, labels.nsp_label, ignore_index=IGNORED, reduction="sum")
            loss = loss + sums["nsp_loss"] / (labels.nsp_label != IGNORED).sum().clamp(min=1)
        if self.config.selection_loss:
            top = batch.blocks[-1]
            weights = sgnn_weights(top.offsets, top.sequence, top.relation, output.relation_scores[-1])
            sums["selection_loss"] = -weights[labels.stated_edge].clamp(min=1e-30).log().sum()
            loss = loss + sums["selection_loss"] / max(len(labels.stated_edge), 1)
        return PretrainingOutput(loss=loss, sums=sums)
