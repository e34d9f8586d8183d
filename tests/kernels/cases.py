"""Random arguments for sgnn_aggregate, and comparisons of what it returns."""

from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SEQUENCES, RELATIONS, ENTITIES = 3, 9, 50


def make_case(
    degrees,
    *,
    width=100,
    dtype=torch.float32,
    first_layer=False,
    previous_rows=11,
    previous_width=None,
    previous_dtype=None,
    index=torch.int32,
    device=DEVICE,
):
    """Keyword arguments for segments of those lengths. Few rows of `previous` are shared by many edges."""
    generator = torch.Generator().manual_seed(0)
    edges = sum(degrees)

    def pick(bound, count):
        return torch.randint(max(bound, 1), (count,), generator=generator).to(device, index)

    def normal(rows, columns, dtype):
        return torch.randn(rows, columns, generator=generator).to(device, dtype)

    case = {
        "offsets": torch.tensor([0, *degrees]).cumsum(0).to(device, index),
        "sequence": pick(SEQUENCES, len(degrees)),
        "entity": pick(ENTITIES, edges),
        "relation": pick(RELATIONS, edges),
        "scores": normal(SEQUENCES, RELATIONS, torch.float32).requires_grad_(),
        "entity_table": normal(ENTITIES, width, dtype),
        "relation_table": normal(RELATIONS, width, dtype),
    }
    if not first_layer:
        case["previous"] = normal(previous_rows, previous_width or width, previous_dtype or dtype).requires_grad_()
        case["previous_row"] = pick(previous_rows, edges)
    return case


def results(function, case, **options):
    """The output and the gradients, for a fixed upstream gradient that every dtype holds exactly."""
    out = function(**case, **options)
    upstream = torch.randint(-64, 65, out.shape, generator=torch.Generator().manual_seed(1)).to(out) / 32
    inputs = {name: case[name] for name in ("scores", "previous") if name in case}
    gradients = torch.autograd.grad(out, list(inputs.values()), upstream)
    return {"out": out.detach(), **dict(zip(inputs, gradients, strict=True))}


def in_fp64(case):
    return {
        name: tensor.detach().cpu().double().requires_grad_(tensor.requires_grad)
        if tensor.is_floating_point()
        else tensor.cpu()
        for name, tensor in case.items()
    }


def assert_agree(found, expected):
    """Allows fp32's error in a sum, relative to the largest value, and one last rounding of each value."""
    assert found.keys() == expected.keys()
    for name, value in found.items():
        wanted = expected[name].cpu().double()
        torch.testing.assert_close(
            value.cpu().double(),
            wanted,
            rtol=torch.finfo(value.dtype).eps,
            atol=1e-5 * max([1.0, *wanted.abs().flatten().tolist()]),
            msg=lambda message, name=name: f"{name}: {message}",
        )
