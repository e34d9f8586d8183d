"""Kills a two-rank run at seeded random moments, and checks that it ends exactly as an unbroken one does.

python -m benchmarks.kills [--kills 30]
"""

import random
import signal
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.tables import report
from dkplm.cli.flags import run_with_flags
from dkplm.storage.run_folder import Checkpoints, MetricsLog
from tests.launch import Launch, last_state, succeed
from tests.world import World


def wait_for_step(launch: Launch, run: Path, step: int) -> None:
    """Returns once the run has started and that step is logged."""
    launch.until(lambda: "rank(s)" in launch.output and len(MetricsLog(run / "metrics.jsonl").read(step)) == step)


def main(kills: int = 30, seed: int = 0, save: bool = False) -> None:
    """Exits with an error if a weight or a logged loss differs.

    Args:
        kills: How many times both ranks get SIGKILL.
        seed: Decides the moments.
        save: Store the table in benchmarks/results/.
    """
    moments = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        world, steps = World(Path(name)), 4 * kills
        options = {"shards": world.shards(), "init": world.bert_model, "deepspeed_config": "zero2", "steps": steps}
        options |= {"batch_size": 16, "lr": 1e-3, "save_every": 2, "log_every": 1, "validate_every": 10}
        unbroken, broken = Path(name, "unbroken"), Path(name, "broken")
        succeed("pretrain", 2, out=unbroken, **options)
        rows = MetricsLog(unbroken / "metrics.jsonl").read(steps)
        step_seconds = (
            Checkpoints(unbroken).path(steps).stat().st_mtime - (unbroken / "run.json").stat().st_mtime
        ) / steps
        in_a_save = 0
        for _ in range(kills):
            launch = Launch("pretrain", 2, out=broken, **options)
            wait_for_step(launch, broken, max(Checkpoints(broken).steps(), default=0) + moments.randint(0, 6))
            time.sleep(moments.uniform(0, 1.5 * step_seconds))
            launch.signal(signal.SIGKILL)
            if -signal.SIGKILL not in launch.wait():
                raise SystemExit(f"The run ended before it was killed:\n{launch.output}")
            in_a_save += any(broken.glob("checkpoints/*.partial"))
        succeed("pretrain", 2, out=broken, **options)
        torch.testing.assert_close(last_state(broken).weights(), last_state(unbroken).weights(), atol=0, rtol=0)
        logs = [
            [(row["step"], row["loss"]) for row in log]
            for log in (rows, MetricsLog(broken / "metrics.jsonl").read(10**9))
        ]
        if logs[0] != logs[1]:
            raise SystemExit("The weights are the same, but metrics.jsonl is not.")
    table = [
        {"Steps": steps, "Kills": kills, "Kills during a save": in_a_save, "Final weights and losses": "identical"}
    ]
    report("kills", table, save=save, seed=seed)


if __name__ == "__main__":
    run_with_flags(main)
