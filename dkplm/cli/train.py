"""`dkplm pretrain` and `dkplm finetune`, which pretrain/run.py and finetune/run.py also call."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from dkplm.cli.recipes import parse
from dkplm.finetuning.options import FinetuneOptions
from dkplm.pretraining.options import PretrainOptions


@contextmanager
def training() -> Iterator[None]:
    """Import what needs DeepSpeed inside this block."""
    import torch
    import torch.distributed as dist

    if not torch.cuda.is_available():
        # Left to find that out, DeepSpeed warns on standard output, where the results go.
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    from dkplm.training.cluster import Stopped

    try:
        yield
    except Stopped as stop:
        if stop.by_signal:
            raise SystemExit(128 + signal.SIGTERM) from None
    dist.destroy_process_group()


def pretrain(arguments: list[str]) -> None:
    options = parse(PretrainOptions, "pretrain", arguments)
    with training():
        from dkplm.pretraining.job import pretrain

        pretrain(options)


def finetune(arguments: list[str]) -> None:
    options = parse(FinetuneOptions, "finetune", arguments)
    with training():
        from dkplm.finetuning.job import finetune

        if (metrics := finetune(options)) is not None:
            print(json.dumps(metrics, indent=2, ensure_ascii=False))
