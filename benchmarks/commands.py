"""Runs dkplm's commands for the benchmarks, each in a process that is forked after the imports."""

import multiprocessing
import os
import sys
from pathlib import Path

from dkplm.cli.main import main

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["benchmarks.preload"])


def _run(words: list[str], log: Path) -> None:
    with log.open("a") as stream:
        for standard in (sys.stdout, sys.stderr):
            os.dup2(stream.fileno(), standard.fileno())
        main(words)


def dkplm(*words: object, log: Path) -> None:
    """Raises if the command fails. Its output goes to `log`."""
    print("dkplm", *words, flush=True)
    process = CONTEXT.Process(target=_run, args=([str(word) for word in words], log))
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(f"That failed. See {log}.")
