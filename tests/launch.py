"""Runs a command on several ranks. They are forked after the imports, which spares ten seconds a launch."""

import os
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.commands import CONTEXT
from dkplm.cli.main import run
from dkplm.storage.run_folder import Checkpoints

PATIENCE = 240


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _rank(command, arguments, environment, log, prepare):
    os.environ.update(environment)
    torch.set_num_threads(1)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    if prepare:
        prepare()
    run(command, arguments)


def flags(**options):
    words = []
    for name, value in options.items():
        if value is not None:
            values = [] if value is True else value if isinstance(value, list) else [value]
            words += [f"--{name.replace('_', '-')}", *map(str, values)]
    return words


def rank_environments(ranks):
    """The variables that a launcher sets for each rank."""
    # These are tests of CPU ranks, also on a machine that has a GPU.
    os.environ["DS_ACCELERATOR"] = "cpu"
    shared = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    if ranks == 1:
        return [shared]
    shared |= {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]


class Launch:
    """`prepare` runs in each rank first, and may plant a fault there. `words` stand in for the options."""

    def __init__(self, command, ranks=1, prepare=None, environment=None, words=None, **options):
        # Results then do not depend on whether this machine's CPU has bf16 instructions.
        options.setdefault("precision", "fp32")
        self.log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.processes = []
        for own in rank_environments(ranks):
            arguments = (
                command,
                list(map(str, words or flags(**options))),
                own | (environment or {}),
                self.log.name,
                prepare,
            )
            self.processes.append(CONTEXT.Process(target=_rank, args=arguments))
            self.processes[-1].start()

    @property
    def output(self):
        return Path(self.log.name).read_text()

    @property
    def alive(self):
        return any(process.is_alive() for process in self.processes)

    def signal(self, number):
        for process in self.processes:
            if process.is_alive():
                os.kill(process.pid, number)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.alive, self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.005)

    def wait(self):
        for process in self.processes:
            process.join(PATIENCE)
        hung = self.alive
        self.signal(signal.SIGKILL)
        assert not hung, self.output
        return [process.exitcode for process in self.processes]


def succeed(command, ranks=1, **options):
    launch = Launch(command, ranks, **options)
    assert launch.wait() == [0] * ranks, launch.output
    return launch.output


def refuse(command, ranks=1, **options):
    """The one line of a command that must fail cleanly."""
    launch = Launch(command, ranks, **options)
    assert all(launch.wait()), launch.output
    assert "Traceback" not in launch.output, launch.output
    errors = [line[line.index("error: ") :] for line in launch.output.splitlines() if "error: " in line]
    assert len(errors) == 1, launch.output
    return errors[0]


def die_in(owner, method, call):
    """SIGKILL, right after that call of the method."""
    real, calls = getattr(owner, method), []

    def dying(*arguments, **keywords):
        result = real(*arguments, **keywords)
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, method, dying)


def last_state(run_folder):
    checkpoints = Checkpoints(run_folder)
    return checkpoints.state(checkpoints.steps()[-1])
