"""Reads the user's DeepSpeed JSON, and fills in what the run's flags decide."""

from typing import Any

import torch
from deepspeed.runtime.zero.config import DeepSpeedZeroConfig

from dkplm.batching.loader import BatchPlan
from dkplm.core.errors import DkplmError
from dkplm.core.precision import Precision, choose_dtype
from dkplm.core.shipped import find_file
from dkplm.data.files import read_json
from dkplm.training.options import TrainingOptions

SET_BY_FLAGS = {
    "train_batch_size": "--batch-size",
    "train_micro_batch_size_per_gpu": "--micro-batch-size",
    "gradient_accumulation_steps": "--batch-size",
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
            raise DkplmError(f'{file}: sets "{key}", which the run\'s options decide. Remove it, and use {flag}.')
    for key in ("fp16", "bf16", "data_types"):
        if not isinstance(settings.get(key, {}), dict):
            raise DkplmError(f'{file}: its "{key}" is not a JSON object, as DeepSpeed needs. Correct it, or remove it.')
    if settings.get("fp16", {}).get("enabled"):
        raise DkplmError(f'{file}: turns on fp16, whose skipped steps would lose samples. Remove "fp16" to use bf16.')
    try:
        zero = DeepSpeedZeroConfig(**settings.get("zero_optimization", {}))
    except (ValueError, TypeError, AssertionError) as error:
        cause = " ".join(str(error).split("[type=")[0].split())
        raise DkplmError(f'{file}: DeepSpeed refuses its "zero_optimization" ({cause}). Correct it.') from None
    if zero.stage == 0:
        raise DkplmError(f'{file}: has no ZeRO stage. Set "zero_optimization": {{"stage": 1}}, or 2 or 3.')
    if any(offload and offload.device == "nvme" for offload in (zero.offload_optimizer, zero.offload_param)):
        raise DkplmError(f'{file}: offloads to NVMe, which checkpoints cannot be read from. Use "device": "cpu".')
    if zero.offload_optimizer:
        settings["zero_force_ds_cpu_optimizer"] = False

    bf16 = settings.setdefault("bf16", {})
    if options.precision != "auto":
        bf16["enabled"] = options.precision != "fp32"
    bf16.setdefault("enabled", choose_dtype(resumed, device) == torch.bfloat16)
    # The loop stops at a gradient that is not finite. DeepSpeed's own check would stall the host and skip the step.
    bf16["check_grad_overflow"] = False
    # DeepSpeed's throughput timer waits for the device twice in every micro-batch.
    return {"gradient_clipping": 1.0, "timers": {"throughput": {"enabled": False}}} | settings


def complete(settings: dict[str, Any], plan: BatchPlan, parameters: int) -> tuple[dict[str, Any], bool, bool]:
    """DeepSpeed's config for this batch plan and a model with that many parameters.

    Also gives whether that config leaves the clipping, and the accumulation, to `gradients.py`.
    """
    zero = DeepSpeedZeroConfig(**settings["zero_optimization"])
    offloads = zero.offload_optimizer is not None and zero.offload_optimizer.device != "none"
    we_clip = zero.stage < 3 and not offloads
    # The engine says which pass ends a step, so DeepSpeed uses these only to count samples.
    config = settings | {"train_micro_batch_size_per_gpu": plan.share_size, "gradient_accumulation_steps": 1}
    # The bucket is allocated afresh in every step, so one larger than the model only costs time.
    changes: dict[str, Any] = {"reduce_bucket_size": min(zero.reduce_bucket_size, parameters)}
    if zero.stage < 3:
        # Otherwise a vector of odd length leaves all that follow it misaligned, and kernels read them in narrow loads.
        changes["parameter_alignment"] = True
        # It reorders the flat buffer, but not the places by which a checkpoint's weights are read and restored.
        changes["round_robin_gradients"] = False
    if we_clip:
        config["gradient_clipping"], changes["compute_grad_norm"] = 0.0, False
    if plan.ranks == 1 and zero.stage < 3:
        # There is no communication to overlap, and the overlap ends by waiting for the device.
        changes["overlap_comm"] = False

    data_types = dict(settings.get("data_types", {}))
    asked = data_types.pop("grad_accum_dtype", "fp32")
    needs_fp32_sums = settings["bf16"]["enabled"] and plan.may_accumulate and asked in ("fp32", "float32", "float")
    we_accumulate = we_clip and zero.stage == 1 and (needs_fp32_sums or plan.ranks == 1)
    if we_accumulate and plan.ranks == 1:
        changes["contiguous_gradients"] = False
    if needs_fp32_sums and not we_accumulate:
        data_types["grad_accum_dtype"] = "fp32"
    config |= {"data_types": data_types, "zero_optimization": settings["zero_optimization"] | changes}
    return config, we_clip, we_accumulate
