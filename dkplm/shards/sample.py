"""One training sample, and its stored form: a safetensors file of integer tensors."""

from dataclasses import dataclass

import numpy as np
import orjson
import safetensors.numpy

from dkplm.graph.subgraph import Subgraph

FOLLOWS, RANDOM, NO_LABEL = 0, 1, -1

_TYPES = {f"U{8 * width}": np.dtype(f"<u{width}") for width in (1, 2, 4, 8)}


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
    fact: int | None = None
    """For a sentence made from the graph, the signed relation that it states, from the first root to the second."""
    question: np.ndarray | None = None
    """For a spelled question: its topic's token, each condition's, and then its meaning."""


def _narrowed(values: np.ndarray) -> np.ndarray:
    """The values in the narrowest unsigned type that holds them."""
    # The bitwise OR has the highest bit of the maximum, and is negative if any value is.
    bits = int(np.bitwise_or.reduce(values))
    if bits < 0:
        raise ValueError("a sample has a negative value")
    return values.astype(np.min_scalar_type(bits))


def encode_sample(sample: Sample) -> bytes:
    graph = sample.subgraph
    # A tensor costs some 60 bytes of header, so the short arrays share one.
    head = sample.second, sample.nsp + 1, len(graph.levels), len(sample.mentions)
    tensors = {
        "tokens": sample.tokens,
        "layout": np.concatenate([head, graph.levels, sample.mentions, graph.offsets], axis=None),
        "entity": graph.entity,
        "relation": graph.relation,
        "row": graph.row,
    }
    if sample.fact is not None:
        tensors["fact"] = np.array([sample.fact])
    if sample.question is not None:
        tensors["question"] = sample.question + 1
    return safetensors.numpy.save({name: _narrowed(values) for name, values in tensors.items()})


def decode_sample(data: bytes | memoryview) -> Sample:
    """The sample, with every array as int64 so that arithmetic on it cannot wrap."""
    # This is the loader's inner loop, and safetensors.numpy.load would double its time.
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
    fact = int(arrays["fact"][0]) if "fact" in arrays else None
    question = arrays["question"] - 1 if "question" in arrays else None
    spans = layout[mentions:offsets].reshape(count, 3)
    return Sample(arrays["tokens"], second, nsp - 1, spans, subgraph, fact, question)
