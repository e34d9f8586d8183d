"""The encoder layers' ops, in both backends, against the same arithmetic written plainly in fp64."""

import pytest
import torch
import torch.nn.functional as F
from transformers.activations import ACT2FN

from dkplm_kernels import MentionIndex, add_norm, feed_forward, linear, onednn, project, project_qkv, vocabulary_loss
from dkplm_kernels.activation import api as activation_api
from dkplm_kernels.norm import api as norm_api
from dkplm_kernels.projection import api as projection_api
from dkplm_kernels.vocabulary import api as vocabulary_api
from dkplm_kernels.vocabulary import reference as vocabulary_reference
from tests.kernels.cases import DEVICE

FP32, BF16, FP16 = torch.float32, torch.bfloat16, torch.float16


def draw(dtype, **shapes):
    generator = torch.Generator().manual_seed(0)
    return {name: torch.randn(shape, generator=generator).to(DEVICE, dtype) for name, shape in shapes.items()}


def differentiate(function, inputs):
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in inputs.items()}
    outputs = function(**leaves)
    generator = torch.Generator().manual_seed(1)
    upstream = [torch.randint(-64, 65, output.shape, generator=generator).to(output) / 32 for output in outputs]
    gradients = torch.autograd.grad(outputs, list(leaves.values()), upstream)
    return {f"output {at}": output.detach() for at, output in enumerate(outputs)} | dict(
        zip(leaves, gradients, strict=True)
    )


def assert_matches(function, oracle, inputs, dtype):
    """No value may be further off than a few roundings of the largest value in its tensor."""
    found = differentiate(function, inputs)
    expected = differentiate(oracle, {name: tensor.double() for name, tensor in inputs.items()})
    for name, wanted in expected.items():
        largest = float(wanted.abs().max()) if wanted.numel() else 0
        limit = (2e-6 + 3 * torch.finfo(dtype).eps) * largest
        torch.testing.assert_close(found[name].double(), wanted, rtol=0, atol=limit, msg=lambda m, n=name: f"{n}: {m}")


def norm_inputs(rows, width, dtype=FP32):
    return draw(dtype, x=(rows, width), bias=(width,), skip=(rows, width), weight=(width,), shift=(width,))


def plain_norm(summed, weight, shift):
    centred = summed - summed.mean(1, keepdim=True)
    return centred / (centred.square().mean(1, keepdim=True) + 1e-12).sqrt() * weight + shift


@pytest.mark.parametrize(
    ("rows", "width", "dtype"),
    [(0, 32, FP32), (1, 7, FP32), (70, 100, FP32), (9, 768, FP32), (9, 1024, BF16), (40, 100, FP16), (2, 4100, FP32)],
)
def test_add_norm(backend, rows, width, dtype):
    inputs = norm_inputs(rows, width, dtype)
    # Real checkpoints have gains of zero, and inputs far from zero.
    inputs["weight"][0] = 0
    inputs["skip"] += 4
    assert_matches(
        lambda **tensors: [add_norm(**tensors, eps=1e-12, backend=backend)],
        lambda x, bias, skip, **affine: [plain_norm(x + bias + skip, **affine)],
        inputs,
        dtype,
    )


def dropped_norm(backend, seed, dropout, drop_output, **tensors):
    torch.manual_seed(seed)
    return add_norm(**tensors, eps=1e-12, dropout=dropout, drop_output=drop_output, backend=backend)


def mask_of(backend, seed, dropout, rows, width):
    inputs = norm_inputs(rows, width)
    inputs["weight"].zero_(), inputs["shift"].fill_(1)
    return dropped_norm(backend, seed, dropout, True, **inputs).double()


@pytest.mark.parametrize("drop_output", [False, True])
@pytest.mark.parametrize(("rows", "width"), [(70, 100), (7, 1024)])
def test_both_passes_drop_the_same_values(backend, rows, width, drop_output):
    mask = mask_of(backend, 3, 0.25, rows, width)
    assert mask.unique().tolist() == pytest.approx([0, 1 / 0.75])

    def oracle(x, bias, skip, **affine):
        return [
            mask * plain_norm(x + bias + skip, **affine)
            if drop_output
            else plain_norm(mask * (x + bias) + skip, **affine)
        ]

    inputs = norm_inputs(rows, width)
    assert_matches(lambda **tensors: [dropped_norm(backend, 3, 0.25, drop_output, **tensors)], oracle, inputs, FP32)


def test_masks_have_their_rate_and_are_independent_across_rows_columns_and_seeds(backend):
    mask, other = (mask_of(backend, seed, 0.1, 128, 256) for seed in (0, 1))
    dropped = (mask == 0).double()
    noise = 5 / dropped.numel() ** 0.5
    assert dropped.mean() == pytest.approx(0.1, abs=0.3 * noise)
    assert mask.mean() == pytest.approx(1, abs=noise / 3)
    neighbours = [dropped.roll(step, axis) for axis in (0, 1) for step in (1, 2, 3, 4, 8, 16)]
    for twin in (*neighbours, (other == 0).double()):
        assert abs(torch.corrcoef(torch.stack([dropped.flatten(), twin.flatten()]))[0, 1]) < noise
    assert not mask_of(backend, 0, 1.0, 3, 8).any()


def mlp_oracle(activation, row):
    def oracle(x, weight, bias, output_weight, term):
        inner = output_weight.shape[1]
        both = x @ weight.T + bias
        hidden = activation(both[:, :inner] + (row == torch.arange(len(x), device=DEVICE)[:, None]).double() @ term)
        hidden = hidden * both[:, inner:] if len(weight) > inner else hidden
        return [x, hidden @ output_weight.T, hidden[row]]

    return oracle


@pytest.mark.parametrize(
    ("name", "rows", "inner", "row", "dtype", "options"),
    [
        ("gelu", 37, 300, [36, 0, 8, 7, 8, 8, 20], FP32, {}),
        ("gelu", 37, 300, [5, 33], FP32, {"recompute": False}),
        ("gelu", 20, 256, [19, 3], BF16, {}),
        ("gelu", 20, 45, [19, 3], FP16, {}),
        ("gelu", 19, 260, [18, 2, 2], FP32, {"gated": True}),
        ("gelu", 5, 45, [], FP32, {}),
        ("gelu", 0, 45, [], FP32, {}),
        ("gelu_new", 70, 45, [69], FP32, {}),
        ("relu", 9, 45, [1], FP32, {}),
        ("silu", 9, 45, [1], FP32, {"gated": True, "recompute": False}),
        ("mish", 9, 45, [1], FP32, {}),
    ],
    ids=str,
)
def test_feed_forward(backend, name, rows, inner, row, dtype, options):
    options = dict(options)
    width, row = inner * (1 + options.pop("gated", False)), torch.tensor(row, dtype=torch.int64, device=DEVICE)
    inputs = draw(
        dtype, x=(rows, 8), weight=(width, 8), bias=(width,), output_weight=(6, inner), term=(len(row), inner)
    )
    activation = {"gelu_new": "gelu_tanh", "mish": F.mish}.get(name, name)
    options |= {"activation": activation, "mentions": MentionIndex(row, rows), "pick": True, "backend": backend}
    assert_matches(lambda **tensors: feed_forward(**tensors, **options), mlp_oracle(ACT2FN[name], row), inputs, dtype)


@pytest.mark.parametrize(("rows", "width"), [(0, 45), (9, 45), (9, 90)])
def test_a_term_on_every_row(backend, rows, width):
    inputs = draw(FP32, x=(rows, 8), weight=(width, 8), bias=(width,), output_weight=(6, 45), term=(rows, 45))
    oracle = mlp_oracle(F.gelu, torch.arange(rows, device=DEVICE))
    assert_matches(
        lambda term, **tensors: feed_forward(**tensors, activation="gelu", term=term.clone(), backend=backend)[:2],
        lambda **tensors: oracle(**tensors)[:2],
        inputs,
        FP32,
    )


@pytest.mark.parametrize("activation", activation_api.ACTIVATIONS)
def test_activations_stay_finite_far_from_zero(activation):
    x = torch.tensor([[-3e4], [-100.0], [0.0], [100.0], [3e4]], device=DEVICE, requires_grad=True)
    one = torch.ones(1, 1, device=DEVICE)
    output = feed_forward(x, one, None, one, activation, backend="triton").output
    torch.testing.assert_close(output, x.relu())
    slopes = torch.autograd.grad(output.sum(), x)[0].flatten().tolist()
    assert slopes == pytest.approx([0, 0, 0 if activation == "relu" else 0.5, 1, 1])


@pytest.mark.parametrize(("rows", "width", "dtype"), [(0, 8, FP32), (150, 72, FP32), (33, 16, BF16)])
def test_projections(backend, rows, width, dtype):
    inputs = draw(dtype, x=(rows, width), weight=(3 * width, width), bias=(3 * width,))
    assert_matches(
        lambda **t: project(**t, backend=backend), lambda x, weight, bias: [x, x @ weight.T + bias], inputs, dtype
    )

    def as_in_attention(skip, query, key, value):
        """Only differences between keys matter to a softmax."""
        return [skip, query, key.diff(dim=0), value]

    assert_matches(
        lambda **tensors: as_in_attention(*project_qkv(**tensors, backend=backend)),
        lambda x, weight, bias: as_in_attention(x, *(x @ weight.T + bias).split(width, dim=1)),
        inputs,
        dtype,
    )


@pytest.mark.parametrize("rows", [0, 3, 70])
def test_fp32_products_on_a_cpu_with_one_autograd_graph_for_any_size(rows):
    inputs = {name: tensor.cpu() for name, tensor in draw(FP32, x=(rows, 256), weight=(300, 256), bias=(300,)).items()}
    assert (rows * 256 * 300 >= onednn.MIN_PRODUCTS) == (rows == 70)
    assert_matches(lambda **tensors: [linear(**tensors)], lambda x, weight, bias: [x @ weight.T + bias], inputs, FP32)
    weight = inputs["weight"].requires_grad_()
    assert linear(inputs["x"], weight).grad_fn.name() == linear(torch.zeros(1, 256), weight).grad_fn.name()


@pytest.mark.parametrize(
    ("rows", "words", "dtype"),
    [(0, 13, FP32), (1, 13, FP32), (45, 64, FP32), (45, 263, FP32), (3, 4200, FP32), (20, 263, BF16)],
)
def test_vocabulary_loss(backend, rows, words, dtype, monkeypatch):
    for module in (vocabulary_api, vocabulary_reference):
        monkeypatch.setattr(module, "CHUNK", 25)
    inputs = draw(dtype, hidden=(rows, 5), weight=(words, 5), bias=(words,))
    labels = (words - 1 - 7 * torch.arange(rows, device=DEVICE)) % words

    def ours(**tensors):
        return [vocabulary_loss(**tensors, labels=labels, backend=backend)]

    def oracle(hidden, weight, bias):
        return [F.cross_entropy(hidden @ weight.T + bias, labels, reduction="sum")]

    assert_matches(ours, oracle, inputs, dtype)
    with torch.no_grad():
        without_gradients = ours(**inputs)[0]
    assert without_gradients == ours(**inputs)[0] and without_gradients.dtype == FP32


def test_large_logits_stay_finite_and_a_label_outside_the_vocabulary_is_no_silent_loss():
    hidden, weight = torch.tensor([[300.0], [-300.0]], device=DEVICE), torch.tensor([[1.0], [2.0]], device=DEVICE)
    bias, labels = torch.zeros(2, device=DEVICE), torch.tensor([0, 0], device=DEVICE)
    assert vocabulary_loss(hidden, weight, bias, labels, backend="triton") == 300
    for wrong in (-100, 2, 64):
        assert not vocabulary_loss(hidden, weight, bias, labels + wrong, backend="triton").isfinite()


def test_no_mask_or_activation_is_saved():
    inputs = norm_inputs(12, 16) | draw(FP32, up=(64, 16), down=(16, 64))
    x, up, down = (inputs.pop(name).requires_grad_() for name in ("x", "up", "down"))
    del inputs["skip"]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda same: same):
        skip, product, _ = feed_forward(x, up, None, down, "gelu", backend="triton")
        add_norm(product, skip=skip, **inputs, eps=1e-5, dropout=0.1, backend="triton")
    # The input, the activation's input, the normalised rows and their scales.
    assert [tensor.numel() // 12 for tensor in saved if len(tensor) == 12] == [16, 64, 16, 1]


def test_opcheck():
    x, bias, skip, weight, shift = norm_inputs(3, 16).values()
    row = torch.tensor([2, 0], device=DEVICE)
    mentions = x[:2], *MentionIndex(row, 3).by_row
    for operator, arguments in [
        (norm_api.norm_forward, (x, bias, skip, weight, shift, 1e-5, 0.1, 2**40, False, True, None, None)),
        (norm_api.norm_backward, (x, skip, bias[:3], weight, 0.1, 2**40, False, FP32, None, None, skip)),
        (activation_api.activation_forward, (x, bias, *mentions, "gelu", False, True, None, None)),
        (activation_api.activation_backward, (skip, skip[:2], x, bias, *mentions, "gelu", True, None, None)),
        (projection_api.qkv_bias_gradient, (x, skip)),
        (vocabulary_api.cross_entropy_, (x[:2].clone(), bias, row, True)),
    ]:
        torch.library.opcheck(operator.operator, arguments, test_utils=("test_schema", "test_faketensor"))


def test_bad_arguments():
    x, bias, skip, weight, shift = norm_inputs(3, 4).values()
    square, mentions = x.new_ones(4, 4), MentionIndex(torch.tensor([0], device=DEVICE), 3)
    for message, call in {
        "add_norm got the shapes": lambda: add_norm(x, bias, skip[:2], weight, shift, 1e-5),
        "between 0 and 1": lambda: add_norm(x, bias, skip, weight, shift, 1e-5, 1.5, backend="triton"),
        "no activation 'tanh'": lambda: feed_forward(x, square, bias, square, "tanh"),
        "hidden layer of 4": lambda: feed_forward(x, square[:3], None, square, "gelu"),
        "pick needs mentions": lambda: feed_forward(x, square, bias, square, "gelu", term=x, pick=True),
        "for 1 mentions": lambda: feed_forward(x, square, bias, square, "gelu", term=x, mentions=mentions),
        "one label a row": lambda: vocabulary_loss(x, square, bias, mentions.row),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
