"""Before a run's first step on a GPU, its fast paths must agree with the plain ones that the CPU tests cover."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from dkplm.batching.batch import SequenceLayout
from dkplm.core.errors import DkplmError, first_line
from dkplm.model.attention import FLASH_ALIGNMENT, attention, can_flash, flash_attention, grouped_attention
from dkplm.model.config import DkplmConfig
from dkplm.model.sublayers import activation_of
from dkplm_kernels import (
    FP8_ALIGNMENT,
    KernelMismatchError,
    check_add_norm,
    check_feed_forward,
    check_fp8,
    check_kernels,
    check_projection,
    check_vocabulary_loss,
    resolve_backend,
)

REMEDY = "To train with PyTorch's plain operators, add --kernel reference."

TOKEN_LENGTHS = (2, 37, 200, 129)
MENTION_LENGTHS = (0, 3, 0, 0, 1, 8, 17, 0)
"""Sequences with no mention come first, last and side by side."""


def _rows(device: torch.device) -> int:
    """On a GPU, enough that the kernels' loops over tiles repeat."""
    return 4099 if device.type == "cuda" else 19


def _require_close(name: str, fast: Tensor, plain: Tensor) -> None:
    if not (error := float((fast - plain).detach().norm() / plain.detach().norm())) < 0.02:
        raise DkplmError(f"Flash attention's {name} differs from plain attention's by {error:.1%} here. {REMEDY}")


def check_attention(
    device: torch.device, dtype: torch.dtype, lengths: tuple[int, ...], width: int, window: int | None = None
) -> None:
    qkv = torch.randn(sum(lengths), 3, 2, width, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    layout, results = SequenceLayout.of(np.array(lengths)).to(device), []
    for backend, values in (("auto", qkv.clone()), ("reference", qkv.float())):
        output = attention(values.requires_grad_(), layout, 0.0, window, backend)
        results.append((output, *torch.autograd.grad(output, values, qkv[:, 0].to(output))))
    for name, fast, plain in zip(("output", "gradient"), *results, strict=True):
        _require_close(name, fast, plain)


def check_fewer_queries(device: torch.device, dtype: torch.dtype, width: int) -> None:
    """As with token dropping."""
    lengths = np.array(TOKEN_LENGTHS)
    layout, queries = SequenceLayout.of(lengths).to(device), SequenceLayout.of(1 + lengths // 5, lengths).to(device)
    qkv = torch.randn(3, sum(lengths), 2, width, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    count, results = int(sum(1 + lengths // 5)), []
    for attend, values in ((flash_attention, qkv.clone()), (grouped_attention, qkv.float())):
        query, key, value = values.requires_grad_().unbind()
        output = attend(query[:count], key, value, layout, 0.0, queries=queries)
        results.append((output, *torch.autograd.grad(output, values, qkv[0, :count].to(output))))
    for name, fast, plain in zip(("output", "gradient"), *results, strict=True):
        _require_close(f"{name} for some queries", fast, plain)


def check_attention_dropout(device: torch.device, dtype: torch.dtype, width: int, dropout: float) -> None:
    """With one-hot values, the output is the matrix of weights after dropout, which shows the mask."""
    lengths = np.tile(np.minimum(MENTION_LENGTHS, width), 64)
    layout = SequenceLayout.of(lengths).to(device)
    sequence = torch.arange(len(lengths)).repeat_interleave(torch.from_numpy(lengths))
    position = torch.cat([torch.arange(length) for length in lengths])
    qkv = torch.zeros(len(position), 3, 1, width)
    qkv[torch.arange(len(position)), 2, 0, position] = 1
    qkv = qkv.to(device, dtype).requires_grad_()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        output = attention(qkv, layout, dropout)
    (gradient,) = torch.autograd.grad(output, qkv, torch.ones_like(output))
    weights, length = output.detach()[:, 0].float().cpu(), torch.from_numpy(lengths)[sequence, None]
    kept, count = weights != 0, int(length.sum())
    if not abs(1 - int(kept.sum()) / count - dropout) < 6 * (dropout / count) ** 0.5 + 1 / 256:
        raise DkplmError(f"Flash attention keeps {int(kept.sum())} of {count} weights at dropout {dropout}. {REMEDY}")
    _require_close("output under dropout", weights, kept / length / (1 - dropout))
    # A value's gradient is the sum of the weights that it was given, if the backward pass has the same mask.
    received = torch.zeros(len(lengths), width).index_add_(0, sequence, weights)[sequence, position]
    _require_close("gradient under dropout", gradient[:, 2, 0, 0].float().cpu(), received)


def _check_flash(config: DkplmConfig, device: torch.device, dtype: torch.dtype) -> None:
    windows = set(config.attention_windows or [None])
    width = config.hidden_size // config.num_attention_heads
    streams: list[tuple[tuple[int, ...], int, int | None]] = [(TOKEN_LENGTHS, width, window) for window in windows]
    if config.knowledge != "none":
        streams.append((MENTION_LENGTHS, -(-config.entity_size // config.entity_heads), None))
    for lengths, width, window in streams:
        if can_flash(device, dtype, width):
            check_attention(device, dtype, lengths, width, window)
            if 0 < config.attention_probs_dropout_prob < 1:
                check_attention_dropout(device, dtype, width, config.attention_probs_dropout_prob)
    width = streams[0][1]
    if can_flash(device, dtype, width) and width % FLASH_ALIGNMENT == 0:
        check_fewer_queries(device, dtype, width)


def _check_triton(config: DkplmConfig, device: torch.device, dtype: torch.dtype) -> None:
    rows, dropout = _rows(device), config.hidden_dropout_prob
    check_add_norm(device, dtype, config.hidden_size, dropout, rows)
    check_projection(device, dtype, config.hidden_size, rows)
    if isinstance(activation := activation_of(config), str):
        check_feed_forward(device, dtype, config.intermediate_size, activation, config.gated, rows)
    check_vocabulary_loss(device, dtype, config.vocab_size, min(rows, 67))
    if config.knowledge != "none":
        check_add_norm(device, dtype, config.entity_size, dropout, rows)
    if config.subgraph_hops:
        check_kernels(device, dtype, config.entity_size)


def _check_fp8(config: DkplmConfig, device: torch.device, backend: str) -> None:
    widths, remedy = (config.hidden_size, config.intermediate_size), "Use --precision bf16."
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 9):
        raise DkplmError(f"{torch.cuda.get_device_name(device)} has no fp8 instructions. {remedy}")
    if device.type == "cuda" and any(width % FP8_ALIGNMENT for width in widths):
        raise DkplmError(f"fp8 needs widths that divide by {FP8_ALIGNMENT}, and the model has {widths}. {remedy}")
    activation = name if isinstance(name := activation_of(config), str) else "gelu"
    with _explained("fp8", remedy):
        check_fp8(device, *widths, activation, config.gated, _rows(device), backend)


@contextmanager
def _explained(subject: str, remedy: str = REMEDY) -> Iterator[None]:
    try:
        yield
    except KernelMismatchError as error:
        raise DkplmError(f"{error} {remedy}") from None
    except DkplmError:
        raise
    except Exception as error:  # The compilers, the libraries and the driver each raise their own kinds.
        raise DkplmError(f"{subject} cannot run here ({first_line(error)}). {remedy}") from error


def check_device(config: DkplmConfig, device: torch.device, dtype: torch.dtype, *, fp8: bool = False) -> str:
    """Checks each fast path at the model's widths, and returns the backend that will run."""
    backend = resolve_backend(config.kernel, device)
    # The checks need gradients and choose their own dtypes, whatever mode the caller loads a model in.
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        if config.kernel != "reference":
            with _explained("Flash attention"):
                _check_flash(config, device, dtype)
        if backend == "triton":
            with _explained("The Triton kernels"):
                _check_triton(config, device, dtype)
        if fp8:
            _check_fp8(config, device, backend)
    return backend
