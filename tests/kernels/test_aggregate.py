"""Both backends against the fp64 oracle and each other: on a GPU if there is one, or else in Triton's interpreter."""

import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from dkplm_kernels import sgnn_aggregate, sgnn_weights
from dkplm_kernels.sgnn import triton_launch
from tests.kernels import oracle
from tests.kernels.cases import DEVICE, assert_agree, in_fp64, make_case, results

FP32, BF16, FP16 = torch.float32, torch.bfloat16, torch.float16
CHUNK = triton_launch.CHUNK
SHORT = [0, 1, 2, 0, 0, 7, 3, 0]
MIXED = [0, 1, CHUNK + 6, 2, 0, 20, 0]


def compare(case):
    expected = results(oracle.sgnn_aggregate, in_fp64(case))
    reference = results(sgnn_aggregate, case, backend="reference")
    kernels = results(sgnn_aggregate, case, backend="triton")
    for found in (reference, kernels):
        assert_agree(found, expected)
        assert found["out"].dtype == case.get("previous", case["entity_table"]).dtype
    assert_agree(kernels, reference)


@pytest.mark.parametrize("dtype", [FP32, BF16, FP16], ids=str)
@pytest.mark.parametrize("width", [100, 7, 256])
@pytest.mark.parametrize("first_layer", [True, False])
def test_dtypes_and_widths(dtype, width, first_layer):
    compare(make_case(SHORT if first_layer else MIXED, dtype=dtype, width=width, first_layer=first_layer))


def test_one_edge():
    compare(make_case([1]))


def test_segment_of_many_chunks():
    case = make_case([3, 2200, 2], first_layer=True)
    merged_a_step = triton_launch.tile(case["entity_table"], None, triton_launch.MERGE_WARPS)["ROWS"]
    assert merged_a_step * CHUNK < 2200
    compare(case)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(degrees=st.lists(st.integers(0, 13), min_size=1, max_size=12).filter(any))
@example(degrees=[4, 4, 8, 5, 3])
@example(degrees=[3, 4, 5, 5, 5, 0, 9])
@example(degrees=[1, 0, 2] * 11 + [6, 0, 7])
def test_every_way_that_segments_meet_chunks(monkeypatch, degrees):
    monkeypatch.setattr(triton_launch, "CHUNK", 4)
    compare(make_case(degrees, width=7))


@pytest.mark.parametrize("centre", [1e4, -1e4, None])
def test_extreme_scores(monkeypatch, centre):
    monkeypatch.setattr(triton_launch, "CHUNK", 4)
    case = make_case([*SHORT, 30])
    scores = case["scores"].detach()
    case["scores"] = (scores + (1e4 * scores.sign() if centre is None else centre)).requires_grad_()
    compare(case)


@pytest.mark.parametrize(
    "options",
    [
        {"previous_rows": 1},
        {"previous_width": 130},
        {"previous_width": 1},
        {"previous_dtype": BF16},
        {"index": torch.int64},
    ],
    ids=str,
)
def test_variants(options):
    compare(make_case(SHORT, **options))


def test_mixed_index_dtypes():
    case = make_case(SHORT)
    compare(case | {"offsets": case["offsets"].long(), "relation": case["relation"].long()})


def test_non_contiguous_input_and_gradient(backend):
    def strided(tensor):
        view = torch.stack([tensor.detach().t()] * 2, dim=-1)[..., 1].t()
        assert not view.is_contiguous()
        return view.requires_grad_(tensor.requires_grad)

    def transposed(**case):
        return sgnn_aggregate(**case, backend=backend).t()

    case = make_case(SHORT)
    found = results(transposed, {name: strided(tensor) for name, tensor in case.items()})
    assert_agree(found, results(lambda **case: oracle.sgnn_aggregate(**case).t(), in_fp64(case)))


@pytest.mark.parametrize("degrees", [[], [0], [0] * 40], ids=len)
@pytest.mark.parametrize("options", [{"first_layer": True}, {"previous_rows": 0}, {"previous_rows": 3}], ids=str)
def test_no_edges_give_zeros_and_zero_gradients(backend, degrees, options):
    case = make_case(degrees, dtype=BF16, **options)
    found = results(sgnn_aggregate, case, backend=backend)
    assert torch.equal(found.pop("out"), torch.zeros(len(degrees), 200, dtype=BF16, device=DEVICE))
    for name, gradient in found.items():
        assert torch.equal(gradient, torch.zeros_like(case[name]))


def test_sums_stay_fp32_under_autocast(backend):
    case = make_case(SHORT, previous_dtype=BF16)
    with torch.autocast(DEVICE, BF16):
        found = results(sgnn_aggregate, case, backend=backend)
    assert_agree(found, results(oracle.sgnn_aggregate, in_fp64(case)))


def test_narrow_scores_are_widened(backend):
    case = make_case(SHORT)
    case["scores"] = case["scores"].detach().bfloat16().requires_grad_()
    assert_agree(results(sgnn_aggregate, case, backend=backend), results(oracle.sgnn_aggregate, in_fp64(case)))


def test_nan_stays_in_its_segment(backend):
    case = make_case([2, 3, 1], first_layer=True)
    case["entity"] = torch.arange(6, device=DEVICE)
    case["entity_table"][0] = torch.nan
    assert sgnn_aggregate(**case, backend=backend).isnan().any(dim=1).tolist() == [True, False, False]


def test_rows_beyond_32_bit_addresses(backend):
    """Only the pages of the rows in use are touched, so on a CPU the table takes next to no memory."""
    case = make_case(SHORT, dtype=BF16, first_layer=True)
    expected = results(oracle.sgnn_aggregate, in_fp64(case))
    skipped = 2**31 // 100 + 1
    table = torch.empty(skipped + len(case["entity_table"]), 100, dtype=BF16, device=DEVICE)
    table[skipped:] = case["entity_table"]
    case |= {"entity_table": table, "entity": case["entity"] + skipped}
    assert_agree(results(sgnn_aggregate, case, backend=backend), expected)


def test_weights():
    case = make_case(MIXED)
    found = sgnn_weights(*(case[name] for name in ("offsets", "sequence", "relation", "scores")))
    segments = zip(case["sequence"], case["relation"].split(MIXED), strict=True)
    torch.testing.assert_close(found, torch.cat([case["scores"][row, edges].softmax(0) for row, edges in segments]))


def test_whole_layer_equals_the_papers_equations(backend):
    """The key bias cancels, and W moves after the sum."""
    case = make_case(SHORT, width=7)
    del case["scores"]
    generator = torch.Generator().manual_seed(2)
    shapes = {"text": (3, 6), "weight": (5, 14), "query_weight": (4, 6), "query_bias": (4,), "key_weight": (4, 7)}
    learned = {name: torch.randn(shape, generator=generator).to(DEVICE) for name, shape in shapes.items()}
    learned = {name: tensor.requires_grad_() for name, tensor in learned.items()}

    def outcome(out, tensors):
        names = [*shapes, "previous"]
        gradients = torch.autograd.grad(out.sin().sum(), [tensors[name] for name in names])
        return {"out": out.detach(), **dict(zip(names, gradients, strict=True))}

    query = torch.tanh(learned["text"] @ learned["query_weight"].T + learned["query_bias"])
    scores = query @ learned["key_weight"] @ case["relation_table"].T
    out = sgnn_aggregate(**case, scores=scores, backend=backend) @ learned["weight"].T
    exact = in_fp64(case | learned)
    expected = oracle.sgnn_layer(**exact, key_bias=torch.randn(4, generator=generator))
    assert_agree(outcome(out, case | learned), outcome(expected, exact))
