"""Attention within each sequence of a packed batch.

`qkv` is [rows, 3, heads, width], and the result is [rows, heads, width]. With a `window`, a row attends only to the
rows at most that far from it. With `queries`, only some rows attend, to all of their sequence, and there is no window.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import wrap_torch_function

from dkplm.batching.batch import SequenceLayout
from dkplm_kernels import keep_mask

FLASH_ALIGNMENT = 8
"""Flash attention needs a head width that is a multiple of this."""

LONGEST_EXPLICIT = 512
"""Without dropout, the weights of a longer sequence are not worth their memory on a CPU."""

LOCAL_BLOCK = 256
"""How many queries local attention takes at a time, where there is no flash attention."""


def can_flash(device: torch.device, dtype: torch.dtype, width: int) -> bool:
    return (
        device.type == "cuda"
        and dtype in (torch.bfloat16, torch.float16)
        and width <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    layout: SequenceLayout,
    dropout: float,
    window: int | None = None,
    scale: float | None = None,
    queries: SequenceLayout | None = None,
) -> Tensor:
    """The operator under `torch.nn.attention.varlen`, whose wrapper offers no dropout. No sequence is padded."""
    queries = queries or layout
    return torch.ops.aten._flash_attention_forward.default(
        *(query, key, value, queries.offsets, layout.offsets, queries.longest, layout.longest, dropout, False, False),
        scale=scale,
        window_size_left=window,
        window_size_right=window,
    )[0]


def _explicit_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """For training on a CPU, where PyTorch's own kernel has no dropout and a slow bf16 backward pass."""
    scores = (query * query.shape[-1] ** -0.5) @ key.contiguous().mT
    if mask is not None:
        # Finite, so that a padding row with no key in its window does not become NaN.
        scores += torch.where(mask, 0.0, torch.finfo(scores.dtype).min / 2).to(scores.dtype)
    weights = scores.softmax(-1)
    if not dropout:
        return weights @ value
    kept, scale = keep_mask(weights, dropout)
    return ((weights * kept) @ value).mul_(scale)


def _dense_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """[sequences, heads, length, width] each."""
    trains_in_bf16 = query.requires_grad and query.dtype == torch.bfloat16 and key.shape[2] <= LONGEST_EXPLICIT
    if query.is_cpu and (dropout or trains_in_bf16):
        return _explicit_attention(query, key, value, mask, dropout)
    return F.scaled_dot_product_attention(query, key, value, mask, dropout)


def _local_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, window: int
) -> Tensor:
    """Each block of queries sees only the keys near it, so time and memory are linear in the length."""
    position, blocks = torch.arange(query.shape[2], device=query.device), []
    for start in range(0, len(position), LOCAL_BLOCK):
        own, near = slice(start, start + LOCAL_BLOCK), slice(max(start - window, 0), start + LOCAL_BLOCK + window)
        band = (position[own, None] - position[near]).abs() <= window
        visible = band if mask is None else band & mask[..., near]
        blocks.append(_dense_attention(query[:, :, own], key[:, :, near], value[:, :, near], visible, dropout))
    return torch.cat(blocks, dim=2)


def _groups(rows: Tensor, layout: SequenceLayout) -> list[Tensor]:
    """[rows, heads, width] -> [sequences, heads, length, width] for each group of sequences, with padding."""
    if layout.gather is None:
        return [rows.unflatten(0, (-1, layout.longest)).transpose(1, 2)]
    groups = rows.index_select(0, layout.gather).split([mask.numel() for mask in layout.masks])
    return [group.unflatten(0, mask.shape).transpose(1, 2) for group, mask in zip(groups, layout.masks, strict=True)]


def grouped_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    layout: SequenceLayout,
    dropout: float,
    window: int | None = None,
    queries: SequenceLayout | None = None,
) -> Tensor:
    """The same as `flash_attention`, on any device and in any precision."""
    queries, outputs = queries or layout, []
    masks: list[Tensor | None] = [mask[:, None, None] for mask in layout.masks] or [None]
    for group in zip(_groups(query, queries), _groups(key, layout), _groups(value, layout), masks, strict=True):
        if window is None or window >= group[1].shape[2] - 1:
            attended = _dense_attention(*group, dropout)
        else:
            attended = _local_attention(*group, dropout, window)
        outputs.append(attended.transpose(1, 2).flatten(0, 1))
    joined = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
    return joined if queries.scatter is None else joined.index_select(0, queries.scatter)


class _PadAndUnbind(torch.autograd.Function):
    """Its backward pass is one copy, where autograd would make two."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, extra: int) -> tuple[Tensor, ...]:
        ctx.width = qkv.shape[-1]
        return F.pad(qkv, (0, extra)).unbind(1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return torch.stack([grad[..., : ctx.width] for grad in grads], dim=1), None


@wrap_torch_function(lambda qkv, *_, **__: (qkv,))
def attention(
    qkv: Tensor, layout: SequenceLayout, dropout: float, window: int | None = None, backend: str = "auto"
) -> Tensor:
    """Flash attention where it can run, unless `backend` is "reference". An ONNX export overrides this function."""
    width = qkv.shape[-1]
    if layout.longest == 0:
        # No rows, but the projection must still get a gradient: ZeRO waits for one on every rank.
        return qkv[:, 2]
    if backend == "reference" or not can_flash(qkv.device, qkv.dtype, width):
        query, key, value = qkv.unbind(1)
        return grouped_attention(query, key, value, layout, dropout, window)
    # Columns of zeros change no score, given the scale of the true width.
    extra = -width % FLASH_ALIGNMENT
    query, key, value = _PadAndUnbind.apply(qkv, extra) if extra else qkv.unbind(1)
    attended = flash_attention(query, key, value, layout, dropout, window, width**-0.5)
    return attended[..., :width] if extra else attended
