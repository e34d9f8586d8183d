"""What the model reads.

Sequences lie end to end with no padding, and so do mentions and edges. Every size is known on the host when a batch
is made, so the model never has to ask the device for one. Collation makes numpy arrays, and needs no torch.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from dkplm.core.ragged import starts_of

if TYPE_CHECKING:
    import torch

    from dkplm_kernels import MentionIndex

Array: TypeAlias = Any
"""A numpy array as it is collated, and a tensor after `to`."""


def map_arrays(value: Any, function: Callable[[Any], Any]) -> Any:
    """The same nest of records, tuples and dicts, with `function` applied to each array or tensor."""
    if isinstance(value, Tensors):
        return replace(value, **{one.name: map_arrays(getattr(value, one.name), function) for one in fields(value)})
    if isinstance(value, tuple):
        return tuple(map_arrays(item, function) for item in value)
    if isinstance(value, dict):
        return {key: map_arrays(item, function) for key, item in value.items()}
    return function(value) if hasattr(value, "__dlpack__") else value


def to_device(value: Any, device: "torch.device | str") -> Any:
    import torch

    def move(array: Array) -> torch.Tensor:
        return (torch.from_numpy(array) if isinstance(array, np.ndarray) else array).to(device, non_blocking=True)

    return map_arrays(value, move)


@dataclass(kw_only=True)
class Tensors:
    """A record whose arrays move together."""

    def map(self, function: Callable[[Any], Any]) -> Self:
        return map_arrays(self, function)

    def to(self, device: "torch.device | str") -> Self:
        return to_device(self, device)

    def pin_memory(self) -> Self:
        return self.to("cpu").map(lambda tensor: tensor.pin_memory())


def _mention_index(row: Array, tokens: Array) -> "MentionIndex":
    from dkplm_kernels import MentionIndex

    return MentionIndex(row, tokens.shape[0])


@dataclass(kw_only=True)
class SequenceLayout(Tensors):
    """Which rows belong to which sequence, for attention.

    Flash attention reads `offsets`. Elsewhere sequences of like length are padded together, for attention alone.
    """

    offsets: Array
    """[sequences + 1], int32."""
    longest: int
    masks: tuple[Array, ...]
    """One [sequences, length] mask a group, true at real rows."""
    gather: Array | None
    """The row for each padded slot, group after group. None where all sequences have one length."""
    scatter: Array | None
    """The padded slot of each row."""

    @classmethod
    def of(cls, lengths: np.ndarray, keys: np.ndarray | None = None) -> Self:
        """For queries that are fewer than their keys, `keys` has the keys' lengths, and both are grouped alike."""
        offsets, keys = starts_of(lengths), lengths if keys is None else keys
        longest = int(lengths.max(initial=0))
        shared: dict[str, Any] = {"offsets": offsets.astype(np.int32), "longest": longest}
        if len(lengths) == 1 or (np.all(lengths == longest) and np.all(keys == keys[:1])):
            return cls(**shared, masks=(), gather=None, scatter=None)
        waiting = np.argsort(-keys, kind="stable")[: np.count_nonzero(keys)]
        masks, slots = [], []
        while len(waiting):
            width = keys[waiting[0]]
            # Below 32 rows, padding costs less than another call.
            size = np.count_nonzero(keys[waiting] > (0.6 * width if width > 32 else 0))
            group, waiting = waiting[:size, None], waiting[size:]
            places = np.arange(lengths[group].max())
            masks.append(places < lengths[group])
            slots.append((offsets[group] + places * masks[-1]).ravel())
        gather = np.concatenate(slots)
        real = np.flatnonzero(np.concatenate([mask.ravel() for mask in masks]))
        scatter = np.empty(len(real), np.int64)
        scatter[gather[real]] = real
        return cls(**shared, masks=tuple(masks), gather=gather, scatter=scatter)


@dataclass(kw_only=True)
class Rows(Tensors):
    """The tokens that a layer computes. The others serve it only as attention's keys and values."""

    index: Array
    """[K], among the T."""
    layout: SequenceLayout | None = None
    """Their sequences, if `index` rises. Without it they may repeat and come in any order."""
    mention_row: Array | None = None
    """[M]: each mention's place among them, if they hold every mention."""

    @cached_property
    def mention_index(self) -> "MentionIndex | None":
        return None if self.mention_row is None else _mention_index(self.mention_row, self.index)


@dataclass(kw_only=True)
class Block(Tensors):
    """One S-GNN layer's edges, in the terms of `sgnn_aggregate`. A segment is one entity of one sequence."""

    offsets: Array
    sequence: Array
    entity: Array
    relation: Array
    previous_row: Array | None
    """For each edge, its neighbour's segment in the block below. None in the lowest block."""


@dataclass(kw_only=True)
class Summaries(Tensors):
    """Three bags of signed relations for each root: those of its edges, and then, of the two-hop paths that join it
    to another root, the edge at its own end and the edge at the other's."""

    BAGS: ClassVar[int] = 3

    starts: Array
    """[3 × roots]: where each bag's entries start."""
    relation: Array
    weight: Array
    """log(1 + count), scaled so that each bag has unit length."""


@dataclass(kw_only=True)
class Batch(Tensors):
    tokens: Array
    """[T] ids."""
    positions: Array
    """[T], from 0 in each sequence."""
    token_types: Array
    """[T]."""
    token_layout: SequenceLayout
    mention_token: Array
    """[M]: the token, among the T, that each mention sits on."""
    mention_root: Array
    """[M]: each mention's place in `roots`."""
    mention_layout: SequenceLayout
    roots: Array
    """The graph rows of each sequence's distinct entities. They are the top block's segments."""
    blocks: tuple[Block, ...]
    """One a hop, lowest S-GNN layer first."""
    summaries: Summaries | None = None
    kept: Rows | None = None
    """With token dropping, the tokens that go through the upper layers."""
    embeds: Array | None = None
    """[T, hidden], in place of the tokens' own embeddings."""
    states: list[Array] | None = None
    """If this is a list, the encoder appends the states of all T tokens: each layer's input, and the last output."""
    scores: list[Any] | None = None
    """If this is a list, the encoder appends each S-GNN layer's relation scores, which no head gives back."""

    def numel(self) -> int:
        """`transformers.Trainer` counts tokens with this."""
        return len(self.tokens)

    @property
    def first_tokens(self) -> Array:
        return self.token_layout.offsets[:-1]

    @cached_property
    def mention_index(self) -> "MentionIndex":
        """The aggregators share it, so the mentions are sorted once a pass."""
        return _mention_index(self.mention_token, self.tokens)


@dataclass(kw_only=True)
class Labels(Tensors):
    """One objective's targets for one batch."""

    tokens: Array
    """The tokens, among the batch's, whose last states the head reads."""
    counts: dict[str, float]
    """The denominator of each sum that the head gives."""
    baselines: dict[str, float] = field(default_factory=dict)
    """Further sums, which need no model. Each with a denominator in `counts` is reported as a mean."""
