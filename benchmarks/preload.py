"""Does once, in a fork server, the slow imports that every training process would repeat."""

import deepspeed
import deepspeed.runtime.zero.muon.muon_optimizer
import transformers.models.bert.modeling_bert  # noqa: F401

import dkplm.finetuning.job
import dkplm.pretraining.job  # noqa: F401

# DeepSpeed probes the machine's compilers when this is first read.
_ = deepspeed.ops.__compatible_ops__
