"""The model's shape, and what it was made from."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from dkplm.core.errors import DkplmError
from dkplm.data.files import read_json

FORMAT_VERSION = 3


@dataclass(kw_only=True, repr=False, eq=False)
class Settings:
    """The fields of `DkplmConfig`. Those of the first group mean what they do in `BertConfig`."""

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
    family: str = "bert"
    """The backbone's module in `dkplm.model.backbones`."""
    family_settings: dict[str, Any] | None = None
    """What only that module reads."""
    gated: bool = False
    """Whether the feed-forward network has a gate, which doubles its first matrix."""
    attention_windows: list[int | None] | None = None
    """For each layer, how many tokens to each side attention reaches. None is no limit."""
    first_position: int = 0
    """RoBERTa counts positions from 2."""
    nsp: bool = False
    """Whether the backbone was trained with next-sentence prediction."""
    trained_pooler: bool = True
    """False if the NSP head's pooler was made anew, and so may have had no pair to learn from."""
    tied_decoder: bool = True
    """Whether the MLM head decodes with the word embeddings."""
    objectives: list[str] | None = None
    """What the weights were pre-trained with. None for a plain backbone."""
    text_layers: int = 5
    """The lower layers, which form the text encoder. The rest are aggregators."""
    knowledge: str = "attention"
    """attention, mean, static or none."""
    scorer: str = "named"
    """What gives attention its scores: named or paper."""
    summary: str = "none"
    """What a mention's token is told of its entity before the first layer: relations or none."""
    hops: int = 2
    max_neighbours: int = 20
    question_hops: int = 0
    """The most hops of the questions that the model was trained to read, or 0 if it was trained on none."""
    entity_size: int = 100
    entity_heads: int = 4
    kernel: str = "auto"
    """The backend of every op in `dkplm_kernels`. "reference" also turns flash attention off."""

    precision: str = "fp32"
    """What the weights were last trained in: fp32, bf16 or fp8."""

    vector_space: str | None = None
    """The fingerprint of the space that the weights were trained in."""
    graph: dict[str, Any] | None = None
    """Where the graph was, and its fingerprint."""
    pretraining_graph: dict[str, Any] | None = None
    """The graph whose facts pre-training saw, in the form of `graph`. Relation rows that it answers are not scored."""
    earlier_graphs: list[dict[str, Any]] | None = None
    """The same for the other graphs of earlier pre-training, where it went on from another run's weights."""

    markers: int = 0
    """Tokens such as [ENT]. Their ids follow the vocabulary's, so no text can spell one."""
    readout_tokens: int = 1
    """How many tokens' states are concatenated for one prediction."""
    numbers: int = 0
    """How many numeric columns are joined to them."""
    pools_entities: bool = False
    """Whether the classification head also reads the mean of the sequence's entity states."""
    pair_head: bool = False
    """Whether the classifier reads the pre-trained pair head's query in place of the tokens' states."""
    task: dict[str, Any] | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Of a config in format 1, this gives only the fields that kept their meaning. `DkplmConfig` gives all."""
        stored = read_json(folder / "config.json")
        settings = cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})
        settings.check_version()
        return settings

    def check_version(self) -> None:
        if self.format_version not in range(1, FORMAT_VERSION + 1):
            raise DkplmError(
                f"The model has format version {self.format_version}, and we read {FORMAT_VERSION}. Upgrade dkplm."
            )

    def graph_records(self) -> list[dict[str, Any]]:
        return list(filter(None, (self.graph, self.pretraining_graph, *(self.earlier_graphs or ()))))

    @property
    def max_tokens(self) -> int:
        """The most tokens that a sequence can hold."""
        return self.max_position_embeddings - self.first_position

    @property
    def first_dropping_layer(self) -> int:
        """With token dropping, this layer and those above it compute only the tokens that are kept."""
        return max(1, self.num_hidden_layers * 5 // 12)

    @property
    def subgraph_hops(self) -> int:
        """How many S-GNN layers there are, and so how many blocks a batch needs."""
        return self.hops if self.knowledge in ("attention", "mean") else 0

    @property
    def has_named_scorer(self) -> bool:
        return self.knowledge == "attention" and self.scorer == "named"

    @property
    def has_summaries(self) -> bool:
        return self.summary == "relations" and self.subgraph_hops > 0

    @property
    def key_size(self) -> int:
        """The width of a signed relation's key: its name twice, its vector and its direction."""
        return 2 * self.hidden_size + self.entity_size + 2
