"""Run as `deepspeed pretrain/run.py ...`, or under `torchrun` or `python`. `--help` lists the options."""

import sys

from dkplm.cli.main import run

if __name__ == "__main__":
    run("pretrain", sys.argv[1:])
