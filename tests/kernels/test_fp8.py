"""Products in fp8, in both backends."""

import pytest
import torch

from dkplm_kernels import KernelMismatchError, MentionIndex, add_norm, check_fp8, feed_forward, linear, project_qkv
from dkplm_kernels.fp8 import api, reference
from tests.kernels.cases import DEVICE
from tests.kernels.test_layers import BF16, FP32, differentiate, draw

pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.get_device_capability() < (8, 9), reason="this GPU has no fp8"
)


def assert_is_cast_of(copy, x):
    """Each row's peak is fp8's largest value, and no value is more than half a step off."""
    torch.testing.assert_close(copy.scales, (x.abs().amax(1, keepdim=True) / 448).clamp(min=1e-30), rtol=1e-6, atol=0)
    error = (copy.values.float() * copy.scales - x).abs()
    assert (error <= 1.0001 * torch.maximum(x.abs() / 16, copy.scales * 2**-10)).all()


@pytest.mark.parametrize(("rows", "width", "parts"), [(0, 16, 1), (5, 45, 1), (131, 32, 3), (3, 2100, 2)])
def test_a_cast_rounds_to_the_nearest_with_a_scale_for_each_row(backend, rows, width, parts):
    x = draw(FP32, x=(rows, parts * width))["x"]
    x = x**3 * torch.logspace(-12, 12, rows, device=DEVICE)[:, None]
    x[1:2] = 0
    assert_is_cast_of(api.cast(*x.chunk(parts, dim=1), fused=backend == "triton"), x)


def test_the_reference_is_torchs_scaled_product():
    inputs = draw(FP32, x=(48, 64), weight=(32, 64))
    x, weight = (reference.cast(one * one[:, :1].exp()) for one in inputs.values())
    try:
        theirs = torch._scaled_mm(x.values, weight.values.T, x.scales, weight.scales.T, out_dtype=BF16)
    except RuntimeError as error:
        if DEVICE == "cuda":
            raise
        pytest.skip(f"this torch has no scale for each row on a CPU: {error}")
    ours = reference.product(x, weight, None, FP32)
    assert (theirs - ours).norm() < 2**-8 * ours.norm()


def test_a_product_and_the_inputs_gradient_are_in_fp8_and_the_weights_gradient_is_not(backend):
    def rounded(x):
        copy = reference.cast(x)
        return copy.values.double() * copy.scales

    x, weight, bias, grad = draw(BF16, x=(19, 32), weight=(48, 32), bias=(48,), grad=(19, 48)).values()
    leaves = [one.clone().requires_grad_() for one in (x, weight, bias)]
    output = linear(*leaves, fp8=True, backend=backend)
    expected = [rounded(x) @ rounded(weight).T + bias, rounded(grad) @ rounded(weight.T).T]
    expected += [grad.double().T @ x.double(), grad.double().sum(0)]
    for found, wanted in zip([output, *torch.autograd.grad(output, leaves, grad)], expected, strict=True):
        assert (found - wanted).norm() < 0.01 * wanted.norm()
    assert (output - x.double() @ weight.double().T - bias).norm() > 0.02 * output.norm()


@pytest.mark.parametrize("gated", [False, True])
def test_the_kernels_cast_what_they_write_and_give_the_references_results(monkeypatch, gated):
    """fp32 keeps other rounding out of the way. On a GPU the scaled product has no fp32 output, so it is left out."""
    monkeypatch.setattr(api, "has_tensor_cores", lambda _: False)
    casts, real = [], api.cast_rows
    monkeypatch.setattr(api, "cast_rows", lambda x, *others: casts.append(len(x)) or real(x, *others))
    inputs = draw(FP32, x=(19, 16), qkv=(48, 16), up=(48 * (1 + gated), 16), down=(16, 48), term=(2, 48))
    kept, norm = torch.arange(0, 19, 3, device=DEVICE), (*draw(FP32, weight=(16,), shift=(16,)).values(), 1e-5)

    def layer(backend, x, qkv, up, down, term):
        how = {"fp8": True, "backend": backend}
        skip, query, key, value = project_qkv(x, qkv, x.new_zeros(48), rows=kept, **how)
        x = add_norm(3 * query + (key + 2 * value)[kept], None, skip, *norm, **how)
        mentions = MentionIndex(kept[:2], len(kept))
        skip, output, picked = feed_forward(x, up, None, down, "gelu", term=term, mentions=mentions, pick=True, **how)
        return [add_norm(output, None, skip, *norm, **how), picked]

    found, expected = (differentiate(lambda b=name, **x: layer(b, **x), inputs) for name in ("triton", "reference"))
    for name, wanted in expected.items():
        assert (found[name] - wanted).norm() < 1e-4 * wanted.norm(), name
    # Only attention's inputs and gradients need a pass of their own, and a gated layer's gradient.
    assert sorted(rows for rows in casts if rows in (7, 19)) == [7] * (2 + gated) + [19] * 2


def test_a_copy_of_a_tensor_that_has_changed_is_not_used():
    x, weight, shift = draw(FP32, x=(3, 16), weight=(16,), shift=(16,)).values()
    out = add_norm(x, None, x, weight, shift, 1e-5, fp8=True, backend="triton").mul_(3)
    assert_is_cast_of(api.cast(out, fused=True), out)


@pytest.mark.parametrize("fp8", [False, True])
def test_a_layer_compiles_to_one_graph_and_runs_in_inference_mode(monkeypatch, fp8):
    monkeypatch.undo()  # The compiler cannot trace the poisoning of fresh tensors.
    monkeypatch.setattr(api, "has_tensor_cores", lambda _: False)
    inputs, how = draw(FP32, x=(5, 16), qkv=(48, 16), up=(32, 16), down=(16, 32)), {"fp8": fp8, "backend": "triton"}
    norm = *draw(FP32, weight=(16,), shift=(16,)).values(), 1e-5

    def layer(x, qkv, up, down):
        skip, query, key, value = project_qkv(x, qkv, x.new_zeros(48), **how)
        x = add_norm((query + key + value) / 2, None, skip, *norm, **how)
        skip, output, _ = feed_forward(x, up, None, down, "gelu", **how)
        return [add_norm(output, None, skip, *norm, **how)]

    torch.compiler.reset()
    expected = differentiate(layer, inputs)
    found = differentiate(torch.compile(layer, backend="aot_eager", fullgraph=True), inputs)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    with torch.inference_mode():
        torch.testing.assert_close(layer(**inputs)[0], expected["output 0"])


@pytest.mark.parametrize(("activation", "gated"), [("gelu", False), ("relu", False), ("gelu", True)])
def test_the_start_up_check_passes(backend, activation, gated):
    check_fp8(DEVICE, 32, 64, activation, gated, 19, backend)


@pytest.mark.parametrize(
    ("fault", "name"), [(lambda scales: scales.flip(0), "cast"), (lambda scales: scales * 1.05, "cast")]
)
def test_the_start_up_check_catches_wrong_scales(monkeypatch, fault, name):
    real = api.cast_rows
    monkeypatch.setattr(api, "cast_rows", lambda *tensors: real(*tensors) or tensors[-1].copy_(fault(tensors[-1])))
    with pytest.raises(KernelMismatchError, match=f"the {name} has"):
        check_fp8(DEVICE, 32, 64, "gelu", False, 19)
