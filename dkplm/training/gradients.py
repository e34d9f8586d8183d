"""What happens to the gradients between the backward pass and the update: accumulation in fp32, and clipping.

DeepSpeed can do both. But its clipping makes the host wait for the device twice for each parameter group, and at
stage 1 its fp32 accumulation gives up the overlap of communication. So wherever `deepspeed_config.complete` turns them
off, they are done here, on the state of DeepSpeed's optimizer for stages 1 and 2.
"""

from typing import Any

import torch
from deepspeed.runtime.zero.stage_1_and_2 import GradPartitionBufferGroup
from torch import Tensor


class Fp32Accumulator:
    """Sums the micro-batches' gradients at stage 1, in one fp32 buffer for each of the optimizer's flat groups."""

    def __init__(self, zero_optimizer: Any) -> None:
        self._zero = zero_optimizer
        self._groups: list[GradPartitionBufferGroup] = []
        self._sums: dict[Tensor, Tensor] = {}
        for flat_weights, parameters in zip(zero_optimizer.bit16_groups_flat, zero_optimizer.bit16_groups, strict=True):
            flat = torch.zeros_like(flat_weights, dtype=torch.float32)
            # Each parameter is a view of the flat weights, so its gradient takes the same place in `flat`.
            views = [flat.narrow(0, weight.storage_offset(), weight.numel()).view_as(weight) for weight in parameters]
            self._groups.append(GradPartitionBufferGroup(views, flat))
            self._sums |= zip(parameters, views, strict=True)

    def collect(self, first: bool) -> None:
        """Moves a backward pass's gradients into the sums. The first pass of a step replaces them."""
        sums, gradients = [], []
        for parameter, total in self._sums.items():
            if parameter.grad is not None:
                sums.append(total)
                gradients.append(parameter.grad)
                parameter.grad = None
            elif first:
                total.zero_()
        (torch._foreach_copy_ if first else torch._foreach_add_)(sums, gradients)

    def give_to_backward(self) -> None:
        """On several ranks, the last backward pass adds to the sums, and DeepSpeed reduces each as it is finished."""
        for parameter, total in self._sums.items():
            parameter.grad = total.to(parameter.dtype)

    def give_to_optimizer(self) -> None:
        """On one rank there is nothing to reduce, so the optimizer reads the sums where they are."""
        self._zero.averaged_gradients.update(enumerate(self._groups))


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
