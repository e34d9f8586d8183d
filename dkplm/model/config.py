"""The model's settings, as transformers takes them."""

from pathlib import Path
from typing import Any, Self

from transformers import PreTrainedConfig

from dkplm.saved.settings import FORMAT_VERSION, Settings

BACKBONE_FIELDS = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
    "max_position_embeddings",
    "type_vocab_size",
    "initializer_range",
    "layer_norm_eps",
    "pad_token_id",
)


class DkplmConfig(Settings, PreTrainedConfig):
    model_type = "dkplm"

    # The layers read it a hundred times a pass, and transformers' own method looks for aliases, of which it has none.
    __getattribute__ = object.__getattribute__

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version == 1:
            self._upgrade_from_1(kwargs)
        super().__post_init__(**kwargs)
        self.check_version()
        self.format_version = FORMAT_VERSION

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.from_pretrained(folder)

    def _upgrade_from_1(self, retired: dict[str, Any]) -> None:
        self.readout_tokens = retired.pop("anchors", 1)
        self.scorer = "paper"
        self.family = "roberta" if self.first_position else "bert"
        selection = retired.pop("selection_loss", False)
        if selection and self.task is None:
            # Of the objectives of format 1, only this one taught the graph's facts.
            self.pretraining_graph = self.graph
        trained = {"mlm": True, "dea": self.knowledge != "none", "nsp": self.nsp, "selection": selection}
        self.objectives = [name for name, was in trained.items() if was]
