"""One training sample, and its stored form: a safetensors file of five integer tensors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
import orjson

from dkplm.core.ragged import starts_of
from dkplm.graph.subgraph import Subgraph

FOLLOWS, RANDOM, NO_LABEL = 0, 1, -1

_NAMES = {width: f"U{8 * width}" for width in (1, 2, 4, 8)}
_TYPES = {name: np.dtype(f"<u{width}") for width, name in _NAMES.items()}
_LIMITS = np.array([2**8, 2**16, 2**32])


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


def _narrowed(name: str, parts: Iterable[np.ndarray], sizes: list[int]) -> tuple[list[int], list[bytes]]:
    """One tensor of each sample, which is the next `size` values of `parts`: its narrowest width, and its bytes."""
    values = np.concatenate([*parts, [0]], axis=None, dtype=np.int64, casting="unsafe")
    if values.min() < 0:
        raise ValueError(f"a sample's {name} has a negative value")
    bounds = starts_of(np.array(sizes))
    widths = 1 << _LIMITS.searchsorted(np.maximum.reduceat(values, bounds[:-1]) * (np.diff(bounds) > 0), "right")
    data = {width: values.astype(f"<u{width}").tobytes() for width in set(widths.tolist())}
    places = zip(widths.tolist(), (bounds[:-1] * widths).tolist(), (bounds[1:] * widths).tolist(), strict=True)
    return widths.tolist(), [data[width][start:end] for width, start, end in places]


def encode_samples(samples: Sequence[Sample]) -> Iterator[bytes]:
    """Written here and many at once, as the library takes longer over a short sample than the tokenizer does."""
    graphs = [sample.subgraph for sample in samples]
    heads = np.array([(s.second, s.nsp + 1, len(s.subgraph.levels), len(s.mentions)) for s in samples])
    # A tensor costs some 60 bytes of header, so the short arrays share one.
    layouts = [
        (head, s.subgraph.levels, s.mentions, s.subgraph.offsets) for head, s in zip(heads, samples, strict=True)
    ]
    sizes = [4 + len(levels) + mentions.size + len(offsets) for _, levels, mentions, offsets in layouts]
    tensors = {"layout": _narrowed("layout", chain.from_iterable(layouts), sizes)}
    for name, owners in {"entity": graphs, "relation": graphs, "row": graphs, "tokens": samples}.items():
        parts = [getattr(owner, name) for owner in owners]
        tensors[name] = _narrowed(name, parts, list(map(len, parts)))
    columns = (zip(*column, strict=True) for column in zip(*tensors.values(), strict=True))
    names = tuple(tensors)
    for widths, data in zip(*columns, strict=True):
        header, body = {}, b""
        for at, name, width, kind in _arranged(names, widths):
            start, body = len(body), body + data[at]
            header[name] = {"dtype": kind, "shape": (len(data[at]) // width,), "data_offsets": (start, len(body))}
        text = orjson.dumps(header)
        text += b" " * (-len(text) % 8)
        yield len(text).to_bytes(8, "little") + text + body


@cache
def _arranged(names: tuple[str, ...], widths: tuple[int, ...]) -> list[tuple[int, str, int, str]]:
    """Each tensor's place, name, width and type. The widest come first, so that each is aligned."""
    order = sorted(range(len(names)), key=lambda at: (-widths[at], names[at]))
    return [(at, names[at], widths[at], _NAMES[widths[at]]) for at in order]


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
