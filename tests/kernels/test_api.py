"""How the op fits into PyTorch, what it refuses, and the check that a run makes before its first step."""

import os
import subprocess
import sys

import pytest
import torch

from dkplm_kernels import KernelMismatchError, check_kernels, resolve_backend, sgnn_aggregate
from dkplm_kernels.sgnn import check, ops, triton_launch
from tests.kernels.cases import DEVICE, ROOT, assert_agree, make_case, results

DEGREES = [0, 1, 5, 2]


@pytest.mark.parametrize("first_layer", [True, False])
def test_opcheck(first_layer):
    case = {"previous": None, "previous_row": None} | make_case(DEGREES, width=7, first_layer=first_layer)
    torch.library.opcheck(ops.sgnn_forward, (), case)
    case = {name: None if tensor is None else tensor.detach() for name, tensor in case.items()}
    out, *saved = ops.sgnn_forward(**case)
    del case["offsets"]
    saved = dict(zip(["edge_segment", "edge_logit", "softmax"], saved, strict=True))
    torch.library.opcheck(ops.sgnn_backward, (torch.ones_like(out),), case | saved)


def test_compiles_to_one_graph_for_any_size(backend):
    torch.compiler.reset()
    compiled = torch.compile(sgnn_aggregate, backend="aot_eager", fullgraph=True, dynamic=True)
    for degrees, stance in [(DEGREES, "default"), ([3, 0, 2, 2, 1, 6], "fail_on_recompile")]:
        case = make_case(degrees, width=7, dtype=torch.bfloat16)
        with torch.compiler.set_stance(stance):
            found = results(compiled, case, backend=backend)
        assert_agree(found, results(sgnn_aggregate, case, backend="reference"))


def test_triton_backend_never_reads_a_value_on_the_host(monkeypatch):
    """Meta tensors have no values, so any size or grid that depended on one would raise."""
    launched = []

    class Recorder:
        def __getitem__(self, grid):
            return lambda *args, **kwargs: launched.append(grid)

    for name in ("locate_edges", "sum_chunks", "merge_pieces", "weight_gradients", "score_gradients"):
        monkeypatch.setattr(triton_launch, name, Recorder())
    case = [tensor.detach() for tensor in make_case([3, 700], device="meta").values()]
    out, *saved = ops.sgnn_forward(*case)
    triton_launch.sgnn_forward(*case, out, *saved)
    triton_launch.sgnn_backward(out, *case[1:], *saved, case[4], case[7].float())
    assert len(launched) == 5


@pytest.mark.parametrize(("backend", "dtype"), [("triton", torch.bfloat16), ("reference", torch.float32)])
def test_nothing_of_size_edges_by_width_is_saved(backend, dtype):
    case = make_case([20] * 3, dtype=dtype)
    given = {tensor.data_ptr() for tensor in case.values()}
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda same: same):
        sgnn_aggregate(**case, backend=backend)
    assert max(tensor.numel() for tensor in saved if tensor.data_ptr() not in given) == 60


def test_tables_are_frozen(backend):
    case = make_case(DEGREES)
    tables = [case[name].requires_grad_() for name in ("entity_table", "relation_table")]
    sgnn_aggregate(**case, backend=backend).sum().backward()
    assert [table.grad for table in tables] == [None, None]


def test_reference_repeats_bit_for_bit_on_a_cpu():
    case = make_case([20] * 2000 + [9000], device="cpu")
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        first, *others = (results(sgnn_aggregate, case, backend="reference") for _ in range(3))
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(first[name], other[name]) for other in others for name in first)


def test_resolve_backend():
    assert resolve_backend("auto", torch.device("cuda", 1)) == "triton"
    assert resolve_backend("auto", "cpu") == "reference"
    assert resolve_backend("triton", "cpu") == "triton"
    assert resolve_backend("reference", "cuda") == "reference"
    with pytest.raises(ValueError, match="no backend 'cuda'"):
        resolve_backend("cuda", "cpu")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("offsets", lambda tensor: tensor[:-1], "offsets has 4 items"),
        ("entity", lambda tensor: tensor[:-1], "entity has 7 items and relation has 8"),
        ("entity", lambda tensor: tensor.short(), "entity is int16"),
        ("sequence", lambda tensor: tensor.to("meta"), "sequence is int32 .4. on meta"),
        ("previous_row", lambda tensor: None, "Give both or neither"),
        ("scores", lambda tensor: tensor[0], "scores is float32 .9."),
        ("scores", lambda tensor: tensor[:, :-1], "relation_table .* must be .8, 100."),
        ("entity_table", lambda tensor: tensor.to("meta"), "entity_table .* on meta"),
        ("previous", lambda tensor: tensor.double(), "takes no float64"),
    ],
)
def test_bad_arguments(name, change, message):
    case = make_case(DEGREES)
    with pytest.raises(ValueError, match=message):
        sgnn_aggregate(**case | {name: change(case[name])}, backend="triton")


def test_triton_is_imported_on_first_use_and_needs_a_gpu_or_the_interpreter():
    script = """
import sys
from dkplm_kernels import sgnn_aggregate
from tests.kernels.cases import make_case

case = make_case([2], device="cpu")
sgnn_aggregate(**case).sum().backward()
print("triton" in sys.modules)
sgnn_aggregate(**case, backend="triton")
"""
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, cwd=ROOT)
    assert done.stdout == "False\n"
    assert "ValueError: the Triton backend cannot run on cpu" in done.stderr


def test_check_passes_and_leaves_the_random_state():
    state = torch.get_rng_state()
    with torch.no_grad():
        check_kernels(DEVICE, torch.bfloat16, 100)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("function", "position", "factor", "message"),
    [
        ("sgnn_forward", 0, 1.001, "first layer's output"),
        ("sgnn_forward", 0, torch.nan, "first layer's output has a relative error of nan"),
        ("sgnn_backward", 0, -1, "first layer's gradient of scores"),
        ("sgnn_backward", 1, 1.001, "gradient of previous"),
    ],
)
def test_check_fails_on_a_broken_kernel(monkeypatch, function, position, factor, message):
    sound = getattr(ops, function)

    def broken(*arguments):
        return [value * factor if at == position else value for at, value in enumerate(sound(*arguments))]

    monkeypatch.setattr(ops, function, broken)
    monkeypatch.setattr(check, "DEGREES", DEGREES)
    with pytest.raises(KernelMismatchError, match=message) as caught:
        check_kernels(DEVICE, torch.float32, 7)
    assert "\n" not in str(caught.value)
