"""Run as `deepspeed finetune/run.py ...`, or under `torchrun` or `python`. `--help` lists the options."""

import sys

from dkplm.cli.main import run

if __name__ == "__main__":
    run("finetune", sys.argv[1:])
