"""The DKPLM model. Importing this package registers it with transformers' Auto classes and pipelines."""

import os

import transformers

from dkplm.model.batch import Batch
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmModel, DkplmPreTrainedModel
from dkplm.model.pretraining import DkplmForPreTraining
from dkplm.model.registration import register_when_imported
from dkplm.model.task_heads import DkplmForClassification, DkplmForQuestionAnswering, DkplmForTokenClassification

__all__ = [
    "Batch",
    "DkplmConfig",
    "DkplmForClassification",
    "DkplmForPreTraining",
    "DkplmForQuestionAnswering",
    "DkplmForTokenClassification",
    "DkplmModel",
    "DkplmPreTrainedModel",
]

# On a CPU, oneDNN and PyTorch each cache a kernel for the last 1,024 shapes. Packed batches seldom repeat a shape, so
# those caches would only grow, by about a gigabyte. Both read their capacity when they are first used.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "128")

transformers.AutoConfig.register("dkplm", DkplmConfig)
transformers.AutoModel.register(DkplmConfig, DkplmModel)
transformers.AutoModelForPreTraining.register(DkplmConfig, DkplmForPreTraining)
transformers.AutoModelForSequenceClassification.register(DkplmConfig, DkplmForClassification)
transformers.AutoModelForTokenClassification.register(DkplmConfig, DkplmForTokenClassification)
transformers.AutoModelForQuestionAnswering.register(DkplmConfig, DkplmForQuestionAnswering)
register_when_imported()
