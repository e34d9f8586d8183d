"""What a task's head reads and gives. Importing this does not import torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from dkplm.model.config import DkplmConfig
    from dkplm.model.encoder import DkplmPreTrainedModel

_PROBLEM_TYPES = {
    "class": "single_label_classification",
    "labels": "multi_label_classification",
    "score": "regression",
    "tags": "single_label_classification",
    "span": None,
}


@dataclass(frozen=True)
class Head:
    gives: Literal["class", "labels", "score", "tags", "span"]
    """One class, any number of labels or a score for a row; a class for each word; or a span's first and last token."""
    marks: tuple[str, ...] = ()
    """What each marked span is called. The head reads their opening markers."""
    numbers: int = 0
    """How many numbers are joined to what it reads."""

    @property
    def reads_words(self) -> bool:
        """Whether it reads each word or token, and not a whole row at once."""
        return self.gives in ("tags", "span")

    @property
    def pipeline(self) -> str | None:
        """The one of transformers' pipelines that serves it, if any does."""
        return {"tags": "token-classification", "span": None}.get(self.gives, "text-classification")

    def model_class(self) -> "type[DkplmPreTrainedModel]":
        from dkplm.model.task_heads import DkplmForClassification, DkplmForQuestionAnswering

        return DkplmForQuestionAnswering if self.gives == "span" else DkplmForClassification

    def config_fields(self, config: "DkplmConfig", labels: list[str]) -> dict[str, Any]:
        """The fields that shape the head, for a model whose encoder `config` describes."""
        # An entity enters its mention's token after attention, so only a later layer can carry it to the first token.
        has_one_aggregator = config.knowledge != "none" and config.num_hidden_layers - config.text_layers == 1
        return {
            "problem_type": _PROBLEM_TYPES[self.gives],
            "id2label": dict(enumerate(["start", "end"] if self.gives == "span" else labels)),
            "label2id": {label: number for number, label in enumerate(labels)},
            "markers": 2 * len(self.marks),
            "readout_tokens": max(len(self.marks), 1),
            "numbers": self.numbers,
            "pools_entities": has_one_aggregator and not (self.marks or self.reads_words),
        }
