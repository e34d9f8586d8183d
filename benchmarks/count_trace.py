"""Counts what an H100 would do for a piece of PyTorch code, with no GPU.

Meta tensors, which have shapes and no values, stand in for CUDA tensors. Only what C++ decides from the real device is
emulated: that flash attention is there, that dropout is fused, and which attention kernel stock PyTorch would choose.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dkplm.batching.loader import MicroBatch
from dkplm.model import attention, sublayers

aten = torch.ops.aten

FLOPS, FP8_FLOPS, BANDWIDTH = 800e12, 1600e12, 3e12
SHORTEST_KERNEL = 2e-6
"""In seconds."""
UPDATE_BYTES = {"gradients to fp32": 6, "gradient norm": 4, "AdamW": 28, "weights to bf16": 6}
ACCUMULATION_BYTES = 14
"""What the engine moves for each parameter under ZeRO-1 on one GPU: in a step, and for each further pass."""

NO_KERNEL = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "_unsafe_view", "lift_fresh"}
HOST_READS = {"_local_scalar_dense", "nonzero", "is_nonzero", "equal", "masked_select", "_unique2"}
MATMULS = {"mm", "addmm", "addmm_", "bmm", "baddbmm", "_scaled_mm"}
GATHERS = {"index_select", "embedding", "index", "gather"}
FILLS = {"zeros_like", "ones_like", "new_zeros", "new_ones", "full_like", "new_full", "fill_", "zero_"}
ROW_PER_EDGE = {"entity_table": 1, "relation_table": 1, "previous": 1, "grad_out": 1, "grad_previous": 2}
"""How often the S-GNN's kernels move a row of these arguments for each edge. An atomic sum reads and writes."""


class StepFaultError(RuntimeError):
    """The code would fail on a GPU, as it mixes devices."""


@dataclass(frozen=True)
class Kernel:
    name: str
    kind: str
    """matmul, attention, optimizer or other."""
    bytes: int
    flops: int = 0
    reads: dict[Any, int] = field(default_factory=dict)
    writes: dict[Any, int] = field(default_factory=dict)
    """The bytes of each storage, for `Trace.fuse`."""

    @property
    def seconds(self) -> float:
        rate = FP8_FLOPS if self.name == "_scaled_mm" else FLOPS
        return max(self.flops / rate, self.bytes / BANDWIDTH, SHORTEST_KERNEL)


@dataclass
class Trace:
    operators: int = 0
    """Those that launch a kernel. Each of ours counts once here, and each of its kernels is in `kernels`."""
    kernels: list[Kernel] = field(default_factory=list)
    host_waits: list[str] = field(default_factory=list)
    saved_bytes: int = 0
    """What autograd keeps for the backward pass, apart from weights."""

    def fuse(self) -> None:
        """As a perfect compiler would: all that lies between two products becomes one kernel.

        It reads each input once, and writes only what something outside it reads, or what nothing does.
        """
        last_read = {storage: at for at, kernel in enumerate(self.kernels) for storage in kernel.reads}
        runs, self.kernels, end = [list(run) for _, run in groupby(self.kernels, lambda one: one.kind)], [], 0
        for run in runs:
            end += len(run)
            if run[0].kind != "other":
                self.kernels += run
                continue
            writes = {storage: size for kernel in run for storage, size in kernel.writes.items()}
            reads = {storage: size for kernel in run for storage, size in kernel.reads.items() if storage not in writes}
            kept = sum(size for storage, size in writes.items() if last_read.get(storage, end) >= end)
            self.kernels.append(
                Kernel("fused", "other", min(sum(reads.values()) + kept, sum(one.bytes for one in run)))
            )
        self.operators = len(self.kernels)

    def add_update(self, parameters: int, passes: int = 1) -> None:
        moved = UPDATE_BYTES | ({"accumulation": ACCUMULATION_BYTES * (passes - 1)} if passes > 1 else {})
        self.kernels += [Kernel(name, "optimizer", size * parameters) for name, size in moved.items()]

    def summary(self) -> dict[str, float]:
        def total(attribute: str, kind: str) -> float:
            return sum(getattr(kernel, attribute) for kernel in self.kernels if kernel.kind == kind)

        times = {f"{kind}_ms": 1e3 * total("seconds", kind) for kind in ("matmul", "attention", "other", "optimizer")}
        return {
            "operators": self.operators,
            "launches": len(self.kernels),
            "host_waits": len(self.host_waits),
            "matmul_tflop": total("flops", "matmul") / 1e12,
            "attention_tflop": total("flops", "attention") / 1e12,
            "other_gb": total("bytes", "other") / 1e9,
            "saved_gb": self.saved_bytes / 1e9,
            **times,
            "modelled_ms": sum(times.values()),
        }


def _size(*tensors: Tensor) -> int:
    """A broadcast dimension is read once."""
    return sum(
        tensor.element_size()
        * math.prod(n for n, step in zip(tensor.shape, tensor.stride(), strict=True) if step or not n)
        for tensor in tensors
    )


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _aten_kernel(name: str, arguments: dict[str, Any], inputs: list[Tensor], outputs: list[Tensor]) -> Kernel:
    """Most operators read each input and write each output once."""
    moved = _size(*inputs, *outputs)
    if name in MATMULS:
        return Kernel(
            name, "matmul", moved, 2 * outputs[0].numel() * inputs[1 if name == "_scaled_mm" else -1].shape[-2]
        )
    if "attention" in name:
        query = arguments["query"]
        # Packed sequences are taken at their mean length.
        keys = (
            len(arguments["key"]) // (len(arguments["cum_seq_k"]) - 1) if query.ndim == 3 else arguments["key"].shape[2]
        )
        return Kernel(name, "attention", moved, (10 if "backward" in name else 4) * query.numel() * keys)
    if name in GATHERS:
        moved = 2 * _size(outputs[0]) + _size(*inputs[1:])
    elif name.startswith("_embedding_bag"):
        moved = len(inputs[1]) * _size(inputs[0][0]) + _size(*inputs[1:], *outputs)
    elif name in FILLS:
        moved = _size(outputs[0])
    elif name == "index_add_":
        moved = _size(inputs[1]) + 3 * _size(inputs[2])
    elif name == "index_copy_":
        moved = _size(inputs[1]) + 2 * _size(inputs[2])
    elif name == "index_fill_":
        moved = len(inputs[1]) * _size(inputs[0][0]) + _size(inputs[1])
    elif name == "copy_":
        moved = _size(*inputs)
    return Kernel(name, "other", moved)


def _triton_kernel(name: str, arguments: dict[str, Any]) -> Kernel:
    """Our kernels pass over each tensor once, except that the S-GNN's gather rows."""
    moved = 0
    for parameter, value in arguments.items():
        if isinstance(value, Tensor) and value.numel():
            gathered = "edges" in arguments and parameter in ROW_PER_EDGE
            moved += arguments["edges"] * ROW_PER_EDGE[parameter] * _size(value[0]) if gathered else _size(value)
    return Kernel(name, "other", moved)


class _Counter(TorchDispatchMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, trace = func.overloadpacket.__name__, kwargs or {}, self.trace
        inputs = _tensors((args, {key: value for key, value in kwargs.items() if key != "out"}))
        on_gpu = any(tensor.is_meta for tensor in inputs)
        if on_gpu and (name in HOST_READS or (name == "_to_copy" and kwargs.get("device") == torch.device("cpu"))):
            trace.host_waits.append(name)
            return func(*(torch.ones_like(a, device="cpu") if isinstance(a, Tensor) else a for a in args), **kwargs)
        if on_gpu and name != "copy_" and any(tensor.is_cpu and tensor.ndim for tensor in inputs):
            raise StepFaultError(f"{func} was given tensors on both the CPU and the GPU.")
        if func.namespace == "dkplm":
            # Its real launch code runs, and what that launches is counted.
            operators = trace.operators
            with self:
                result = func.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)
            trace.operators = operators + 1
            return result
        result = func(*args, **kwargs)
        outputs = _tensors(result)
        if func.is_view or name in NO_KERNEL or not any(tensor.is_meta for tensor in outputs):
            return result
        if name in ("_to_copy", "copy_") and any(tensor.is_cpu for tensor in inputs):
            # A copy to the GPU launches no kernel.
            if not (kwargs.get("non_blocking") or args[2:] == (True,)):
                trace.host_waits.append("blocking copy")
            return result
        arguments = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False))
        trace.operators += 1
        reads, writes = ({one.untyped_storage(): _size(one) for one in some} for some in (inputs, outputs))
        trace.kernels.append(replace(_aten_kernel(name, arguments, inputs, outputs), reads=reads, writes=writes))
        return result


def _stock_attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """On an H100, PyTorch chooses cuDNN's kernel."""
    assert options["attn_mask"] is None, "only batches with no padding are emulated"
    dropout, scale = options["dropout_p"], options["scale"]
    return aten._scaled_dot_product_cudnn_attention(query, key, value, None, True, dropout, scale=scale)[0]


def _dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return aten.native_dropout(x, p, True)[0] if p and training else x


@contextmanager
def on_the_gpu_path(*more: tuple[Any, str, Any]) -> Iterator[None]:
    """Chooses attention and dropout as on an H100. Each of `more` is a further object, attribute and value to set."""

    def can_flash(device: torch.device, *others: Any, real: Any = attention.can_flash) -> bool:
        return real(cuda, *others)

    cuda = torch.device("cuda")
    patches = [
        (torch.backends.cuda, "is_flash_attention_available", lambda: True),
        (torch.cuda, "get_device_capability", lambda *_: (9, 0)),
        (attention, "can_flash", can_flash),
        (sublayers, "can_flash", can_flash),
        (F, "scaled_dot_product_attention", _stock_attention),
        (F, "dropout", _dropout),
    ]
    with ExitStack() as stack:
        for owner, name, value in (*patches, *more):
            stack.enter_context(mock.patch.object(owner, name, value))
        yield


@contextmanager
def _as_h100(trace: Trace) -> Iterator[None]:
    from triton import JITFunction
    from triton.runtime.interpreter import InterpretedFunction

    def launcher(kernel: Any, grid: Any) -> Any:
        def launch(*args: Any, **kwargs: Any) -> None:
            arguments = dict(zip(inspect.signature(kernel.fn).parameters, args, strict=False)) | kwargs
            trace.kernels.append(_triton_kernel(kernel.fn.__name__, arguments))

        return launch

    with on_the_gpu_path(
        (Tensor, "is_cuda", property(lambda tensor: tensor.is_meta)),
        (torch.cuda, "get_device_properties", lambda *_: SimpleNamespace(multi_processor_count=132)),
        # The paper's scorer turns autocast off, and the meta device has none.
        (torch, "autocast", lambda *_, **__: nullcontext()),
        (JITFunction, "__getitem__", launcher),
        (InterpretedFunction, "__getitem__", launcher),
    ):
        yield


@contextmanager
def tracing(weights: list[Tensor]) -> Iterator[Trace]:
    """Counts the code inside. A read of a value on the host is noted as a wait, and gives a one."""
    trace, saved = Trace(), {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return tensor

    with _as_h100(trace), _Counter(trace), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield trace
    shared = {weight.untyped_storage()._cdata for weight in weights}
    trace.saved_bytes = sum(storage.nbytes() for key, storage in saved.items() if key not in shared)


def trace_step(model: nn.Module, micro_batches: Sequence[MicroBatch], training: bool = True) -> Trace:
    """The passes and the update, for a model and batches on the meta device."""
    model.train(training)
    with torch.set_grad_enabled(training), tracing(list(model.parameters())) as counted:
        for micro in micro_batches:
            output = model(**micro.inputs)
            if training:
                output.loss.backward()
                model.zero_grad()
    if training:
        counted.add_update(sum(parameter.numel() for parameter in model.parameters()), len(micro_batches))
    return counted


def over_a_run(figures: Callable[[bool], dict[str, float]], share: float) -> dict[str, float]:
    """The mean over a run in which that share of the steps drops tokens. `figures` gives those of either kind."""
    kinds = [(weight, figures(drops)) for drops, weight in ((True, share), (False, 1 - share)) if weight]
    return {name: sum(weight * kind[name] for weight, kind in kinds) for name in kinds[0][1]}
