"""Rows of one matrix that belong to rows of another, as mentions do to tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass
class MentionIndex:
    """Which row each mention sits on. Mentions may come in any order, and several may share a row."""

    row: Tensor
    """[mentions], int64, each below `rows`."""
    rows: int

    @cached_property
    def by_row(self) -> tuple[Tensor, Tensor, Tensor]:
        """The mentions' rows in rising order, the mentions in that order, and where each row starts among them."""
        row, mention = self.row.sort(stable=True)
        return row, mention, torch.searchsorted(row, torch.arange(self.rows + 1, device=row.device))

    def sum(self, values: Tensor) -> Tensor:
        """[mentions, width] -> [rows, width], with zeros where there is no mention.

        The order of the sum is fixed. On a GPU `index_add` uses atomics, so its rounding differs from run to run.
        """
        if torch.jit.is_tracing():
            # For an export, in which a product is the one sum over repeated rows that is both quick and safe.
            return (torch.arange(self.rows)[:, None] == self.row).to(values.dtype) @ values
        if values.is_cpu and not torch.is_grad_enabled():
            sums = torch.zeros(self.rows, values.shape[1], dtype=torch.promote_types(values.dtype, torch.float32))
            return sums.index_add_(0, self.row, values.to(sums.dtype)).to(values.dtype)
        return _Sum.apply(values, self.row, *self.by_row[1:])


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, row: Tensor, mention: Tensor, row_start: Tensor) -> Tensor:
        ctx.save_for_backward(row)
        if not values.shape[0]:
            return values.new_zeros(row_start.shape[0] - 1, values.shape[1])
        return F.embedding_bag(mention, values.detach(), row_start[:-1], mode="sum")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad.index_select(0, *ctx.saved_tensors), None, None, None
