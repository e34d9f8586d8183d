"""What each op's start-up check uses to compare the Triton backend with the reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor


class KernelMismatchError(RuntimeError):
    """The Triton kernels and the reference disagree on this machine."""


@dataclass
class Comparison:
    """It draws inputs from a generator of its own, so the global random state does not change."""

    device: torch.device | str
    dtype: torch.dtype
    subject: str
    generator: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))

    limit: float = field(init=False)
    """The relative error that `backends_agree` allows."""

    def __post_init__(self) -> None:
        # A result passes through a few roundings to the dtype. A user may also allow TF32 in fp32 products.
        coarse = torch.device(self.device).type == "cuda" and self.dtype == torch.float32
        self.limit = 2e-5 + 4 * torch.finfo(torch.float16 if coarse else self.dtype).eps

    def normal(self, *shape: int, scale: float = 1.0, dtype: torch.dtype | None = None) -> Tensor:
        return (scale * torch.randn(shape, generator=self.generator)).to(self.device, dtype or self.dtype)

    def index(self, bound: int, count: int) -> Tensor:
        return torch.randint(bound, (count,), generator=self.generator).to(self.device)

    def require(self, name: str, error: float, limit: float) -> None:
        if not error <= limit:
            raise KernelMismatchError(
                f"the Triton kernels disagree with the PyTorch reference on {self.device} ({self.dtype}, "
                f"{self.subject}): the {name} has a relative error of {error:.1e}, above {limit:.1e}. "
                "Use the reference backend, or another version of Triton."
            )

    def require_near(self, name: str, found: Tensor, expected: Tensor, limit: float) -> None:
        found, expected = found.detach().double(), expected.detach().double()
        self.require(name, float((found - expected).norm() / expected.norm().clamp(min=1e-30)), limit)

    @torch.enable_grad()
    def backends_agree(self, function: Callable[..., Sequence[Tensor]], **inputs: Tensor) -> None:
        """Compares `function(backend, **inputs)` and its gradients with the reference's in fp64."""
        results, upstream = [], None
        for backend, dtype in (("triton", self.dtype), ("reference", torch.float64)):
            leaves = {name: tensor.detach().to(dtype).requires_grad_() for name, tensor in inputs.items()}
            outputs = function(backend, **leaves)
            upstream = upstream or [self.normal(*output.shape) for output in outputs]
            given = [gradient.to(output.dtype, copy=True) for gradient, output in zip(upstream, outputs, strict=True)]
            results.append([*outputs, *torch.autograd.grad(outputs, list(leaves.values()), given)])
        names = ["output"] * len(outputs) + [f"gradient of {name}" for name in inputs]
        for name, found, expected in zip(names, *results, strict=True):
            self.require_near(name, found, expected, self.limit)
