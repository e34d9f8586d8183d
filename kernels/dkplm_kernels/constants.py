"""Keeps what prediction derives from the weights alone, in place of computing it in every call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

_store: ContextVar[dict[Any, Any] | None] = ContextVar("constants", default=None)


@contextmanager
def keeping_constants(store: dict[Any, Any] | None) -> Iterator[None]:
    """The caller owns the store, and empties it after training, whose optimizer may leave no trace on a weight."""
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


def keeps_constants() -> bool:
    return not torch.compiler.is_compiling() and _store.get() is not None


def _is_stable(weight: Tensor) -> bool:
    """A view is another object in each call, and a tensor that was made in inference mode does not count its writes."""
    return isinstance(weight, torch.nn.Parameter) and not weight.is_inference()


def constant(compute: Callable[..., Tensor], weight: Tensor, *others: object) -> Tensor:
    """`compute(weight, *others)`. It is computed again if the weight is written or moved, or any other is replaced."""
    store = None if torch.compiler.is_compiling() else _store.get()
    if store is None or not _is_stable(weight):
        return compute(weight, *others)
    key, stamp = (compute, id(weight)), (weight._version, weight.data_ptr(), weight.dtype, *map(id, others))
    if (kept := store.get(key)) is None or kept[0] != stamp:
        # While the entry holds the arguments, no other object can take their ids.
        kept = store[key] = stamp, compute(weight, *others), weight, others
    return kept[1]
