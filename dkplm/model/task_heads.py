"""The fine-tuning heads. Each reads the tokens that `readouts` names: markers, first tokens or words."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.utils import ModelOutput

from dkplm.batching.batch import Batch
from dkplm.model.ask_head import AskHead
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel, DkplmPreTrainedModel
from dkplm.model.scorers import RelationQuery
from dkplm.questions.meaning import CONDITIONS
from dkplm_kernels import MentionIndex


@dataclass
class TaskOutput(ModelOutput):
    loss: Tensor | None = None
    """The mean over this batch's predictions, and zero if there are none."""
    logits: Tensor | None = None


def mean_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Over the labels that are not -100, and zero if there are none."""
    return F.cross_entropy(logits.float(), labels, reduction="sum") / (labels != -100).sum().clamp(min=1)


def _group_means(values: Tensor, sizes: Tensor) -> Tensor:
    """The mean of each run of consecutive rows, in fp32. An empty run gives zeros."""
    groups = torch.repeat_interleave(sizes, output_size=len(values))
    return MentionIndex(groups, len(sizes)).sum(values.float()) / sizes.clamp(min=1)[:, None]


class DkplmForClassification(DkplmPreTrainedModel):
    """One class, several classes or a score, as `config.problem_type` says, for each row of `readouts`."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
        self.dkplm = DkplmModel(config)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.pair_head = RelationQuery(config) if config.pair_head else None
        width = config.key_size if config.pair_head else config.readout_tokens * config.hidden_size + config.numbers
        width += config.entity_size if config.pools_entities else 0
        self.classifier = nn.Linear(width, len(config.id2label or ()))
        self.post_init()

    def forward(
        self,
        batch: Batch,
        readouts: Tensor,
        numbers: Tensor | None = None,
        labels: Tensor | None = None,
        window_counts: Tensor | None = None,
    ) -> TaskOutput:
        """`readouts` [N, config.readout_tokens] and `numbers` [N, config.numbers] -> logits [N, labels].

        With `window_counts` [N], each prediction is the mean over that many consecutive rows of `readouts`.
        """
        encoded = self.dkplm(batch, rows=readouts.flatten())
        features = encoded.last_hidden_state.unflatten(0, readouts.shape).flatten(1)
        if self.config.pools_entities:
            entities = _group_means(encoded.entity_hidden_state, batch.mention_layout.offsets.diff().long())
            # A batch that only keeps a rank in step has a sequence and no readout.
            features = torch.cat([features, entities[: len(features)].to(features)], dim=1)
        features = self.dropout(features)
        if window_counts is not None:
            features = _group_means(features, window_counts).to(features)
        if self.pair_head is not None:
            features = self.pair_head.make_query(features)
        if numbers is not None:
            features = torch.cat([features, numbers.to(features)], dim=1)
        logits = self.classifier(features).float()
        if labels is None:
            return TaskOutput(logits=logits)
        if self.config.problem_type == "multi_label_classification":
            loss = F.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        elif self.config.problem_type == "regression":
            loss = F.mse_loss(logits, labels, reduction="sum")
        else:
            loss = F.cross_entropy(logits, labels, reduction="sum")
        return TaskOutput(loss=loss / max(len(logits), 1), logits=logits)


class DkplmForTokenClassification(DkplmForClassification):
    """The same head. Where no task says what it reads, padded inputs get a prediction for every token."""


class DkplmForQuestionAnswering(DkplmPreTrainedModel):
    """Where an answer starts and ends, among each sequence's readouts."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
        self.dkplm = DkplmModel(config)
        self.classifier = nn.Linear(config.hidden_size, 2)
        self.post_init()

    def forward(self, batch: Batch, readouts: Tensor, labels: Tensor | None = None) -> TaskOutput:
        """`readouts` [N, L], padded with -1, and `labels` [N, 2], columns of `readouts` -> logits [N, L, 2]."""
        scores = self.classifier(self.dkplm(batch).last_hidden_state).float()
        logits = F.embedding(readouts.clamp(min=0), scores).masked_fill((readouts < 0)[..., None], -torch.inf)
        if labels is None:
            return TaskOutput(logits=logits)
        return TaskOutput(loss=F.cross_entropy(logits, labels, reduction="sum") / max(labels.numel(), 1), logits=logits)


class DkplmForAsking(DkplmPreTrainedModel):
    """The path that each question asks for. Its head is the one that pre-training trains."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__(config)
        self.dkplm = DkplmModel(config)
        self.ask_head = AskHead(config)
        self.post_init()

    def forward(self, batch: Batch, readouts: Tensor, labels: Tensor | None = None) -> TaskOutput:
        """`readouts` are as for `AskHead.read`, and each row of `labels` holds a question's meanings end to end."""
        logits = self.ask_head.read_batch(self.dkplm, batch, readouts)
        if labels is None:
            return TaskOutput(logits=logits.scores())
        meanings = labels.unflatten(1, (-1, 2 + self.config.question_hops + CONDITIONS))
        return TaskOutput(loss=logits.marginal_loss(meanings) / max(len(labels), 1), logits=logits.scores())
