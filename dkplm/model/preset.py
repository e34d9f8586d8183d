"""Linear layers: one that is quick in prediction, and one that does not start at random."""

import torch
from torch import Tensor, nn

from dkplm_kernels import keeps_constants, linear


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias) if keeps_constants() else super().forward(x)


class PresetLinear(Linear):
    """It has no bias. Its weight starts as identity matrices side by side, times `gain`."""

    def __init__(self, inputs: int, outputs: int, *, gain: float) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.gain = gain

    def first_weight(self) -> Tensor:
        return self.gain * (
            torch.arange(self.in_features) % self.out_features == torch.arange(self.out_features)[:, None]
        )
