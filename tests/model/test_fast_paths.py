"""The whole model on the paths that a GPU takes, and the check that a run makes of them before its first step."""

import pytest
import torch
import torch.nn.functional as F

from dkplm.core.errors import DkplmError
from dkplm.model import attention, sublayers
from dkplm.training import self_check
from dkplm_kernels.activation import api as activation_api
from dkplm_kernels.norm import api as norm_api
from dkplm_kernels.projection import api as projection_api
from dkplm_kernels.vocabulary import api as vocabulary_api
from tests.kernels.cases import DEVICE
from tests.launch import last_state, succeed
from tests.training.test_zero import eager_zero3
from tests.world import inputs_of

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def plain_flash(query, key, value, layout, dropout, window=None, scale=None, queries=None):
    """What flash attention computes and requires, a sequence at a time."""
    assert query.shape[-1] % 8 == 0 and all(part.stride(-1) == 1 for part in (query, key, value))
    outputs = []
    sizes = [one.offsets.diff().tolist() for one in (queries or layout, layout, layout)]
    for parts in zip(*map(torch.split, (query, key, value), sizes), strict=True):
        at = torch.arange(len(parts[0]))
        mask = None if window is None else (at - at[:, None]).abs() <= window
        heads = (part.transpose(0, 1) for part in parts)
        outputs.append(F.scaled_dot_product_attention(*heads, mask, dropout, scale=scale).transpose(0, 1))
    return torch.cat(outputs)


def use_flash(monkeypatch, flash=plain_flash):
    for module in (attention, sublayers, self_check):
        monkeypatch.setattr(module, "can_flash", lambda *_: True)
    for module in (attention, sublayers, self_check):
        monkeypatch.setattr(module, "flash_attention", flash)


def gradients(model, inputs, seed=0):
    model.zero_grad()
    torch.manual_seed(seed)
    model(**inputs).loss.backward()
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


def assert_near(found, expected, tolerance):
    floor = 1e-3 * max(gradient.norm() for gradient in expected.values())
    assert not [
        name for name, want in expected.items() if not (found[name] - want).norm() <= tolerance * (want.norm() + floor)
    ]


def marked_pairs(batches, *numbers):
    return batches.validation(torch.tensor(numbers).numpy(), batches.objectives["pair"]).inputs


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_triton_and_flash_attention_give_the_references_gradients(world, monkeypatch, family):
    model, batches = world.model(family, kernel="reference", **NO_DROPOUT)
    inputs = marked_pairs(batches, 0, 9)
    assert inputs["batch"].tokens.max() >= model.config.vocab_size
    expected = gradients(model.train(), inputs)
    if DEVICE == "cpu":
        use_flash(monkeypatch)
    model.config.kernel = "triton"
    model.dkplm.layers[1].recomputes = False
    assert_near({name: g.cpu() for name, g in gradients(model.to(DEVICE), inputs).items()}, expected, 1e-4)


@pytest.mark.parametrize("kernel", ["reference", "triton"])
def test_checkpointing_repeats_the_dropout_masks_and_another_seed_does_not(world, kernel):
    model, batches = world.model("roberta", kernel=kernel, knowledge="static")
    model, inputs = model.to(DEVICE).train(), inputs_of(batches, 0)
    expected = gradients(model, inputs)
    model.dkplm.gradient_checkpointing = True
    assert_near(gradients(model, inputs), expected, 1e-5)
    with pytest.raises(AssertionError):
        assert_near(gradients(model, inputs, seed=1), expected, 1e-2)


@pytest.mark.parametrize("kernel", ["reference", "triton"])
@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_autocast_follows_fp32(world, family, kernel):
    model, batches = world.model(family, kernel="reference", **NO_DROPOUT)
    model, inputs = model.to(DEVICE).train(), marked_pairs(batches, 0)
    expected = gradients(model, inputs)
    model.config.kernel = kernel
    # This is how transformers' Trainer applies it: around the forward pass alone.
    model.forward = torch.autocast(DEVICE, torch.bfloat16)(model.forward)
    assert_near(gradients(model, inputs), expected, 0.15)


def test_every_parameter_gets_a_zero_gradient_from_an_empty_batch_through_triton(world):
    model, batches = world.model("bert", kernel="triton")
    assert not any(gradient.any() for gradient in gradients(model.to(DEVICE).train(), inputs_of(batches)).values())


@pytest.mark.parametrize("knowledge", ["attention", "none"])
@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_asking_for_rows_changes_no_state_and_no_gradient(world, family, knowledge):
    model, batches = world.model(family, knowledge=knowledge)
    batch = inputs_of(batches, 0, 9)["batch"]
    batch.mention_token[1] = batch.mention_token[0]
    rows = torch.cat([batch.mention_token.flip(0), torch.tensor([5, 0, 5])])
    some, every = model.dkplm(batch, rows).last_hidden_state, model.dkplm(batch).last_hidden_state[rows]
    torch.testing.assert_close(some, every)
    direction, weights = torch.randn_like(some), [*model.dkplm.layers.parameters()]
    found, expected = (dict(enumerate(torch.autograd.grad(out, weights, direction))) for out in (some, every))
    assert_near(found, expected, 1e-4)
    assert model.dkplm(batch, rows[:0]).last_hidden_state.shape == (0, model.config.hidden_size)


@pytest.mark.skipif(DEVICE == "cuda", reason="CPU ranks need the interpreter, which is off where there is a GPU")
def test_the_triton_kernels_train_under_zero_3_with_checkpointing(world, tmp_path):
    """The batch has one sample, so the second rank runs every kernel on zero mentions."""
    options = {"shards": world.shards(), "init": world.bert_model, "steps": 2, "batch_size": 1, "valid_samples": 0}
    options |= {"dropout": 0, "lr": 1e-3, "new_lr": 1e-3, "workers": 0}
    succeed("pretrain", out=tmp_path / "plain", **options)
    spread = {"deepspeed_config": eager_zero3(tmp_path), "activation_checkpointing": True}
    succeed(
        "pretrain",
        2,
        out=tmp_path / "fused",
        kernel="triton",
        environment={"TRITON_INTERPRET": "1"},
        **spread,
        **options,
    )
    torch.testing.assert_close(*(last_state(tmp_path / run).weights() for run in ("fused", "plain")), atol=2e-5, rtol=0)


@pytest.fixture
def config(world):
    return world.model("roberta", kernel="triton", knowledge="static")[0].config


@pytest.mark.parametrize(("dtype", "mode"), [(torch.float32, torch.no_grad), (torch.bfloat16, torch.inference_mode)])
def test_the_start_up_check_passes_and_leaves_the_random_state(config, monkeypatch, dtype, mode):
    if DEVICE == "cpu":
        use_flash(monkeypatch)
    config.update({"attention_windows": [None, 5, 5], "gated": dtype == torch.bfloat16})
    state = torch.get_rng_state()
    with mode():
        assert self_check.check_device(config, torch.device(DEVICE), dtype) == "triton"
    assert torch.equal(torch.get_rng_state(), state)


def scaled(position):
    def fault(real, *arguments):
        results = real(*arguments)
        (results[position] if isinstance(results, tuple) else results).mul_(1.01)
        return results

    return fault


@pytest.mark.parametrize(
    ("module", "operator", "fault", "message"),
    [
        (norm_api, "norm_forward", scaled(0), "LayerNorm of width 32.*the output"),
        (norm_api, "norm_forward", lambda real, *a: real(*a[:6], 0.5, *a[7:]), "share of dropped values"),
        (norm_api, "norm_backward", lambda real, *a: real(*a[:5], a[5] + 1, *a[6:]), "gradient of x"),
        (norm_api, "norm_backward", scaled(2), "gradient of bias"),
        (projection_api, "qkv_bias_gradient", scaled(0), "projection of width 32.*gradient of bias"),
        (activation_api, "activation_backward", scaled(0), "gelu of width 45.*gradient of output_weight"),
        (activation_api, "activation_backward", scaled(3), "gradient of term"),
        (vocabulary_api, "cross_entropy_", scaled(1), "vocabulary of 263.*gradient of bias"),
        (norm_api, "norm_forward", lambda *_: 1 / 0, "cannot run here .division by zero"),
    ],
)
def test_the_start_up_check_catches_a_broken_kernel_and_names_the_way_out(
    config, monkeypatch, module, operator, fault, message
):
    real = getattr(module, operator)
    monkeypatch.setattr(module, operator, lambda *arguments: fault(real, *arguments))
    with pytest.raises(DkplmError, match=f"{message}.*--kernel reference"):
        self_check.check_device(config, torch.device(DEVICE), torch.float32)
    config.kernel = "reference"
    assert self_check.check_device(config, torch.device(DEVICE), torch.float32) == "reference"


def with_another_backward_mask(*arguments):
    first, second = plain_flash(*arguments), plain_flash(*arguments)
    return second + (first - second).detach()


@pytest.mark.parametrize(
    ("flash", "message"),
    [
        (lambda *arguments: plain_flash(*arguments[:6]), "output differs"),
        (lambda *a: plain_flash(*a) * (a[3].offsets.diff().min() > 0), "keeps 0 of"),
        (lambda *a: plain_flash(*a[:4], 0.0, *a[5:]), "weights at dropout 0.1"),
        (with_another_backward_mask, "gradient under dropout"),
        (lambda *a, queries=None: plain_flash(*a, queries=queries) * (1.1 if queries else 1), "for some queries"),
        (lambda *_: 1 / 0, "Flash attention cannot run here .division by zero"),
    ],
)
def test_the_start_up_check_catches_broken_flash_attention(config, monkeypatch, flash, message):
    use_flash(monkeypatch, flash)
    config.kernel = "auto"
    with pytest.raises(DkplmError, match=f"{message}.*--kernel reference"):
        self_check.check_device(config, torch.device("cpu"), torch.float32)


@pytest.mark.parametrize("window", [None, 2])
def test_attention_dropout_on_a_cpu(window):
    self_check.check_attention_dropout(torch.device("cpu"), torch.float32, 25, 0.1)
    self_check.check_attention(torch.device("cpu"), torch.bfloat16, (300, 0, 290, 7), 16, window)
