import os
import shutil
import signal
from functools import partial

import psutil
import pytest
import torch

from dkplm.pretraining.model import DkplmForPreTraining
from dkplm.storage.run_folder import Checkpoints, MetricsLog
from dkplm.training.engine import Engine
from tests.launch import Launch, die_in, last_state, refuse, succeed
from tests.training.faults import fill_the_disk, run_ahead
from tests.world import read_rows

TIMINGS = ("tokens_per_second", "data_wait")


def assert_same_run(out, unbroken):
    torch.testing.assert_close(last_state(out).weights(), last_state(unbroken).weights(), atol=0, rtol=0)
    for log in ("metrics.jsonl", "validation.jsonl"):
        got, want = ([row | dict.fromkeys(TIMINGS) for row in read_rows(run / log)] for run in (out, unbroken))
        assert got == want


def logged_steps(out):
    return len(MetricsLog(out / "metrics.jsonl").read(10**9))


def test_a_run_logs_each_step_and_keeps_its_last_checkpoints(unbroken):
    rows = read_rows(unbroken / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(1, 10))
    assert rows[0].keys() >= {"loss", "mlm_loss", "dea_loss", "nsp_loss", "lr", *TIMINGS}
    validations = read_rows(unbroken / "validation.jsonl")
    assert [row["step"] for row in validations] == [0, 4, 8, 9]
    assert all(validations[-1][name] < validations[0][name] for name in ("mlm_loss", "dea_loss"))
    assert Checkpoints(unbroken).steps() == [8, 9]


def test_after_kills_in_a_step_a_save_and_a_validation_the_run_ends_bit_for_bit_the_same(settings, unbroken, tmp_path):
    for fault in [
        (Engine, "step", 3),
        (Engine, "snapshot", 2),
        (Checkpoints, "seal", 1),
        (Checkpoints, "commit", 1),
        (Engine, "infer", 1),
    ]:
        launch = Launch("pretrain", 2, partial(die_in, *fault), out=tmp_path, **settings)
        assert -signal.SIGKILL in launch.wait()
        assert "Traceback" not in launch.output
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 7, "lo')
    assert "Resuming from" in succeed("pretrain", 2, out=tmp_path, **settings)
    assert_same_run(tmp_path, unbroken)
    assert sorted(path.name for path in (tmp_path / "checkpoints").glob("step-*")) == ["step-8", "step-9"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_leaves_no_process_and_a_second_run_is_refused(settings, tmp_path, number):
    settings = settings | {"out": tmp_path, "steps": 10_000, "save_every": 10_000, "batch_size": 2}
    launch = Launch("pretrain", 2, workers=1, **settings)
    launch.until(lambda: logged_steps(tmp_path) >= 2)
    if number == signal.SIGTERM:
        assert "another run is using this folder" in refuse("pretrain", **settings)
    workers = [child for rank in launch.processes for child in psutil.Process(rank.pid).children()]
    assert len(workers) == 2
    for worker in workers:
        worker.send_signal(number)
    launch.signal(number)
    assert launch.wait() == [143, 143], launch.output
    assert Checkpoints(tmp_path).steps() == [logged_steps(tmp_path)]
    assert not any(worker.is_running() for worker in workers)
    assert not list(tmp_path.glob(".lock*"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_silent_rank_ends_the_run_with_an_error(settings, tmp_path, number):
    launch = Launch("pretrain", 2, out=tmp_path, timeout_minutes=0.25, **settings | {"steps": 10_000})
    launch.until(lambda: logged_steps(tmp_path) >= 1)
    survivor, victim = launch.processes
    os.kill(victim.pid, number)
    survivor.join(120)
    victim.kill()
    assert launch.wait()[0] == 1
    assert "error: Rank 0 lost touch with another" in launch.output


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(settings, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run")
    with next(Checkpoints(out).path(9).glob("*rank_1*optim_states.pt")).open("r+b") as file:
        file.seek(5000)
        file.write(b"\xff" * 4)
    assert "step-9 is damaged" in succeed("pretrain", 2, out=out, **settings)
    assert_same_run(out, unbroken)
    assert (out / "checkpoints" / "step-9.damaged").is_dir()


def test_more_steps_extend_a_run_without_its_backbone_and_a_full_disk_loses_nothing(world, tmp_path):
    backbone = shutil.copytree(world.backbones["roberta"], tmp_path / "backbone")
    options = {
        "shards": world.shards("roberta"),
        "backbone": backbone,
        "out": tmp_path / "run",
        "batch_size": 4,
        "keep": 1,
    }
    assert "the S-GNN, the entity stream" in succeed("pretrain", steps=2, **options)
    shutil.rmtree(backbone)
    assert "could not save step 3" in refuse("pretrain", prepare=fill_the_disk, steps=3, **options)
    assert Checkpoints(tmp_path / "run").newest_good() == 2
    assert "number of steps changed from 3 to 4. The schedule is recomputed" in succeed("pretrain", steps=4, **options)
    assert Checkpoints(tmp_path / "run").steps() == [4]
    assert "is at step 4, past the 3 asked for" in refuse("pretrain", steps=3, **options)


def spoil(what):
    """Rank 1's third step gives an infinite loss or gradient. It is read when the fourth, which saves, is queued."""
    run_ahead()
    real, calls = DkplmForPreTraining.forward, []

    def forward(self, **inputs):
        output = real(self, **inputs)
        calls.extend([None] * self.training)
        if len(calls) == 3 and os.environ["RANK"] == "1":
            loss = output.sums["mlm_loss"]
            output.sums["mlm_loss"] = loss * torch.inf if what == "loss" else loss + (loss - loss.detach()).sqrt()
        return output

    DkplmForPreTraining.forward = forward


@pytest.mark.parametrize(
    ("what", "precision", "config"),
    [("loss", "fp32", "zero2"), ("gradient", "bf16", "zero1"), ("gradient", "fp32", "zero3")],
)
def test_a_step_that_is_not_finite_is_named_and_never_saved(settings, tmp_path, what, precision, config):
    settings = settings | {"save_every": 2, "precision": precision, "deepspeed_config": config, "valid_samples": 0}
    assert f"The {what} is not finite at step 3. The last checkpoint is step 2." in refuse(
        "pretrain", 2, prepare=partial(spoil, what), out=tmp_path, **settings
    )
    assert Checkpoints(tmp_path).steps() == [2]
    assert logged_steps(tmp_path) == 2


def test_init_starts_a_new_run_from_an_earlier_ones_weights(settings, unbroken, tmp_path):
    output = succeed("pretrain", out=tmp_path, **settings | {"init": unbroken, "steps": 1})
    assert "start anew" not in output
    before, after = read_rows(unbroken / "validation.jsonl")[-1], read_rows(tmp_path / "validation.jsonl")[0]
    assert after == pytest.approx(before | {"step": 0}, abs=1e-5)
