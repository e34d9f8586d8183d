"""Reads the user's DeepSpeed JSON, and fills in what the run's flags decide."""

from typing import Any

import torch
from deepspeed.runtime.zero.config import DeepSpeedZeroConfig

from dkplm.batching.loader import BatchPlan
from dkplm.core.errors import DkplmError
from dkplm.core.files import read_json
from dkplm.core.precision import Precision, choose_dtype
from dkplm.core.shipped import find_file
from dkplm.training.options import TrainingOptions

SET_BY_FLAGS = {
    "train_batch_size": "--batch-size",
    "train_micro_batch_size_per_gpu": "--micro-batch-size",
    "gradient_accumulation_steps": "--batch-size with --micro-batch-size",
    "optimizer": "--lr and --weight-decay",
    "scheduler": "--warmup",
}


def _without_auto(settings: dict[str, Any]) -> dict[str, Any]:
    """Configs made for transformers' Trainer write "auto" for what they leave to the program."""
    return {
        key: _without_auto(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if value != "auto"
    }


def read_settings(options: TrainingOptions, device: torch.device, resumed: Precision = "auto") -> dict[str, Any]:
    """`resumed` is the precision of the checkpoint that the run resumes from, if there is one."""
    file = find_file(options.deepspeed_config, "ds_configs", ".json")
    if not isinstance(settings := read_json(file), dict):
        raise DkplmError(f"{file}: is not a JSON object. Start from ds_configs/zero2.json.")
    settings = _without_auto(settings)
    for key, flag in SET_BY_FLAGS.items():
        if key in settings:
            raise DkplmError(f'{file}: sets "{key}", which is the run\'s to decide. Remove it, and use {flag}.')
    if settings.get("fp16", {}).get("enabled"):
        raise DkplmError(f'{file}: turns on fp16, whose skipped steps would lose samples. Remove "fp16" to use bf16.')
    try:
        zero = DeepSpeedZeroConfig(**settings.get("zero_optimization", {}))
    except (ValueError, TypeError, AssertionError) as error:
        cause = " ".join(str(error).split("[type=")[0].split())
        raise DkplmError(f'{file}: DeepSpeed refuses its "zero_optimization" ({cause}). Mend it.') from None
    if zero.stage == 0:
        raise DkplmError(f'{file}: has no ZeRO stage. Set "zero_optimization": {{"stage": 1}}, or 2 or 3.')
    if any(offload and offload.device == "nvme" for offload in (zero.offload_optimizer, zero.offload_param)):
        raise DkplmError(f'{file}: offloads to NVMe, which checkpoints cannot be read from. Use "device": "cpu".')
    if zero.offload_optimizer:
        settings["zero_force_ds_cpu_optimizer"] = False

    bf16 = settings.setdefault("bf16", {})
    if options.precision != "auto":
        bf16["enabled"] = options.precision == "bf16"
    bf16.setdefault("enabled", choose_dtype(resumed, device) == torch.bfloat16)
    # The loop stops at a gradient that is not finite. DeepSpeed's own check would stall the host and skip the step.
    bf16["check_grad_overflow"] = False
    return {"gradient_clipping": 1.0} | settings


def complete(settings: dict[str, Any], plan: BatchPlan, parameters: int) -> dict[str, Any]:
    zero = DeepSpeedZeroConfig(**settings["zero_optimization"])
    # The bucket is allocated afresh in every step, so one larger than the model only costs time.
    bucket = {"reduce_bucket_size": min(zero.reduce_bucket_size, parameters)}
    return settings | {
        "zero_optimization": settings["zero_optimization"] | bucket,
        "train_micro_batch_size_per_gpu": plan.micro_batch_size,
        "gradient_accumulation_steps": plan.accumulation,
    }
