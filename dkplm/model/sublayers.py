"""The sublayers that BERT's layers and the entity stream share. They hold weights, and `dkplm_kernels` computes."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from dkplm.batching.batch import Rows, SequenceLayout
from dkplm.model.attention import FLASH_ALIGNMENT, attention, can_flash, flash_attention, grouped_attention
from dkplm.model.config import DkplmConfig
from dkplm_kernels import ACTIVATIONS, add_norm, linear, project, project_qkv

SYNONYMS = {"gelu_python": "gelu", "swish": "silu"} | dict.fromkeys(
    ("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"
)
"""transformers' other names for the activations that have a kernel."""


def activation_of(config: DkplmConfig) -> str | Callable[[Tensor], Tensor]:
    """The name of the activation's kernel, or transformers' function if it has none."""
    if (name := SYNONYMS.get(config.hidden_act, config.hidden_act)) in ACTIVATIONS:
        return name
    from transformers.activations import ACT2FN

    return ACT2FN[name]


def select(hidden: Tensor, rows: Rows | None) -> Tensor:
    """`hidden[rows]`, or every row. The gradient of a repeated row is summed in a fixed order, also on a GPU."""
    return hidden if rows is None else F.embedding(rows.index, hidden)


class Residual(nn.Module):
    """LayerNorm(skip + dropout(W x + b)), which ends every sublayer."""

    def __init__(self, config: DkplmConfig, inputs: int, size: int, eps: float) -> None:
        super().__init__()
        self.config, self.dropout = config, config.hidden_dropout_prob
        self.dense = nn.Linear(inputs, size)
        self.norm = nn.LayerNorm(size, eps)

    def forward(self, hidden: Tensor, skip: Tensor, fp8: bool = False) -> Tensor:
        return self.finish(linear(hidden, self.dense.weight, fp8=fp8, backend=self.config.kernel), skip, fp8)

    def finish(self, product: Tensor, skip: Tensor, fp8: bool = False) -> Tensor:
        """For a caller that has computed W x itself."""
        norm, dropout, backend = self.norm, self.dropout if self.training else 0.0, self.config.kernel
        vectors = norm.weight, norm.bias, norm.eps
        return add_norm(product, self.dense.bias, skip, *vectors, dropout, fp8=fp8, backend=backend)


class SelfAttention(nn.Module):
    """BERT's attention sublayer, with one projection for query, key and value. [T, size] -> [T or `rows`, size]."""

    def __init__(self, config: DkplmConfig, size: int, heads: int, eps: float) -> None:
        super().__init__()
        # Rounded up, because an entity vector's width need not be a multiple of the heads.
        self.config, self.heads, self.width = config, heads, -(-size // heads)
        self.qkv = nn.Linear(size, 3 * heads * self.width)
        self.output = Residual(config, heads * self.width, size, eps)

    def forward(self, hidden: Tensor, layout: SequenceLayout, rows: Rows | None = None, fp8: bool = False) -> Tensor:
        backend, projection = self.config.kernel, self.qkv
        weights = projection.weight, projection.bias
        dropout = self.config.attention_probs_dropout_prob if self.training else 0.0
        aligned = hidden.shape[0] and self.width % FLASH_ALIGNMENT == 0
        flash = aligned and backend != "reference" and can_flash(hidden.device, hidden.dtype, self.width)
        # Rows that have a layout are picked before attention, and any others after it.
        index, queries, rows = (rows.index, rows.layout, None) if rows and rows.layout else (None, None, rows)
        if flash or queries:
            skip, query, key, value = project_qkv(
                hidden, *weights, heads=self.heads, rows=index, fp8=fp8, backend=backend
            )
            attend = flash_attention if flash else grouped_attention
            attended = attend(query, key, value, layout, dropout, queries=queries)
        else:
            skip, qkv = project(hidden, *weights, fp8=fp8, backend=backend)
            attended = attention(qkv.view(-1, 3, self.heads, self.width), layout, dropout, backend=backend)
        return self.output(select(attended.flatten(1), rows), select(skip, rows), fp8)
