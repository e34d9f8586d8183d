"""Before a run's first step on a GPU, its fast paths must agree with the plain ones that the CPU tests cover."""

import numpy as np
import torch

from dkplm.core.errors import DkplmError
from dkplm.model.attention import can_flash, flash_attention, grouped_attention
from dkplm.model.batch import SequenceLayout
from dkplm.model.config import DkplmConfig
from dkplm_kernels import KernelMismatchError, check_kernels, resolve_backend


def _check_attention(config: DkplmConfig, device: torch.device, dtype: torch.dtype) -> None:
    lengths = np.array([2, 37, 200, 129])
    shape = (int(lengths.sum()), 3, 2, config.hidden_size // config.num_attention_heads)
    qkv = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    if not can_flash(qkv):
        return
    layout, results = SequenceLayout.of(lengths).to(device), []
    for function, values in ((flash_attention, qkv.clone()), (grouped_attention, qkv.float())):
        output = function(values.requires_grad_(), layout, 0.0)
        results.append((output, *torch.autograd.grad(output, values, qkv[:, 0].to(output))))
    for fast, plain in zip(*results, strict=True):
        if not (error := (fast - plain).norm() / plain.norm()) < 0.02:
            raise DkplmError(
                f"Flash attention differs from plain attention by {error:.1%} on this GPU. "
                "Run with --precision fp32, and report the GPU and the version of torch."
            )


def check_device(config: DkplmConfig, device: torch.device, dtype: torch.dtype) -> str | None:
    """Gives the S-GNN's backend, where there is an S-GNN."""
    _check_attention(config, device, dtype)
    if not config.subgraph_hops:
        return None
    backend = resolve_backend(config.kernel, device)
    if backend == "triton":
        try:
            check_kernels(device, dtype, config.entity_size)
        except KernelMismatchError as error:
            raise DkplmError(f"{error} To train without them, add --kernel reference.") from None
    return backend
