"""The model's shape, and what it was made from."""

from typing import Any

from transformers import PreTrainedConfig

from dkplm.core.errors import DkplmError

FORMAT_VERSION = 2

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


class DkplmConfig(PreTrainedConfig):
    """The fields in BACKBONE_FIELDS mean what they do in `BertConfig`."""

    model_type = "dkplm"

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = 0

    format_version: int = FORMAT_VERSION
    backbone: str = ""
    first_position: int = 0
    """RoBERTa counts positions from 2."""
    nsp: bool = False
    selection_loss: bool = False
    """Whether pre-training also rewards attention to the facts that join two of a text's entities."""
    text_layers: int = 5
    """The lower layers, which form the text encoder. The rest are aggregators."""
    knowledge: str = "attention"
    """attention, mean, static or none."""
    hops: int = 2
    max_neighbours: int = 20
    entity_size: int = 100
    entity_heads: int = 4
    kernel: str = "auto"
    """The backend of `sgnn_aggregate`."""

    vector_space: str | None = None
    """The fingerprint of the space that the weights were trained in."""
    graph: dict[str, Any] | None = None
    """Where the graph was, and its fingerprint."""

    markers: int = 0
    """Tokens such as [ENT]. Their ids follow the vocabulary's, so no text can spell one."""
    readout_tokens: int = 1
    """How many tokens' states are concatenated for one prediction."""
    numbers: int = 0
    """How many numeric columns are joined to them."""
    task: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version == 1:
            self._upgrade_from_1(kwargs)
        super().__post_init__(**kwargs)
        if self.format_version != FORMAT_VERSION:
            raise DkplmError(
                f"The model has format version {self.format_version}, and we read {FORMAT_VERSION}. Upgrade dkplm."
            )

    def _upgrade_from_1(self, retired: dict[str, Any]) -> None:
        self.format_version = 2
        self.readout_tokens = retired.pop("anchors", 1)

    @property
    def max_tokens(self) -> int:
        """The most tokens that a sequence can hold."""
        return self.max_position_embeddings - self.first_position

    @property
    def subgraph_hops(self) -> int:
        """How many S-GNN layers there are, and so how many blocks a batch needs."""
        return self.hops if self.knowledge in ("attention", "mean") else 0
