"""`auto` is bf16 where the device has it, a run keeps its precision, and a model predicts in its own."""

from functools import partial

import pytest
import torch

import dkplm
from dkplm.core import precision
from dkplm.inference.export.folder import export
from dkplm.storage.source import ModelSource
from tests.launch import last_state, succeed


def pretend_bf16(present, replace=setattr):
    replace(precision, "has_bf16", lambda _device: present)


@pytest.mark.parametrize(("present", "name"), [(True, "bf16"), (False, "fp32")])
def test_auto_follows_the_device_and_then_the_run(world, tmp_path, monkeypatch, present, name):
    options = {"shards": world.shards(), "out": tmp_path / "run", "precision": "auto", "valid_samples": 0}
    assert f"ZeRO-1, {name}" in succeed("pretrain", prepare=partial(pretend_bf16, present), steps=1, **options)
    assert f"ZeRO-1, {name}" in succeed("pretrain", prepare=partial(pretend_bf16, not present), steps=2, **options)

    pretend_bf16(True, monkeypatch.setattr)
    export(tmp_path / "run", tmp_path / "model")
    assert {weight.dtype for weight in ModelSource.load(str(tmp_path / "model")).weights.values()} == {torch.float32}
    assert dkplm.load(tmp_path / "model").model.dtype == (torch.bfloat16 if present else torch.float32)
    pretend_bf16(False, monkeypatch.setattr)
    assert dkplm.load(tmp_path / "model").model.dtype == torch.float32


def test_a_model_predicts_explains_and_embeds_in_either_precision(typer):
    exact, fast = (dkplm.load(typer, precision=name) for name in ("fp32", "bf16"))
    row = {"text": "She was born in Lyon.", "spans": [(16, 20)]}
    assert fast.predict(**row)["probabilities"] != exact.predict(**row)["probabilities"]
    assert fast.predict(**row)["probabilities"] == pytest.approx(exact.predict(**row)["probabilities"], abs=0.02)
    assert fast.explain(**row).prediction == fast.predict(**row)
    assert fast.embed(row["text"]).tokens.dtype == torch.float32
    with pytest.raises(dkplm.DkplmError, match="Use auto, fp32 or bf16"):
        dkplm.load(typer, precision="fp16")


def test_an_fp8_run_resumes_in_fp8_and_nothing_that_starts_from_it_inherits_that(world, tmp_path):
    options = {"shards": world.shards(), "steps": 2, "batch_size": 2, "valid_samples": 0}
    for name in ("fp8", "bf16"):
        succeed("pretrain", out=tmp_path / name, precision=name, **options)
    succeed("pretrain", out=tmp_path / "broken", precision="fp8", max_minutes=0, **options)
    assert "ZeRO-1, fp8" in succeed("pretrain", out=tmp_path / "broken", precision="auto", **options)
    fp8, bf16, broken = (last_state(tmp_path / name).weights() for name in ("fp8", "bf16", "broken"))
    torch.testing.assert_close(broken, fp8, atol=0, rtol=0)
    assert not torch.equal(*(weights["dkplm.layers.0.intermediate.weight"] for weights in (fp8, bf16)))
    assert "fp8," not in succeed("pretrain", out=tmp_path / "next", init=tmp_path / "fp8", precision="auto", **options)
    assert not any(layer.trains_in_fp8 for layer in dkplm.load(tmp_path / "fp8").model.encoder.layers)
