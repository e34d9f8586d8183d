"""One training sample, and its stored form: a safetensors file of five integer tensors."""

from dataclasses import dataclass

import numpy as np
import orjson

from dkplm.graph.subgraph import Subgraph

FOLLOWS, RANDOM, NO_LABEL = 0, 1, -1

_TYPES = {f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)}
_TYPE_FOR_BYTES = [next(name for name, dtype in _TYPES.items() if dtype.itemsize >= size) for size in range(9)]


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


def encode_sample(sample: Sample) -> bytes:
    """Written here, as the library takes longer over a short sample than the tokenizer does."""
    graph = sample.subgraph
    # A tensor costs some 60 bytes of header, so the short arrays share one.
    head = [sample.second, sample.nsp + 1, len(graph.levels), len(sample.mentions)]
    layout = np.concatenate([head, graph.levels, sample.mentions.ravel(), graph.offsets], dtype=int, casting="unsafe")
    arrays = {"tokens": sample.tokens, "layout": layout, "entity": graph.entity, "relation": graph.relation}
    tensors = []
    for name, values in (arrays | {"row": graph.row}).items():
        if (bits := int(np.bitwise_or.reduce(values)) if len(values) else 0) < 0:
            raise ValueError(f"a sample's {name} has a negative value")
        kind = _TYPE_FOR_BYTES[(bits.bit_length() + 7) // 8]
        tensors.append((-_TYPES[kind].itemsize, name, kind, values))
    header, body = {}, b""
    # The widest first, so that each is aligned.
    for _, name, kind, values in sorted(tensors):
        start, body = len(body), body + values.astype(_TYPES[kind]).tobytes()
        header[name] = {"dtype": kind, "shape": [len(values)], "data_offsets": [start, len(body)]}
    text = orjson.dumps(header)
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + body


def decode_sample(data: bytes | memoryview) -> Sample:
    """The sample, with every array as int64 so that arithmetic on it cannot wrap."""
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
