"""Chooses between Triton and the reference, and registers Triton launchers as PyTorch operators.

Triton is imported only when one of its kernels runs, so the reference backend works without it.
"""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

HAS_TRITON = importlib.util.find_spec("triton") is not None


def resolve_backend(backend: str, device: torch.device | str) -> Literal["triton", "reference"]:
    """The backend that runs on that device. "auto" is Triton on a GPU, if it is installed, or else the reference."""
    if backend not in ("auto", "triton", "reference"):
        raise ValueError(f"there is no backend {backend!r}. Choose 'auto', 'triton' or 'reference'.")
    if backend == "triton" or (backend == "auto" and HAS_TRITON and torch.device(device).type == "cuda"):
        return "triton"
    return "reference"


def uses_triton(backend: str, tensor: Tensor) -> bool:
    """The kernels compute in fp32, so fp64 tensors always go to the reference."""
    on_triton = HAS_TRITON and tensor.is_cuda if backend == "auto" else resolve_backend(backend, "cpu") == "triton"
    return on_triton and tensor.dtype != torch.float64


def matmul_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which `F.linear` would multiply by this tensor: autocast's if that is on, and otherwise its own."""
    device = tensor.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device) and tensor.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return tensor.dtype


def for_matmul(*tensors: Tensor | None) -> tuple[Any, ...]:
    """The tensors as autocast would hand them to `F.linear`."""
    if not torch._C._is_any_autocast_enabled():
        return tensors
    return tuple(tensor if tensor is None else tensor.to(matmul_dtype(tensor)) for tensor in tensors)


class Function(torch.autograd.Function):
    """An autograd function with no second derivative, and with less Python around each call.

    A pass makes some 200 calls, and on a GPU the host's time for them bounds the speed. A subclass has `gradients` in
    place of `backward`, and is called through `run`.
    """

    def __init_subclass__(cls) -> None:
        gradients = cls.gradients  # type: ignore[attr-defined]
        guarded = once_differentiable(gradients)

        def backward(ctx: Any, *grads: Tensor) -> Any:
            return (guarded if torch.is_grad_enabled() else gradients)(ctx, *grads)

        cls.backward = staticmethod(backward)  # type: ignore[method-assign]

    @classmethod
    def run(cls, *inputs: Any) -> Any:
        # What `apply` adds to its base class serves torch.func, whose transforms these functions do not support.
        base: Any = cls if torch.compiler.is_compiling() else super(torch.autograd.Function, cls)
        return base.apply(*inputs)


def require_runnable(tensor: Tensor) -> None:
    if not tensor.is_cuda and not importlib.import_module("dkplm_kernels.triton_tiles").INTERPRETED:
        raise ValueError(
            f"the Triton backend cannot run on {tensor.device}. "
            "Use a GPU or the reference backend, or set TRITON_INTERPRET=1 before Python starts."
        )


def triton_operator(module: str, mutates: tuple[str, ...] = ()) -> Callable[[Callable[..., Any]], Any]:
    """Makes the operator `dkplm::NAME` from a function NAME that allocates its outputs.

    The function NAME in `module` fills them. It is given the inputs, made contiguous, and then the outputs.
    An operator cannot return None, so an output that is not wanted is an empty tensor.
    The inputs that `mutates` names must be contiguous already.

    The operator is the result's attribute `operator`. It is what `torch.compile` and other tracers see. An eager call
    goes straight to the launcher, as the dispatcher would take several times as long as the launch.
    """

    def register(allocate: Callable[..., Any]) -> Any:
        launcher = functools.cache(lambda: getattr(importlib.import_module(module), allocate.__name__))

        @functools.wraps(allocate)
        def run(*inputs: Any) -> Any:
            first = inputs[0]
            require_runnable(first)
            outputs = allocate(*inputs)
            filled = outputs if isinstance(outputs, tuple) else () if outputs is None else (outputs,)
            arguments = [value.contiguous() if isinstance(value, Tensor) else value for value in inputs]
            if (device := first.get_device()) < 0 or device == torch.cuda.current_device():
                launcher()(*arguments, *filled)
            else:
                with torch.cuda.device_of(first):
                    launcher()(*arguments, *filled)
            return outputs

        operator = torch.library.custom_op(f"dkplm::{allocate.__name__}", run, mutates_args=mutates)
        operator.register_fake(allocate)

        @functools.wraps(allocate)
        def call(*inputs: Any) -> Any:
            traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack()
            return operator(*inputs) if traced else run(*inputs)

        call.operator = operator  # type: ignore[attr-defined]
        return call

    return register
