"""Tokens that nothing reads skip the upper layers in training, and nowhere else."""

import numpy as np
import pytest
import torch
import yaml

from dkplm.batching.order import Order
from dkplm.core.shipped import find_file
from dkplm.pretraining.job import Pretraining
from dkplm.pretraining.options import PretrainOptions, default_batch_size
from tests.kernels.cases import DEVICE
from tests.launch import last_state, refuse, succeed
from tests.model.test_fast_paths import NO_DROPOUT, assert_near, gradients, use_flash
from tests.world import ALONE, read_rows


def step_inputs(batches, drops_tokens, size=3):
    [micro] = batches.training(Order(samples=len(batches.train), batch_size=size, seed=1), ALONE, 1, drops_tokens)
    return micro.inputs


def freeze_dropped_tokens(model, kept):
    """The plain way: the upper layers compute every token, and the dropped ones get their inputs back."""

    def restore(_layer, inputs, output):
        tokens = output[0] if isinstance(output, tuple) else output
        tokens = torch.where(kept[:, None], tokens, inputs[0])
        return (tokens, output[1]) if isinstance(output, tuple) else tokens

    return [
        layer.register_forward_hook(restore) for layer in model.dkplm.layers[model.config.first_dropping_layer : -1]
    ]


@pytest.mark.parametrize("kernel", ["reference", "triton"])
@pytest.mark.parametrize(
    ("family", "knowledge"), [("roberta", "attention"), ("roberta", "none"), ("modernbert", "attention")]
)
def test_dropped_tokens_keep_their_states_and_are_still_attended_to(world, monkeypatch, family, knowledge, kernel):
    model, batches = world.model(family, knowledge=knowledge, kernel="reference", **NO_DROPOUT)
    dropping, whole = step_inputs(batches, True), step_inputs(batches, False)
    batch = dropping["batch"]
    needed = torch.cat([batch.first_tokens, batch.mention_token, *(one.tokens for one in whole["labels"].values())])
    assert batch.kept.index.tolist() == sorted(set(needed.tolist())) and len(batch.kept.index) < len(batch.tokens) / 2

    undropped = gradients(model.train(), whole)
    hooks = freeze_dropped_tokens(model, torch.isin(torch.arange(len(batch.tokens)), needed))
    assert hooks
    expected = gradients(model, whole)
    for hook in hooks:
        hook.remove()
    if kernel == "triton" and DEVICE == "cpu":
        use_flash(monkeypatch)
    model.config.kernel = kernel
    found = {name: gradient.cpu() for name, gradient in gradients(model.to(DEVICE), dropping).items()}
    assert_near(found, expected, 1e-4)
    with pytest.raises(AssertionError):
        assert_near(found, undropped, 1e-4)


def test_sequences_of_one_length_may_keep_different_numbers_of_tokens(world):
    from dkplm.batching.batch import SequenceLayout
    from dkplm.model.attention import grouped_attention
    from tests.model.test_fast_paths import plain_flash

    for keys, queries in (([40, 40, 40], [1, 7, 3]), ([90, 2, 40], [2, 2, 2]), ([5, 5], [2, 2])):
        layout, fewer = (SequenceLayout.of(np.array(one), np.array(keys)).to("cpu") for one in (keys, queries))
        arguments = torch.randn(sum(queries), 2, 8), *torch.randn(2, sum(keys), 2, 8), layout, 0.0
        torch.testing.assert_close(grouped_attention(*arguments, queries=fewer), plain_flash(*arguments, queries=fewer))


def dropping_steps(world, tmp_path, **changes):
    job = Pretraining(PretrainOptions(out=tmp_path, shards=(str(world.shards()),), steps=20, batch_size=2, **changes))
    assert job.batches.validation(np.arange(2)).inputs["batch"].kept is None
    kinds = [[job.micro_batches(ALONE, step)[0], job.idle_batch(step)] for step in range(1, 21)]
    [*drops] = ({micro.inputs["batch"].kept is not None for micro in pair} for pair in kinds)
    assert all(len(kind) == 1 for kind in drops)
    return [step for step, kind in enumerate(drops, 1) if True in kind]


def test_only_the_first_steps_drop_tokens_and_only_if_asked(world, tmp_path):
    assert dropping_steps(world, tmp_path) == []
    assert dropping_steps(world, tmp_path, token_dropping=0.25) == [1, 2, 3, 4, 5]


def test_the_papers_recipes_leave_it_off():
    for name in ("bert-base", "roberta-base", "roberta-large"):
        assert not yaml.safe_load(find_file(name, "pretrain", ".yaml").read_text()).get("token_dropping")


def test_a_run_resumes_with_the_batch_size_and_the_dropping_that_it_began_with(world, tmp_path):
    options = {"shards": world.shards(), "steps": 4, "valid_samples": 0, "log_every": 1}
    first = {"batch_size": 5, "token_dropping": 0.5}
    succeed("pretrain", out=tmp_path / "whole", **options, **first)
    succeed("pretrain", out=tmp_path / "broken", max_minutes=0, **options, **first)
    assert "another --token-dropping (0.5, now 1" in refuse(
        "pretrain", out=tmp_path / "broken", token_dropping=1, **options
    )
    succeed("pretrain", out=tmp_path / "broken", **options)
    assert len(read_rows(tmp_path / "broken/metrics.jsonl")) == 4
    torch.testing.assert_close(*(last_state(tmp_path / run).weights() for run in ("whole", "broken")), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("samples", "length", "gpus", "expected"),
    [(10**8, 256, 0, 32), (10**8, 256, 1, 224), (10**8, 56, 8, 8192), (50_000, 48, 8, 200), (900, 48, 1, 32)],
)
def test_the_default_batch_fills_the_gpus_unless_the_corpus_is_small(samples, length, gpus, expected):
    assert default_batch_size(samples, samples * length, gpus) == expected


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_in_fp8_the_kernels_give_the_references_gradients(world, monkeypatch, family, checkpointing):
    """In fp32 on a CPU, so that both backends cast the same values, but for a few that lie at a boundary."""
    if DEVICE == "cuda":
        pytest.skip("a GPU's scaled product has no fp32 output")
    model, batches = world.model(family, kernel="reference", **NO_DROPOUT)
    inputs = step_inputs(batches, True, size=1)
    exact = gradients(model.train(), inputs)
    model.dkplm.train_in_fp8()
    expected = gradients(model, inputs)
    use_flash(monkeypatch)
    model.config.kernel, model.dkplm.gradient_checkpointing = "triton", checkpointing
    assert_near(gradients(model, inputs), expected, 0.02)
    with pytest.raises(AssertionError):
        assert_near(exact, expected, 0.02)
