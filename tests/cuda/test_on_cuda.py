"""Training, resuming and predicting on a GPU. `python -m benchmarks.gpu --rehearse` runs these on the CPU."""

import multiprocessing
import os
import warnings
from contextlib import suppress
from unittest.mock import patch

import pytest
import torch

import dkplm
from dkplm.core.errors import DkplmError
from dkplm.data.files import read_json
from tests.world import read_rows

REHEARSAL = "DKPLM_REHEARSAL" in os.environ
DEVICE = "cpu" if REHEARSAL else "cuda"
STEPS = 4

pytestmark = pytest.mark.skipif(not REHEARSAL and not torch.cuda.is_available(), reason="needs a GPU")


def has_fp8():
    return REHEARSAL or torch.cuda.get_device_capability() >= (8, 9)


def noting_waits(real, file):
    """`Engine.step`, with a line in the file wherever the host waits for the GPU once the kernels are tuned."""

    def step(self, number, *arguments):
        with warnings.catch_warnings(record=True) as caught, file.open("a") as log:
            warnings.simplefilter("always")
            if DEVICE == "cuda" and number > 2:
                torch.cuda.set_sync_debug_mode("warn")
            result = real(self, number, *arguments)
            if DEVICE == "cuda":
                torch.cuda.set_sync_debug_mode("default")
            log.writelines(f"{w.filename}:{w.lineno}\n" for w in caught if "called a synchronizing" in str(w.message))
        return result

    return step


def train_everything(folder, shards, init, typing_options):
    """One process makes every run, as the demo does, since each start on a GPU takes many seconds."""
    os.environ["DS_ACCELERATOR"] = DEVICE
    from dkplm.finetuning.job import finetune
    from dkplm.finetuning.options import FinetuneOptions
    from dkplm.pretraining.job import pretrain
    from dkplm.pretraining.options import PretrainOptions
    from dkplm.training.cluster import Stopped
    from dkplm.training.engine import Engine

    def run(name, **changes):
        settings = {"steps": STEPS, "batch_size": 12, "lr": 1e-3, "dropout": 0, "log_every": 1, "precision": "bf16"}
        settings["valid_samples"] = 12 * (name == "zero1")
        pretrain(PretrainOptions(shards=(str(shards),), init=str(init), out=folder / name, **settings | changes))

    run("fp32", precision="fp32", kernel="reference")
    run("zero1", micro_batch_size=4)
    run("zero2", micro_batch_size=4, deepspeed_config="zero2", activation_checkpointing=True)
    run("zero3", deepspeed_config="zero3")
    with patch.object(Engine, "step", noting_waits(Engine.step, folder / "waits.txt")):
        run("dropout", dropout=0.1, save_every=2)
    with suppress(Stopped):
        run("resumed", dropout=0.1, max_minutes=0)
    (folder / "stopped-at.txt").write_text(str(len(read_rows(folder / "resumed/metrics.jsonl"))))
    run("resumed", dropout=0.1, precision="auto")
    finetune(FinetuneOptions(init=str(folder / "zero1"), out=folder / "model", precision="bf16", **typing_options))
    try:
        with patch.object(Engine, "step", noting_waits(Engine.step, folder / "waits.txt")):
            run("fp8", micro_batch_size=4, precision="fp8")
    except DkplmError as error:
        # A refusal by the start-up check must not cost the other runs their tests.
        print(error)


@pytest.fixture(scope="module")
def runs(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    arguments = (folder, world.shards(), world.bert_model, world.typing_options())
    if REHEARSAL:
        train_everything(*arguments)
        return folder
    # Other tests may have tied this process's DeepSpeed to the CPU.
    with patch.dict(os.environ, DS_ACCELERATOR=DEVICE):
        process = multiprocessing.get_context("spawn").Process(target=train_everything, args=arguments)
        process.start()
    process.join()
    assert process.exitcode == 0
    return folder


def column(run, name):
    return [row[name] for row in read_rows(run / "metrics.jsonl")]


@pytest.mark.parametrize("config", ["zero1", "zero2", "zero3", "fp8"])
def test_bf16_with_the_kernels_follows_fp32_with_the_reference(runs, config):
    if config == "fp8" and not has_fp8():
        pytest.skip("this GPU has no fp8")
    assert len(column(runs / config, "loss")) == STEPS
    assert column(runs / config, "loss") == pytest.approx(column(runs / "fp32", "loss"), rel=0.01)
    assert column(runs / config, "gradient_norm") == pytest.approx(column(runs / "fp32", "gradient_norm"), rel=0.1)


def test_a_resumed_run_follows_an_unbroken_one_with_the_same_dropout(runs):
    """Atomic additions make a GPU's gradients vary in their last bits, so the runs are close and not equal."""
    assert 0 < int((runs / "stopped-at.txt").read_text()) < STEPS
    assert column(runs / "resumed", "loss") == pytest.approx(column(runs / "dropout", "loss"), rel=1e-3)
    assert column(runs / "dropout", "loss") != column(runs / "zero1", "loss")


def test_a_step_never_makes_the_host_wait(runs):
    assert (runs / "waits.txt").read_text() == ""


def test_a_model_learns_and_predicts_as_on_the_cpu(world, runs):
    assert read_json(runs / "model/metrics.json")["test"]["micro_f1"] > 0.7
    rows = read_rows(world.sample / "test.jsonl")[::10]
    expected = dkplm.load(runs / "model", device="cpu", precision="fp32").predict_many(rows)
    for precision, tolerance in (("fp32", 1e-4), ("bf16", 0.03)):
        model = dkplm.load(runs / "model", device=DEVICE, precision=precision)
        for got, want in zip(model.predict_many(rows), expected, strict=True):
            assert got["probabilities"] == pytest.approx(want["probabilities"], abs=tolerance)
        assert model.explain("She was born in Lyon.", spans=[(16, 20)]).mentions
    if DEVICE == "cuda":
        default = dkplm.load(runs / "model").model
        assert (default.device.type, default.dtype) == ("cuda", torch.bfloat16)
