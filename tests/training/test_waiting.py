"""A step makes the host wait for nothing, checkpoints are written in the background, and no wait is endless."""

import gc
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.overrides import TorchFunctionMode

from benchmarks.commands import CONTEXT
from dkplm.batching.loader import MicroBatch, prefetch
from dkplm.pretraining.job import pretrain
from dkplm.pretraining.options import PretrainOptions
from dkplm.storage.run_folder import Checkpoints, MetricsLog
from dkplm.training.engine import Engine
from dkplm.training.options import TrainingOptions
from tests.launch import Launch, last_state, rank_environments, refuse, succeed
from tests.training.faults import fill_the_disk, run_ahead
from tests.training.test_resume import assert_same_run
from tests.world import read_rows


class NoHostReads(TorchFunctionMode):
    """Fails where the engine or DeepSpeed does what would make the host wait for a GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        caller = sys._getframe(1).f_globals["__name__"]
        if caller.startswith(("deepspeed.", "dkplm.training.")):
            assert function.__name__ not in ("item", "tolist", "__bool__", "__float__", "__int__", "cpu"), caller
            assert not (function is torch.tensor and "device" in kwargs), caller
        return function(*args, **kwargs or {})


def forbid_waits():
    from deepspeed.accelerator import get_accelerator

    def step(*arguments, real=Engine.step):
        get_accelerator().synchronize = lambda: sys.exit("The step waited for the device.")
        try:
            with NoHostReads():
                return real(*arguments)
        finally:
            del get_accelerator().synchronize

    Engine.step = step


@pytest.mark.parametrize(("ranks", "config"), [(1, "zero1"), (2, "zero1"), (2, "zero2")])
def test_a_step_reads_nothing_from_the_device(settings, tmp_path, ranks, config):
    changes = {"steps": 2, "batch_size": 4, "micro_batch_size": 1, "valid_samples": 0, "deepspeed_config": config}
    succeed("pretrain", ranks, prepare=forbid_waits, out=tmp_path, precision="bf16", **settings | changes)


def test_the_check_for_reads_finds_those_of_stage_3(settings, tmp_path):
    changes = {"steps": 1, "batch_size": 2, "valid_samples": 0, "deepspeed_config": "zero3"}
    launch = Launch("pretrain", prepare=forbid_waits, out=tmp_path, **settings | changes)
    assert launch.wait() == [1]
    assert "AssertionError: deepspeed." in launch.output or "waited for the device" in launch.output


def hold_back_the_first_write(log):
    """As on a GPU with a slow disk: results are read a step late, and the write starts only after step 4."""
    run_ahead()

    def save(*arguments, real=torch.save):
        assert threading.current_thread() is not threading.main_thread()
        while len(MetricsLog(log).read(4)) < 4:
            time.sleep(0.01)
        real(*arguments)

    torch.save = save


def test_training_goes_on_during_a_write_which_holds_the_state_of_its_own_step(settings, unbroken, tmp_path):
    settings = settings | {"out": tmp_path, "keep": 9, "save_every": 3}
    succeed("pretrain", 2, prepare=partial(hold_back_the_first_write, tmp_path / "metrics.jsonl"), **settings)
    assert_same_run(tmp_path, unbroken)
    for step in (6, 9):
        Checkpoints(tmp_path).path(step).rename(tmp_path / f"removed-{step}")
    assert "step-3." in succeed("pretrain", 2, **settings)
    assert_same_run(tmp_path, unbroken)


def test_checkpoints_follow_the_clock_by_default(settings, tmp_path):
    assert TrainingOptions(out=tmp_path).minutes_between_saves == 15
    assert TrainingOptions(out=tmp_path, save_every=5).minutes_between_saves is None
    changes = {"steps": 5, "batch_size": 2, "valid_samples": 0, "save_every": None, "keep": 9}
    succeed("pretrain", 2, prepare=run_ahead, out=tmp_path / "due", save_minutes=0, **settings | changes)
    # A save that step 1 asks for is agreed on when step 2 is already queued.
    assert Checkpoints(tmp_path / "due").steps() == [2, 4, 5]
    succeed("pretrain", out=tmp_path / "not-due", **settings | changes)
    assert Checkpoints(tmp_path / "not-due").steps() == [5]


def test_a_stop_saves_the_last_step_that_was_queued(settings, tmp_path):
    output = succeed(
        "pretrain", prepare=run_ahead, out=tmp_path, max_minutes=0, valid_samples=0, **settings | {"save_every": 9}
    )
    assert "Stopped at step 2 of 9" in output
    assert last_state(tmp_path).adam_step == read_rows(tmp_path / "metrics.jsonl")[-1]["step"] == 2


def fill_the_disk_of_rank_1():
    if os.environ["RANK"] == "1":
        fill_the_disk()


def test_a_background_write_that_fails_on_one_rank_stops_them_all(settings, tmp_path):
    changes = {"steps": 10_000, "batch_size": 2, "valid_samples": 0, "save_every": 20}
    assert "could not save step 20" in refuse(
        "pretrain", 2, prepare=fill_the_disk_of_rank_1, out=tmp_path, **settings | changes
    )
    assert not list(Checkpoints(tmp_path).folder.glob("step-*"))


def freeze_in_backward():
    """Rank 1 stops in the middle of its first backward pass, so rank 0 waits in a gradient collective."""

    def step(self, *arguments, real=Engine.step):
        if self.cluster.rank == 1:
            weight = self.deepspeed.module.get_input_embeddings().weight
            weight.register_hook(lambda _: os.kill(os.getpid(), signal.SIGSTOP))
        return real(self, *arguments)

    Engine.step = step


def test_the_timeout_reaches_the_gradient_collectives(settings, tmp_path):
    changes = {"batch_size": 2, "valid_samples": 0, "deepspeed_config": "zero1"}
    launch = Launch("pretrain", 2, freeze_in_backward, out=tmp_path, timeout_minutes=0.15, **settings | changes)
    survivor, frozen = launch.processes
    launch.until(lambda: "rank(s)" in launch.output)
    survivor.join(90)
    ended_by_itself = not survivor.is_alive()
    frozen.kill()
    assert launch.wait()[0] == 1
    assert ended_by_itself
    assert "error: Rank 0 lost touch with another" in launch.output


def pretrain_in_a_thread(options):
    os.environ.update(rank_environments(1)[0])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(pretrain, options).result()


def test_a_program_may_train_outside_its_main_thread(world, tmp_path):
    options = PretrainOptions(shards=(str(world.shards()),), out=tmp_path, steps=1, batch_size=2, valid_samples=0)
    process = CONTEXT.Process(target=pretrain_in_a_thread, args=(options,))
    process.start()
    process.join()
    assert Checkpoints(tmp_path).steps() == [1]


class Cycle:
    def __init__(self):
        self.itself = self


def test_a_worker_frees_nothing_that_it_inherits():
    held = [Cycle()]
    garbage, dropped_later = weakref.ref(Cycle()), weakref.ref(held[0])

    def make(_step):
        held.clear()
        gc.collect()
        return [MicroBatch(inputs={}, counts={"dropped_later": dropped_later() is not None})]

    [[micro]] = prefetch(make, range(1), workers=1, pin_memory=False)
    assert micro.counts["dropped_later"]
    assert garbage() is None
    assert gc.get_freeze_count() == 0
