"""What happens to the gradients between the backward pass and the update: accumulation in fp32, and clipping.

DeepSpeed can do both. But its clipping makes the host wait for the device twice for each parameter group, and at
stage 1 its fp32 accumulation gives up the overlap of communication. So wherever `deepspeed_config.complete` turns them
off, they are done here, on the state of DeepSpeed's optimizer for stages 1 and 2.
"""

from functools import cached_property
from typing import Any

import torch
from deepspeed.runtime.zero.stage_1_and_2 import GradPartitionBufferGroup
from torch import Tensor


class Fp32Accumulator:
    """Sums the micro-batches' gradients at stage 1, in one fp32 buffer for each of the optimizer's flat groups."""

    def __init__(self, zero_optimizer: Any) -> None:
        self._zero = zero_optimizer
        self._parameters = [parameter for group in zero_optimizer.bit16_groups for parameter in group]

    def _buffers(self, dtype: torch.dtype) -> tuple[list[Tensor], list[Tensor]]:
        """A buffer for each flat group, and each parameter's place in them. A parameter is a view of its group."""
        flats = [torch.zeros_like(flat, dtype=dtype) for flat in self._zero.bit16_groups_flat]
        return flats, [
            flat.narrow(0, weight.storage_offset(), weight.numel()).view_as(weight)
            for flat, group in zip(flats, self._zero.bit16_groups, strict=True)
            for weight in group
        ]

    @cached_property
    def _sums(self) -> tuple[list[Tensor], list[Tensor]]:
        return self._buffers(torch.float32)

    @cached_property
    def _staging(self) -> tuple[list[Tensor], list[Tensor]]:
        """The same in the weights' dtype. `_foreach_add_` over two dtypes would launch a kernel for each tensor."""
        return self._buffers(self._parameters[0].dtype)

    def collect(self, first: bool) -> None:
        """Moves a backward pass's gradients into the sums. The first pass of a step replaces them."""
        gradients = []
        for parameter in self._parameters:
            gradient, parameter.grad = parameter.grad, None
            gradients.append(torch.zeros_like(parameter) if gradient is None else gradient)
        if first:
            torch._foreach_copy_(self._sums[1], gradients)
        elif gradients[0].dtype == torch.float32:
            torch._foreach_add_(self._sums[1], gradients)
        else:
            flats, views = self._staging
            torch._foreach_copy_(views, gradients)
            for total, flat in zip(self._sums[0], flats, strict=True):
                total.add_(flat)

    def give_to_backward(self) -> None:
        """On several ranks, the last backward pass adds to the sums, and DeepSpeed reduces each as it is finished."""
        flats, views = self._staging
        for flat, total in zip(flats, self._sums[0], strict=True):
            flat.copy_(total)
        for parameter, view in zip(self._parameters, views, strict=True):
            # DeepSpeed points a gradient at its own bucket, so it must not get the view itself.
            parameter.grad = view.detach()

    def give_to_optimizer(self) -> None:
        """On one rank there is nothing to reduce, so the optimizer reads the sums where they are."""
        self._zero.averaged_gradients.update(
            enumerate(GradPartitionBufferGroup([flat], flat) for flat in self._sums[0])
        )


def squared_norm(zero_optimizer: Any) -> Tensor:
    """The squared norm of this rank's partition of the reduced gradients, as an fp64 scalar on the device."""
    gradients = [gradient for group in zero_optimizer.averaged_gradients.values() for gradient in group]
    if gradients[0].device.type == "cpu":
        # On a CPU, dot products are faster than torch's norm. Short ones keep their fp32 sums accurate.
        chunks = (chunk.float() for gradient in gradients for chunk in gradient.flatten().split(2**19))
        return torch.stack([chunk @ chunk for chunk in chunks]).double().sum()
    return torch.stack(torch._foreach_norm(gradients, dtype=torch.float32)).double().square().sum()


def clip_in_update(optimizer: Any, norm: Tensor, max_norm: float) -> None:
    """Has fused AdamW scale the gradients as it reads them, and skip an update whose gradients are not finite."""
    norm = norm.float()
    optimizer.found_inf = (~norm.isfinite()).float()
    optimizer.grad_scale = ((norm + 1e-6) / max_norm).clamp(min=1) if max_norm else None
