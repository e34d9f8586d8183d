"""What a family of backbones provides."""

import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn
from transformers import PreTrainedConfig

from dkplm.model.aggregator import Aggregator
from dkplm.model.config import DkplmConfig
from dkplm.model.text_encoder import InputEmbeddings, TextLayer


class Family(ABC):
    name: ClassVar[str]
    """As in `dkplm.core.backbones.FAMILIES`."""
    embeddings: ClassVar[type[InputEmbeddings]]
    layer: ClassVar[type[TextLayer]]
    aggregator: ClassVar[type[Aggregator]]
    auto_class: ClassVar[str] = "AutoModelForMaskedLM"
    """The class of transformers that loads a checkpoint with all its pre-training heads."""
    renames: ClassVar[tuple[tuple[str, str], ...]]
    """Substitutions, applied in order, from that class's weight names to those of `DkplmForPreTraining`.

    Weights named `query`, `key` and `value` are then joined as `qkv`.
    """

    @abstractmethod
    def settings(self, backbone: PreTrainedConfig) -> dict[str, Any]:
        """The fields of `DkplmConfig` that the backbone decides. Raises ValueError for a variant that we cannot run."""

    def final_norm(self, config: DkplmConfig) -> nn.Module | None:
        """The norm after the last layer, which a family has if its layers normalise their inputs."""
        return None

    def head_activation(self, config: DkplmConfig) -> str:
        """transformers' name for the activation in the MLM head."""
        return config.hidden_act

    def our_name(self, name: str) -> str | None:
        """None for a weight that we have no use for, and for the decoder, which `load_backbone` finds itself."""
        for pattern, replacement in self.renames:
            name = re.sub(pattern, replacement, name)
        return name if name.startswith(("dkplm.", "mlm_head.", "nsp_head.")) else None

    def complete(self, weights: dict[str, Tensor], config: DkplmConfig) -> None:  # noqa: B027
        """Adds the weights that our model has and the family lacks by design."""
