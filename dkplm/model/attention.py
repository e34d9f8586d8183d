"""Self-attention within each sequence of a packed batch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dkplm.model.batch import SequenceLayout


def can_flash(qkv: Tensor) -> bool:
    return (
        qkv.is_cuda
        and qkv.dtype in (torch.bfloat16, torch.float16)
        and qkv.shape[-1] in (32, 64, 128)
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(qkv.device) >= (8, 0)
    )


def flash_attention(qkv: Tensor, layout: SequenceLayout, dropout: float) -> Tensor:
    """[rows, 3, heads, width] -> [rows, heads, width], with no padding at all.

    This is the operator under `torch.nn.attention.varlen`, whose wrapper offers no dropout.
    """
    offsets, longest = layout.offsets, layout.longest
    return torch.ops.aten._flash_attention_forward(
        *qkv.unbind(1), offsets, offsets, longest, longest, dropout, False, False
    )[0]


def _dense_attention(qkv: Tensor, length: int, mask: Tensor | None, dropout: float) -> Tensor:
    query, key, value = (part.transpose(1, 2) for part in qkv.unflatten(0, (-1, length)).unbind(2))
    return F.scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2).flatten(0, 1)


def grouped_attention(qkv: Tensor, layout: SequenceLayout, dropout: float) -> Tensor:
    """The same as `flash_attention`, on any device and in any precision."""
    if layout.gather is None or layout.scatter is None:
        return _dense_attention(qkv, layout.longest, None, dropout)
    groups = qkv.index_select(0, layout.gather).split([mask.numel() for mask in layout.masks])
    padded = [
        _dense_attention(group, mask.shape[1], mask[:, None, None], dropout)
        for group, mask in zip(groups, layout.masks, strict=True)
    ]
    return torch.cat(padded).index_select(0, layout.scatter)


def attention(qkv: Tensor, layout: SequenceLayout, dropout: float) -> Tensor:
    if layout.longest == 0:
        # No rows, but the projection must still get a gradient: ZeRO waits for one on every rank.
        return qkv[:, 2]
    return (flash_attention if can_flash(qkv) else grouped_attention)(qkv, layout, dropout)


class Residual(nn.Module):
    """LayerNorm(skip + dropout(W x + b)), which ends every sublayer."""

    def __init__(self, inputs: int, size: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, size)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(size, eps)

    def forward(self, hidden: Tensor, skip: Tensor) -> Tensor:
        return self.norm(skip + self.dropout(self.dense(hidden)))


class SelfAttention(nn.Module):
    """BERT's attention sublayer, with one projection for query, key and value. [rows, size] -> [rows, size]."""

    def __init__(self, size: int, heads: int, dropout: float, attention_dropout: float, eps: float) -> None:
        super().__init__()
        # Rounded up, because an entity vector's width need not be a multiple of the heads.
        width = -(-size // heads)
        self.shape = (3, heads, width)
        self.attention_dropout = attention_dropout
        self.qkv = nn.Linear(size, 3 * heads * width)
        self.output = Residual(heads * width, size, dropout, eps)

    def forward(self, hidden: Tensor, layout: SequenceLayout) -> Tensor:
        qkv = self.qkv(hidden).unflatten(1, self.shape)
        attended = attention(qkv, layout, self.attention_dropout if self.training else 0.0)
        return self.output(attended.flatten(1), hidden)
