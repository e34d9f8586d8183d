"""What the model reads.

Sequences lie end to end with no padding, and so do mentions and edges. Every size is known on the host when a batch
is made, so the model never has to ask the device for one.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dkplm.core.ragged import starts_of
from dkplm_kernels import MentionIndex


def _map(value: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return function(value)
    if isinstance(value, Tensors):
        return value.map(function)
    if isinstance(value, tuple):
        return tuple(_map(item, function) for item in value)
    if isinstance(value, dict):
        return {key: _map(item, function) for key, item in value.items()}
    return value


@dataclass(kw_only=True)
class Tensors:
    """A record whose tensors move together."""

    def map(self, function: Callable[[Any], Any]) -> Self:
        return replace(self, **{field.name: _map(getattr(self, field.name), function) for field in fields(self)})

    def to(self, device: torch.device | str) -> Self:
        return self.map(lambda tensor: torch.as_tensor(tensor).to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        return self.map(lambda tensor: torch.as_tensor(tensor).pin_memory())


@dataclass(kw_only=True)
class SequenceLayout(Tensors):
    """Which rows belong to which sequence, for attention.

    Flash attention reads `offsets`. Elsewhere sequences of like length are padded together, for attention alone.
    """

    offsets: Tensor
    """[sequences + 1], int32."""
    longest: int
    masks: tuple[Tensor, ...]
    """One [sequences, length] mask a group, true at real rows."""
    gather: Tensor | None
    """The row for each padded slot, group after group. None where all sequences have one length."""
    scatter: Tensor | None
    """The padded slot of each row."""

    @classmethod
    def of(cls, lengths: np.ndarray, keys: np.ndarray | None = None) -> Self:
        """For queries that are fewer than their keys, `keys` has the keys' lengths, and both are grouped alike."""
        offsets, keys = starts_of(lengths), lengths if keys is None else keys
        longest = int(lengths.max(initial=0))
        shared: dict[str, Any] = {"offsets": torch.from_numpy(offsets).int(), "longest": longest}
        if np.all(lengths == longest) and np.all(keys == keys[:1]):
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
        return cls(
            **shared,
            masks=tuple(map(torch.from_numpy, masks)),
            gather=torch.from_numpy(gather),
            scatter=torch.from_numpy(scatter),
        )


@dataclass(kw_only=True)
class Rows(Tensors):
    """The tokens that a layer computes. The others serve it only as attention's keys and values."""

    index: Tensor
    """[K], among the T."""
    layout: SequenceLayout | None = None
    """Their sequences, if `index` rises. Without it they may repeat and come in any order."""
    mention_row: Tensor | None = None
    """[M]: each mention's place among them, if they hold every mention."""

    @cached_property
    def mention_index(self) -> MentionIndex | None:
        return None if self.mention_row is None else MentionIndex(self.mention_row, len(self.index))


@dataclass(kw_only=True)
class Block(Tensors):
    """One S-GNN layer's edges, in the terms of `sgnn_aggregate`. A segment is one entity of one sequence."""

    offsets: Tensor
    sequence: Tensor
    entity: Tensor
    relation: Tensor
    previous_row: Tensor | None
    """For each edge, its neighbour's segment in the block below. None in the lowest block."""


@dataclass(kw_only=True)
class Batch(Tensors):
    tokens: Tensor
    """[T] ids."""
    positions: Tensor
    """[T], from 0 in each sequence."""
    token_types: Tensor
    """[T]."""
    token_layout: SequenceLayout
    mention_token: Tensor
    """[M]: the token, among the T, that each mention sits on."""
    mention_root: Tensor
    """[M]: each mention's place in `roots`."""
    mention_layout: SequenceLayout
    roots: Tensor
    """The graph rows of each sequence's distinct entities. They are the top block's segments."""
    blocks: tuple[Block, ...]
    """One a hop, lowest S-GNN layer first."""
    kept: Rows | None = None
    """With token dropping, the tokens that go through the upper layers."""

    def numel(self) -> int:
        """`transformers.Trainer` counts tokens with this."""
        return len(self.tokens)

    @property
    def first_tokens(self) -> Tensor:
        return self.token_layout.offsets[:-1]

    @cached_property
    def mention_index(self) -> MentionIndex:
        """The aggregators share it, so the mentions are sorted once a pass."""
        return MentionIndex(self.mention_token, len(self.tokens))
