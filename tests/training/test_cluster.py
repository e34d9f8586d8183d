"""The real launchers, an object store and a monitor, all on loopback."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import boto3
import psutil
import pytest
from moto.server import ThreadedMotoServer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dkplm.storage.run_folder import Checkpoints, MetricsLog
from tests.launch import PATIENCE, flags, free_port, succeed
from tests.world import read_rows, write_rows

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def options(world):
    return {
        "shards": world.shards("roberta"),
        "init": world.roberta_model,
        "steps": 3,
        "batch_size": 7,
        "dropout": 0,
        "precision": "fp32",
        "log_every": 1,
    }


@pytest.fixture(scope="module")
def alone(options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    monitor = {"enabled": True, "output_path": str(folder), "job_name": "board"}
    config = write_rows(folder / "ds.json", [{"zero_optimization": {"stage": 1}, "tensorboard": monitor}])
    succeed("pretrain", out=folder / "run", deepspeed_config=config, peak_tflops=0.1, **options)
    return folder


def losses(run):
    return [row["loss"] for log in ("metrics.jsonl", "validation.jsonl") for row in read_rows(run / log)]


def run_all(commands, path=BIN, **variables):
    variables |= {"PATH": f"{path}:{BIN}:{os.environ['PATH']}", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment = os.environ | variables | {"DS_ACCELERATOR": "cpu"}
    nodes = [subprocess.Popen(command, cwd=ROOT, env=environment) for command in commands]
    try:
        assert [node.wait(PATIENCE) for node in nodes] == [0] * len(nodes)
    finally:
        for node in nodes:
            node.kill()


def test_two_launchers_as_two_nodes_match_one_process(options, alone, tmp_path):
    (tmp_path / "hosts").write_text("node0 slots=1\nnode1 slots=1\n")
    launcher = ["deepspeed", "--hostfile", tmp_path / "hosts", "--no_ssh", "--master_addr", "127.0.0.1"]
    launcher += ["--master_port", str(free_port())]
    script = ["pretrain/run.py", *flags(out=tmp_path / "run", **options), "--deepspeed_config", "ds_configs/zero3.json"]
    run_all([[*launcher, "--node_rank", node, *script] for node in "01"])
    assert losses(tmp_path / "run") == pytest.approx(losses(alone / "run"), abs=1e-5)


def test_the_slurm_example_starts_torchrun_on_each_node(options, alone, tmp_path):
    """Slurm's own two commands are stood in for."""
    srun = '[ "$SRUN_CPUS_PER_TASK" = 32 ] || exit 1; shift; SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!'
    for name, script in {"scontrol": "echo 127.0.0.1; echo 127.0.0.1", "srun": srun}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "1", "SLURM_NNODES": "2", "SLURM_JOB_NODELIST": "any", "MASTER_PORT": str(free_port())}
    slurm["SLURM_CPUS_PER_TASK"] = "32"
    words = flags(out=tmp_path / "run", lr=5e-5, new_lr=5e-4, warmup=0.1, **options)
    run_all([["bash", "pretrain/slurm.sh", *words]], tmp_path, TMPDIR=str(tmp_path), **slurm)
    assert losses(tmp_path / "run") == pytest.approx(losses(alone / "run"), abs=1e-5)


def test_the_installed_command_runs_under_the_launcher_and_stops_with_its_process_group(options, tmp_path):
    launcher = [BIN / "deepspeed", "--master_addr", "127.0.0.1", "--master_port", str(free_port()), "--num_gpus", "2"]
    words = flags(out=tmp_path, workers=1, **options | {"steps": 100_000})
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "DS_ACCELERATOR": "cpu"}
    node = psutil.Popen([*launcher, "--module", "dkplm", "pretrain", *words], env=environment, start_new_session=True)
    log, deadline = MetricsLog(tmp_path / "metrics.jsonl"), time.monotonic() + PATIENCE
    while not log.read(1) and node.poll() is None and time.monotonic() < deadline:
        time.sleep(0.1)
    assert node.poll() is None
    family = [node, *node.children(recursive=True)]
    os.killpg(node.pid, signal.SIGTERM)
    _, orphans = psutil.wait_procs(family, timeout=60)
    assert not [process for process in orphans if process.status() != psutil.STATUS_ZOMBIE]
    assert Checkpoints(tmp_path).steps() == [log.read(100_000)[-1]["step"]]


def test_shards_stream_from_an_object_store(options, alone, tmp_path):
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{port}"
        store = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id="test", aws_secret_access_key="test"
        )
        store.create_bucket(Bucket="corpus")
        for file in options["shards"].iterdir():
            store.put_object(Bucket="corpus", Key=f"shards/{file.name}", Body=file.read_bytes())
        environment = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test")
        environment |= {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        succeed(
            "pretrain",
            2,
            environment=environment,
            out=tmp_path,
            workers=1,
            **options | {"shards": "s3://corpus/shards"},
        )
    finally:
        server.stop()
    assert losses(tmp_path) == pytest.approx(losses(alone / "run"), abs=1e-5)


def test_tensorboard_gets_the_logged_figures(alone):
    events, rows = EventAccumulator(str(alone / "board")).Reload(), read_rows(alone / "run" / "metrics.jsonl")
    for name in ("dea_loss", "mfu"):
        assert [event.value for event in events.Scalars(f"train/{name}")] == pytest.approx([row[name] for row in rows])
    assert len(events.Scalars("validation/mlm_loss")) == 2
