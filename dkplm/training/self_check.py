"""Before a run's first step on a GPU, its fast paths must agree with the plain ones that the CPU tests cover."""

import numpy as np
import torch
from torch import Tensor

from dkplm.core.errors import DkplmError, first_line
from dkplm.model.attention import attention, can_flash
from dkplm.model.batch import SequenceLayout
from dkplm.model.config import DkplmConfig
from dkplm.model.sublayers import activation_of
from dkplm_kernels import (
    KernelMismatchError,
    check_add_norm,
    check_feed_forward,
    check_kernels,
    check_projection,
    check_vocabulary_loss,
    resolve_backend,
)

REMEDY = "To train with PyTorch's plain operators, add --kernel reference."

TOKEN_LENGTHS = (2, 37, 200, 129)
MENTION_LENGTHS = (0, 3, 0, 0, 1, 8, 17, 0)
"""Sequences with no mention come first, last and side by side."""

GPU_ROWS, INTERPRETED_ROWS = 4099, 19
"""On a GPU, enough rows that the kernels' loops over tiles repeat."""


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


def _check_triton(config: DkplmConfig, device: torch.device, dtype: torch.dtype) -> None:
    rows, dropout = GPU_ROWS if device.type == "cuda" else INTERPRETED_ROWS, config.hidden_dropout_prob
    check_add_norm(device, dtype, config.hidden_size, dropout, rows)
    check_projection(device, dtype, config.hidden_size, rows)
    if isinstance(activation := activation_of(config), str):
        check_feed_forward(device, dtype, config.intermediate_size, activation, config.gated, rows)
    check_vocabulary_loss(device, dtype, config.vocab_size, min(rows, 67))
    if config.knowledge != "none":
        check_add_norm(device, dtype, config.entity_size, dropout, rows)
    if config.subgraph_hops:
        check_kernels(device, dtype, config.entity_size)


@torch.enable_grad()
def check_device(config: DkplmConfig, device: torch.device, dtype: torch.dtype) -> str:
    """Checks each fast path at the model's widths, and returns the backend that will run."""
    backend = resolve_backend(config.kernel, device)
    if config.kernel != "reference":
        _check_flash(config, device, dtype)
    if backend == "triton":
        try:
            _check_triton(config, device, dtype)
        except KernelMismatchError as error:
            raise DkplmError(f"{error} {REMEDY}") from None
        except Exception as error:  # Triton's compiler, its C compiler and the driver each raise their own kinds.
            raise DkplmError(f"The Triton kernels cannot run here ({first_line(error)}). {REMEDY}") from error
    return backend
