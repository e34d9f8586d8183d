"""The start-up check of `sgnn_aggregate`."""

import torch

from dkplm_kernels.comparison import Comparison
from dkplm_kernels.sgnn.api import sgnn_aggregate

DEGREES = (0, 1, 2, 0, 0, 20, 3, 300, 1, 64, 2, 33, 0, 70, 5, 0)
"""Empty segments, short ones that share a tile, and long ones that span many."""


def check_kernels(device: torch.device | str, dtype: torch.dtype, width: int) -> None:
    """Raises KernelMismatchError unless both backends give the same output and gradients. No global state changes."""
    check = Comparison(device, dtype, f"S-GNN of width {width}")
    index, normal = check.index, check.normal
    edges, sequences, relations, entities, rows = sum(DEGREES), 3, 11, 97, 13
    offsets = torch.tensor((0, *DEGREES)).cumsum(0).to(device)
    graph = offsets, index(sequences, len(DEGREES)), index(entities, edges), index(relations, edges)
    tables = normal(entities, width), normal(relations, width)
    upstream, previous_row = normal(len(DEGREES), 2 * width), index(rows, edges)
    scores = normal(sequences, relations, dtype=torch.float32).requires_grad_()
    previous = normal(rows, width).requires_grad_()

    @torch.enable_grad()
    def results(backend: str) -> dict[str, torch.Tensor]:
        first = sgnn_aggregate(*graph, scores, *tables, backend=backend)
        later = sgnn_aggregate(*graph, scores, *tables, previous, previous_row, backend=backend)
        (first_scores,) = torch.autograd.grad(first, scores, upstream)
        later_scores, later_previous = torch.autograd.grad(later, (scores, previous), upstream)
        return {
            "first layer's output": first.detach(),
            "first layer's gradient of scores": first_scores,
            "later layers' output": later.detach(),
            "later layers' gradient of scores": later_scores,
            "later layers' gradient of previous": later_previous,
        }

    found = results("triton")
    for name, expected in results("reference").items():
        error = float((found[name].float() - expected.float()).abs().max() / expected.abs().max())
        # Both backends sum in fp32, so a narrower result may differ by its last rounding and no more.
        check.require(name, error, 2e-5 + torch.finfo(expected.dtype).eps)
