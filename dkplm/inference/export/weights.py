"""Gives traced graphs their weights, in fp32 or int8, from one file that they all share."""

from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx.helper import make_node

from dkplm.inference.onnx_network import DATA_FILE

ALIGNMENT = 64
SMALLEST_QUANTISED = 2**16
"""Smaller matrices cost little time."""

CONSTANTS = {
    "last_axis": np.array([-1]),
    "signed_zero": np.array(128, np.uint8),
    "signed_unit": np.array(1 / 127, np.float32),
    # GELU's outputs are above -0.17, so most of the bytes can stand for positive numbers.
    "gelu_zero": np.array(24, np.uint8),
    "gelu_unit": np.array(1 / 231, np.float32),
    "gelu_least": np.array(0.17 * 231 / 24, np.float32),
}


def is_quantised(name: str, weight: np.ndarray) -> bool:
    """The classifier stays in fp32, as nothing averages out its errors."""
    return not name.startswith(("model.classifier.", "model.dkplm.embeddings.")) and weight.size >= SMALLEST_QUANTISED


def _int8_product(x: str, weight: str, out: str, kind: str) -> Iterator[NodeProto]:
    """Each row of `x` has its own scale. ONNX Runtime's usual one for the whole batch would let rows affect others."""
    if kind == "signed":
        # A row of zeros gives any bytes, and its scale then makes the product zero.
        yield make_node("Abs", [x], [f"{out}/abs"])
        yield make_node("ReduceMax", [f"{out}/abs", "last_axis"], [f"{out}/scale"])
    else:
        yield make_node("ReduceMax", [x, "last_axis"], [f"{out}/max"])
        yield make_node("Max", [f"{out}/max", "gelu_least"], [f"{out}/scale"])
    yield make_node("Div", [x, f"{out}/scale"], [f"{out}/scaled"])
    yield make_node("QuantizeLinear", [f"{out}/scaled", f"{kind}_unit", f"{kind}_zero"], [f"{out}/uint8"])
    operands = [f"{out}/uint8", f"{weight}/int8", f"{kind}_unit", f"{weight}/scale", f"{kind}_zero"]
    yield make_node("MatMulIntegerToFloat", operands, [f"{out}/product"], domain="com.microsoft")
    yield make_node("Mul", [f"{out}/product", f"{out}/scale"], [out])


class _Store:
    """Writes each array once, when a graph first needs it."""

    def __init__(self, stream: BinaryIO, weights: Mapping[str, np.ndarray]) -> None:
        self.stream, self.weights, self.written = stream, weights, dict[str, TensorProto]()

    def _array(self, name: str) -> np.ndarray:
        weight, _, form = name.partition("/")
        array = self.weights[weight]
        if form in ("int8", "scale"):
            scale = np.abs(array).max(1).clip(min=1e-12) / 127
            return scale if form == "scale" else np.rint(array.T / scale).astype(np.int8)
        return array.T if form else array

    def tensor(self, name: str) -> TensorProto:
        if name not in self.written:
            array = self._array(name)
            self.stream.write(bytes(-self.stream.tell() % ALIGNMENT))
            place = {"location": DATA_FILE, "offset": self.stream.tell(), "length": array.nbytes}
            self.stream.write(array.tobytes())
            self.written[name] = TensorProto(
                name=name,
                dims=array.shape,
                data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
                data_location=TensorProto.EXTERNAL,
                external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
            )
        return self.written[name]


def _with_weights(traced: onnx.ModelProto, store: _Store, int8: bool) -> onnx.ModelProto:
    graph, weights = (model := deepcopy(traced)).graph, store.weights
    matrices = {n.output[0]: n.input[0] for n in graph.node if n.op_type == "Transpose" and n.input[0] in weights}
    nodes: list[NodeProto] = []
    gelus = {n.output[0] for n in graph.node if n.op_type == "Gelu"}
    for node in graph.node:
        matrix = matrices.get(node.input[1]) if node.op_type == "MatMul" else None
        if matrix and int8 and is_quantised(matrix, weights[matrix]):
            kind = "gelu" if node.input[0] in gelus else "signed"
            nodes += _int8_product(node.input[0], matrix, node.output[0], kind)
        # The exporter defines a weight that equals another as a copy of that one.
        elif node.output[0] not in matrices and node.output[0] not in weights:
            node.input[:] = [f"{matrices[name]}/transposed" if name in matrices else name for name in node.input]
            nodes.append(node)
    used = dict.fromkeys(name for node in nodes for name in node.input)
    constants = [numpy_helper.from_array(array, name) for name, array in CONSTANTS.items() if name in used]
    stored = [store.tensor(name) for name in used if name.partition("/")[0] in weights]
    inputs = [one for one in graph.input if one.name not in weights]
    model.graph.CopyFrom(
        helper.make_graph(nodes, "dkplm", inputs, graph.output, [*graph.initializer, *constants, *stored])
    )
    if "com.microsoft" not in [one.domain for one in model.opset_import]:
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def overflow_graph() -> onnx.ModelProto:
    x, y = helper.make_tensor_value_info("x", TensorProto.UINT8, None), helper.make_empty_tensor_value_info("y")
    weight = numpy_helper.from_array(np.full((64, 64), 127, np.int8), "weight")
    graph = helper.make_graph([make_node("MatMulInteger", ["x", "weight"], ["y"])], "overflow", [x], [y], [weight])
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])


def write_graphs(
    folder: Path, graphs: Mapping[str, onnx.ModelProto], weights: Mapping[str, np.ndarray], int8: Collection[str]
) -> None:
    """`int8` names the graphs whose large matrices are quantised."""
    # A network may have the last file mapped.
    (folder / DATA_FILE).unlink(missing_ok=True)
    with (folder / DATA_FILE).open("wb") as stream:
        store = _Store(stream, weights)
        for name, traced in graphs.items():
            (folder / f"{name}.onnx").write_bytes(_with_weights(traced, store, name in int8).SerializeToString())
