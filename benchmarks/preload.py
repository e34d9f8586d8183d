"""Does once, in a fork server, the slow imports that every training process would repeat."""

import gc
from contextlib import suppress

import deepspeed
import deepspeed.module_inject.auto_ep_layer
import deepspeed.runtime.zero.muon.muon_optimizer
import transformers.models.auto.tokenization_auto
import transformers.models.bert.modeling_bert  # noqa: F401
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

import dkplm.cli.train
import dkplm.finetuning.job
import dkplm.pretraining.job  # noqa: F401

with suppress(ImportError):
    # Arrow imports it on first use, if it is installed.
    import pandas  # noqa: F401

# DeepSpeed probes the machine's compilers when this is first read.
_ = deepspeed.ops.__compatible_ops__
# The first call compiles a thousand patterns.
get_checkpoint_conversion_mapping("bert")
# A child's collections would otherwise go through all these objects, and copy their pages.
gc.freeze()
