"""The S-GNN aggregation: Triton kernels and their PyTorch reference."""

from dkplm_kernels.api import resolve_backend, sgnn_aggregate, sgnn_weights
from dkplm_kernels.check import KernelMismatchError, check_kernels

__all__ = ["KernelMismatchError", "check_kernels", "resolve_backend", "sgnn_aggregate", "sgnn_weights"]
