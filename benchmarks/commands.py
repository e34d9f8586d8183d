"""Runs dkplm's commands, each in a process of its own. On a CPU it is forked after the imports."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.tables import ROOT
from dkplm.cli.main import main

# A process that has touched CUDA, as DeepSpeed's imports may, cannot fork children that use it.
CONTEXT = (
    multiprocessing.get_context("spawn") if torch.cuda.is_available() else multiprocessing.get_context("forkserver")
)
CONTEXT.set_forkserver_preload(["benchmarks.preload"])


def redirect_output(log: Path) -> None:
    with log.open("a") as stream:
        for standard in (sys.stdout, sys.stderr):
            os.dup2(stream.fileno(), standard.fileno())


def _run(words: list[str], log: Path) -> None:
    redirect_output(log)
    main(words)


def dkplm(*words: object, log: Path) -> None:
    """Raises if the command fails. Its output goes to `log`."""
    print("dkplm", *words, flush=True)
    process = CONTEXT.Process(target=_run, args=([str(word) for word in words], log))
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(f"That failed. See {log}.")


def deepspeed(script: str, *words: object, log: Path) -> None:
    """As `dkplm`, for one of the checkout's scripts under DeepSpeed's launcher, on this machine."""
    line = [Path(sys.executable).with_name("deepspeed"), "--master_addr", "127.0.0.1", ROOT / script, *words]
    print(*line, flush=True)
    with log.open("a") as stream:
        if subprocess.run(list(map(str, line)), stdout=stream, stderr=stream, check=False).returncode:
            raise SystemExit(f"That failed. See {log}.")
