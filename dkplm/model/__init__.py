"""The DKPLM model. Once it is imported, the root package registers it with transformers and adds padded inputs."""

import os

from dkplm.batching.batch import Batch
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel, DkplmPreTrainedModel
from dkplm.model.masked_lm import DkplmForMaskedLM
from dkplm.model.task_heads import (
    DkplmForAsking,
    DkplmForClassification,
    DkplmForQuestionAnswering,
    DkplmForTokenClassification,
)

__all__ = [
    "Batch",
    "DkplmConfig",
    "DkplmForAsking",
    "DkplmForClassification",
    "DkplmForMaskedLM",
    "DkplmForQuestionAnswering",
    "DkplmForTokenClassification",
    "DkplmModel",
    "DkplmPreTrainedModel",
]

# On a CPU, oneDNN and PyTorch each cache a kernel for the last 1,024 shapes. Packed batches seldom repeat a shape, so
# those caches would only grow, by about a gigabyte. Both read their capacity when they are first used.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "128")
