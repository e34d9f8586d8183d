"""Traces a pass through the model's own modules into an ONNX graph, whose inputs are the batch, tables and weights.

It uses PyTorch's TorchScript exporter. While it traces, the operators that ONNX lacks or runs slowly are spelled out.
"""

import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from typing import Any, cast
from unittest.mock import patch

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dkplm.batching.batch import Batch, SequenceLayout, Tensors, map_arrays, to_device
from dkplm.graph.signed import SELF
from dkplm.model.attention import attention
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.model.vectors import Tables
from dkplm.tasks import passes
from dkplm.tasks.passes import Pass

OPSET = 20


class _Node(torch.autograd.Function):
    """One ONNX operator, whose output has its first input's shape. No value matters to a trace, so none is computed."""

    @staticmethod
    def forward(ctx: Any, kind: str, attributes: Any, *inputs: Any) -> Tensor:
        return inputs[0].clone()

    @staticmethod
    def symbolic(graph: Any, kind: str, attributes: Any, *inputs: Any) -> Any:
        given = [graph.op("prim::Constant").setType(torch.OptionalType.ofTensor()) if x is None else x for x in inputs]
        return graph.op(kind, *given, **attributes).setType(inputs[0].type())


def _attention(
    qkv: Tensor, layout: SequenceLayout, dropout: float, window: int | None = None, backend: str = "auto"
) -> Tensor:
    """Pads all the sequences to one length, since a graph cannot have a varying number of groups."""
    heads, width = map(int, qkv.shape[2:])
    offsets = layout.offsets.long()
    lengths = offsets[1:] - offsets[:-1]
    places = torch.arange(lengths.clamp(min=1).max(), dtype=torch.int64)
    # A text with no mentions gives the entity stream a sequence with no rows.
    kept = lengths.nonzero().reshape(-1)
    starts, lengths = offsets.index_select(0, kept), lengths.index_select(0, kept)
    is_real = places < lengths[:, None]
    rows, thirds = 3 * (starts[:, None] + places * is_real.long()), qkv.reshape(-1, heads * width)
    query, key, value = (F.embedding(rows + third, thirds) for third in range(3))
    band = None if window is None else torch.where((places[:, None] - places).abs() <= window, 0.0, -1e4)[None, None]
    inputs = query, key, value, None, lengths.int(), band
    attended = _Node.apply("com.microsoft::MultiHeadAttention", {"num_heads_i": heads}, *inputs)
    return attended.reshape(-1, heads, width).index_select(0, is_real.reshape(-1).nonzero().reshape(-1))


def _embedding_bag(
    rows: Tensor, table: Tensor, offsets: Tensor, *, mode: str, per_sample_weights: Tensor | None, **_: Any
) -> Tensor:
    """Differences of running sums. The exporter's own form is a loop over the bags."""
    values = table.index_select(0, rows)
    values = values if per_sample_weights is None else values * per_sample_weights[:, None]
    sums = F.pad(values, (0, 0, 1, 0)).double().cumsum(0)
    # The last running sum, at -1, ends the last bag.
    ends = F.pad(offsets, (0, 1), value=-1)[1:]
    sums = (sums[ends] - sums[offsets]).float()
    sizes = torch.where(ends < 0, rows.shape[0], ends) - offsets
    return sums / sizes.clamp(min=1)[:, None] if mode == "mean" else sums


def _searchsorted(ordered: Tensor, values: Tensor, right: bool = False, out_int32: bool = False) -> Tensor:
    places = (ordered <= values[..., None] if right else ordered < values[..., None]).long().sum(values.ndim)
    return places.int() if out_int32 else places


def _repeat_interleave(sizes: Tensor, *, output_size: int) -> Tensor:
    ends = sizes.cumsum(0)
    return _scatter(torch.zeros(output_size + 1, dtype=torch.int64), 0, ends, torch.ones_like(ends)).cumsum(0)[:-1]


def _scatter(x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str = "sum") -> Tensor:
    """ONNX Runtime shares a matrix's rows among threads, so those must be distinct, as the tokens of mentions are."""
    assert dim == 0
    spread = index.reshape(-1, *[1] * (x.ndim - 1))
    kind, reduction = "ScatterElements" if x.ndim == 1 else "ScatterND", {"sum": "add", "amax": "max"}[reduce]
    return _Node.apply(kind, {"reduction_s": reduction}, x, spread, values)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The one form that `weights.py` looks for."""
    return x @ weight.t() if bias is None else x @ weight.t() + bias


def _unflatten(x: Tensor, dim: int, sizes: Any) -> Tensor:
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


SPELLINGS: dict[Callable[..., Any], Callable[..., Any]] = {
    F.embedding_bag: _embedding_bag,
    F.layer_norm: lambda x, shape, **rest: F.layer_norm(x, [int(size) for size in shape], **rest),
    F.linear: _linear,
    attention: _attention,
    torch.repeat_interleave: _repeat_interleave,
    torch.searchsorted: _searchsorted,
    Tensor.diff: lambda x: x[1:] - x[:-1],
    Tensor.index_add: _scatter,
    Tensor.index_add_: _scatter,
    Tensor.scatter_reduce: _scatter,
    cast("Any", Tensor.mT).__get__: lambda x: x.transpose(x.ndim - 2, x.ndim - 1),
    cast("Any", Tensor.T).__get__: Tensor.t,
    Tensor.unflatten: _unflatten,
}


class _Spelling(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return SPELLINGS.get(function, function)(*args, **kwargs or {})


@contextmanager
def _traced_lengths() -> Iterator[None]:
    """The built-in `len` gives an int, which a trace would keep for ever. Outside a trace this one does the same."""
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith(("dkplm.model.", "dkplm.pretraining.objectives.", "dkplm_kernels.")):
                stack.enter_context(patch.object(module, "len", _length, create=True))
        yield


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _of_edges_alone(scorer: Any, keys: Tensor, count: Any) -> Callable[..., tuple[Tensor, Tensor]]:
    """The scorer's `forward` for only the relations that the batch has, among `count`. The other scores are arbitrary.

    On a large graph, reading every key would take a tenth of a short text's time.
    """
    forward = scorer.forward

    def score(tokens: Tensor, batch: Batch, _keys: Tensor) -> tuple[Tensor, Tensor]:
        relations = torch.cat([block.relation for block in batch.blocks]).long()
        is_read = (torch.arange(count) == SELF).long().scatter_reduce(0, relations, torch.ones_like(relations), "amax")
        table, tokens = forward(tokens, batch, keys.index_select(0, is_read.nonzero().reshape(-1)))
        return table.index_select(1, is_read.cumsum(0) - 1), tokens

    return score


def named_arrays(value: Any, path: str = "") -> dict[str, Any]:
    """The arrays of a nest, in the order of `map_arrays`, under names such as `batch.blocks.0.entity`."""
    if isinstance(value, Tensors):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if not isinstance(value, dict | tuple):
        return {path[1:]: value} if hasattr(value, "__dlpack__") else {}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: array for key, part in parts for name, array in named_arrays(part, f"{path}.{key}").items()}


class _Flat(nn.Module):
    """A pass that takes its arrays one by one, in the order of `named_arrays`."""

    def __init__(self, model: DkplmPreTrainedModel, function: Pass, inputs: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.function, self.inputs = model, function, inputs

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        given, encoder = iter(arrays), cast("Any", self.model.encoder)
        inputs = map_arrays(self.inputs, lambda _: next(given))
        with _Spelling(), ExitStack() as stack:
            if tables := inputs.pop("tables", None):
                stack.enter_context(patch.object(encoder, "vectors", Tables(**tables)))
            if (keys := inputs.pop("keys", None)) is not None:
                stack.enter_context(patch.object(encoder, "relation_keys", lambda _: keys))
            if encoder.config.has_named_scorer and self.function in (passes.task, passes.pair, passes.states):
                score = _of_edges_alone(encoder.sgnn.scorer, keys, tables["relation"].shape[0])
                stack.enter_context(patch.object(encoder.sgnn.scorer, "forward", score))
            return tuple(self.function(self.model, **inputs))


def trace(model: DkplmPreTrainedModel, function: Pass, inputs: dict[str, Any]) -> onnx.ModelProto:
    """A weight is an input that is named `model.` and its name. Every size of the other inputs is free."""
    arrays, stream = named_arrays(to_device(inputs, "cpu")), io.BytesIO()
    with torch.no_grad(), _traced_lengths(), warnings.catch_warnings():
        # The checks of arguments' shapes warn that they are traced once. The export is checked on other shapes.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Flat(model, function, inputs).eval(),
            tuple(arrays.values()),
            stream,  # type: ignore[arg-type]
            input_names=list(arrays),
            dynamic_axes={name: list(range(array.ndim)) for name, array in arrays.items()},
            opset_version=OPSET,
            export_params=False,
            do_constant_folding=False,
            dynamo=False,
        )
    return onnx.load_from_string(stream.getvalue())
