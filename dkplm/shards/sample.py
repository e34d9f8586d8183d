"""One training sample, and its stored form: a safetensors file of five integer tensors."""

from dataclasses import dataclass

import numpy as np
import orjson
import safetensors.numpy

from dkplm.graph.subgraph import Subgraph

FOLLOWS, RANDOM, NO_LABEL = 0, 1, -1

_TYPES = {f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "ui" for size in (1, 2, 4, 8)}
_RANGES = [(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), dtype) for dtype in _TYPES.values()]


@dataclass(slots=True)
class Sample:
    tokens: np.ndarray
    """With the special tokens."""
    second: int
    """The place where the second segment, of token type 1, begins. 0 when there is none."""
    nsp: int
    """FOLLOWS, RANDOM or NO_LABEL."""
    mentions: np.ndarray
    """[M, 3] in text order: the first token, the exclusive last, and the root's place in the subgraph."""
    subgraph: Subgraph


def _narrow(values: np.ndarray) -> np.ndarray:
    low, high = (int(values.min()), int(values.max())) if values.size else (0, 0)
    return values.astype(next(dtype for least, most, dtype in _RANGES if least <= low and high <= most))


def encode_sample(sample: Sample) -> bytes:
    # A tensor costs some 60 bytes of header, so the short arrays share one.
    graph = sample.subgraph
    head = [sample.second, sample.nsp + 1, len(graph.levels), len(sample.mentions)]
    layout = np.concatenate([head, graph.levels, sample.mentions.ravel(), graph.offsets])
    tensors = {"tokens": sample.tokens, "layout": layout, "entity": graph.entity, "relation": graph.relation}
    return safetensors.numpy.save({name: _narrow(values) for name, values in (tensors | {"row": graph.row}).items()})


def decode_sample(data: bytes | memoryview) -> Sample:
    """The sample, with every array as int64 so that arithmetic on it cannot wrap."""
    # Reading the header here takes a third of the time of safetensors.numpy.load, which copies each tensor twice.
    body = 8 + int.from_bytes(data[:8], "little")
    arrays = {
        name: np.frombuffer(data, _TYPES[t["dtype"]], t["shape"][0], body + t["data_offsets"][0]).astype(np.int64)
        for name, t in orjson.loads(data[8:body]).items()
    }
    layout = arrays["layout"]
    second, nsp, hops, count = layout[:4].tolist()
    mentions, offsets = 4 + hops, 4 + hops + 3 * count
    subgraph = Subgraph(
        levels=layout[4:mentions],
        offsets=layout[offsets:],
        entity=arrays["entity"],
        relation=arrays["relation"],
        row=arrays["row"],
    )
    return Sample(arrays["tokens"], second, nsp - 1, layout[mentions:offsets].reshape(count, 3), subgraph)
