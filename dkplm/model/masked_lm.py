"""The head that predicts a masked word, and the model that `AutoModelForMaskedLM` gives."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init
from transformers.activations import ACT2FN

from dkplm.batching.batch import Batch
from dkplm.core.errors import DkplmError
from dkplm.model.backbones import family_named
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel, DkplmPreTrainedModel
from dkplm.model.task_heads import TaskOutput, mean_cross_entropy


class Transform(nn.Module):
    """LayerNorm(gelu(W x + b)). [rows, hidden] -> [rows, hidden]."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.activation = ACT2FN[family_named(config.family).head_activation(config)]
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.norm(self.activation(self.dense(hidden)))


class WordHead(nn.Module):
    """[rows, hidden] -> logits [rows, vocabulary]."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.transform = Transform(config)
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))
        self.decoder = None if config.tied_decoder else nn.Linear(config.hidden_size, config.vocab_size, bias=False)

    def init_own_weights(self) -> None:
        init.zeros_(self.bias)

    def words(self, encoder: DkplmModel) -> Tensor:
        return (self.decoder or encoder.embeddings.word).weight

    def forward(self, hidden: Tensor, encoder: DkplmModel) -> Tensor:
        return F.linear(self.transform(hidden), self.words(encoder), self.bias)


class DkplmForMaskedLM(DkplmPreTrainedModel):
    _keys_to_ignore_on_load_unexpected = [r"_head\."]  # noqa: RUF012

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
        self.dkplm = DkplmModel(config)
        self.mlm_head = WordHead(config)
        self.post_init()

    @classmethod
    def _options_for(cls, folder: Path, weights: Collection[str]) -> dict[str, Any]:
        if "mlm_head.bias" not in weights:
            raise DkplmError(f"{folder}: has no masked-LM head. Use a model pre-trained with the objective mlm.")
        return {}

    def forward(self, batch: Batch, labels: Tensor | None = None) -> TaskOutput:
        """`labels` [T], with -100 for none -> logits [T, vocabulary]."""
        logits = self.mlm_head(self.dkplm(batch).last_hidden_state, self.dkplm)
        return TaskOutput(loss=None if labels is None else mean_cross_entropy(logits, labels), logits=logits)
