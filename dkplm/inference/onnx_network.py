"""Runs an ONNX export, with neither torch nor transformers."""

import os
import threading
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from dkplm.batching.tables import table_arrays
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.workers import usable_cores
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors
from dkplm.saved.files import ONNX, fetch_model, opening
from dkplm.saved.settings import Settings
from dkplm.storage.origin import Origin, adopt_vectors, read_config
from dkplm.text.tokenizer import Tokenizer

DATA_FILE = "weights.onnx_data"
KEYS, OVERFLOW = "keys", "overflow"
"""The graphs that run once. One gives the relation keys, and the other a product of the largest 8-bit numbers."""
SETTINGS = {
    # The sessions share the file's pages.
    "session.use_external_initializer_file_buffers_directly": "1",
    # Idle threads would take the cores from the linker, and from other sessions.
    "session.force_spinning_stop": "1",
}


def _part(value: Any, key: str) -> Any:
    """An input's name is its path in the nest of inputs, such as `batch.blocks.0.entity`."""
    return value[int(key)] if type(value) is tuple else (value if type(value) is dict else vars(value))[key]


def _threads() -> int:
    """Left to itself, ONNX Runtime would pin a thread to each of the machine's cores, whatever the process may use."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(limit) if limit.isdecimal() and int(limit) else usable_cores()


class OnnxNetwork:
    """A `Network`. A pass's session is made when first needed, but from the files as they were when this was made."""

    batch_tokens = 512
    native: Any = staticmethod(np.asarray)

    def __init__(
        self, folder: Path, config: Settings, tokenizer: Tokenizer, graph: Graph | None, vectors: Vectors | None
    ) -> None:
        self.name_or_path, self.config, self.tokenizer = str(folder), config, tokenizer
        self.graph, self.vectors = graph, vectors
        self._graphs = {name: (folder / f"{name}.onnx").read_bytes() for name in ONNX.read(folder)["graphs"]}
        self._data = np.memmap(folder / DATA_FILE, mode="r")
        self._sessions: dict[str, tuple[Any, dict[str, list[str]]]] = {}
        self.passes = {name: one for name, one in self._graphs.items() if name not in (KEYS, OVERFLOW)}
        self._lock, self._constants = threading.Lock(), dict[str, Any]()
        if graph and vectors:
            self._constants["tables"] = table_arrays(vectors, graph, tokenizer)
        self._settings = dict(SETTINGS)
        largest = np.full((4, 64), 255, np.uint8)
        if OVERFLOW in self._graphs and self.run(OVERFLOW, {"x": largest})[0].min() < 64 * 255 * 127:
            # The CPU is an x86 without VNNI. The products that are right there are slower.
            self._settings["session.x64quantprecision"] = "1"
        if KEYS in self._graphs:
            [self._constants[KEYS]] = self.run(KEYS, {})

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return OnnxNetwork, (Path(self.name_or_path), self.config, self.tokenizer, self.graph, self.vectors)

    def _session(self, name: str) -> tuple[Any, dict[str, list[str]]]:
        with self._lock:
            if name not in self._sessions:
                # Unless this is set before it is imported, ONNX Runtime reports its use to Microsoft.
                os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
                import onnxruntime

                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads, options.log_severity_level = _threads(), 3
                # Batches seldom repeat a shape, so the plans of memory that it keeps for each would only grow.
                options.enable_mem_pattern = False
                for key, value in self._settings.items():
                    options.add_session_config_entry(key, value)
                options.add_external_initializers_from_files_in_memory([DATA_FILE], [self._data], [len(self._data)])
                session = onnxruntime.InferenceSession(self._graphs[name], options, ["CPUExecutionProvider"])
                self._sessions[name] = session, {one.name: one.name.split(".") for one in session.get_inputs()}
            return self._sessions[name]

    def run(self, name: str, inputs: dict[str, Any]) -> list[np.ndarray]:
        (session, wanted), arrays = self._session(name), self._constants | inputs
        if "window_counts" in wanted:
            arrays.setdefault("window_counts", np.ones(len(inputs["readouts"]), np.int64))
        return session.run(None, {one: reduce(_part, path, arrays) for one, path in wanted.items()})


def open_export(name: str, graph: StrPath | None, device: object, precision: str, **hub: Any) -> OnnxNetwork:
    """The arguments are those of `load`."""
    with opening(name):
        folder = fetch_model(name, **hub)
    own = "int8" if ONNX.read(folder)["int8"] else "fp32"
    if str(device or "cpu") != "cpu" or precision not in ("auto", own):
        raise DkplmError(
            f"{name}: is an ONNX export, which runs on the CPU in {own}. Leave out --device and --precision, or use "
            "the model that it was exported from."
        )
    origin = Origin(name=name, folder=folder, config=read_config(folder, Settings), tokenizer=Tokenizer.load(folder))
    opened = origin.graph_for_prediction(graph)
    vectors = adopt_vectors(origin.config, opened, name) if opened else None
    return OnnxNetwork(folder, origin.config, origin.tokenizer, opened, vectors)
