"""Decides the precision of training and of prediction. The command line imports this, so it defers torch."""

from typing import TYPE_CHECKING, Literal, get_args

from dkplm.core.errors import DkplmError

if TYPE_CHECKING:
    import torch

Precision = Literal["auto", "fp32", "bf16"]
ExportPrecision = Literal["auto", "fp32", "int8"]
TrainingPrecision = Literal["auto", "fp32", "bf16", "fp8"]


def has_bf16(device: "torch.device") -> bool:
    """Whether the device has bf16 instructions. Without them, bf16 is emulated and is slower than fp32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def choose_dtype(precision: Precision, device: "torch.device") -> "torch.dtype":
    """`auto` is bf16 on a device that has instructions for it, and fp32 on any other."""
    import torch

    if precision not in get_args(Precision):
        raise DkplmError(f"The precision {precision!r} is unknown. Use auto, fp32 or bf16.")
    return torch.bfloat16 if precision == "bf16" or (precision == "auto" and has_bf16(device)) else torch.float32
