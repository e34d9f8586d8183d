"""DKPLM's fused operations. Each has a folder with its Triton kernels, its autograd wrapper and its reference."""

from dkplm_kernels.activation.api import ACTIVATIONS, FeedForward, feed_forward
from dkplm_kernels.activation.check import check_feed_forward
from dkplm_kernels.backend import resolve_backend
from dkplm_kernels.comparison import KernelMismatchError
from dkplm_kernels.constants import constant, keeping_constants, keeps_constants
from dkplm_kernels.fp8.api import ALIGNMENT as FP8_ALIGNMENT
from dkplm_kernels.fp8_check import check_fp8
from dkplm_kernels.mentions import MentionIndex
from dkplm_kernels.norm.api import add_norm
from dkplm_kernels.norm.check import check_add_norm
from dkplm_kernels.projection.api import linear, project, project_qkv, put_rows
from dkplm_kernels.projection.check import check_projection
from dkplm_kernels.random_masks import add_dropped, keep_mask
from dkplm_kernels.sgnn.api import sgnn_aggregate, sgnn_weights
from dkplm_kernels.sgnn.check import check_kernels
from dkplm_kernels.vocabulary.api import vocabulary_loss
from dkplm_kernels.vocabulary.check import check_vocabulary_loss

__all__ = [
    "ACTIVATIONS",
    "FP8_ALIGNMENT",
    "FeedForward",
    "KernelMismatchError",
    "MentionIndex",
    "add_dropped",
    "add_norm",
    "check_add_norm",
    "check_feed_forward",
    "check_fp8",
    "check_kernels",
    "check_projection",
    "check_vocabulary_loss",
    "constant",
    "feed_forward",
    "keep_mask",
    "keeping_constants",
    "keeps_constants",
    "linear",
    "project",
    "project_qkv",
    "put_rows",
    "resolve_backend",
    "sgnn_aggregate",
    "sgnn_weights",
    "vocabulary_loss",
]
