"""`dkplm pretrain` and `dkplm finetune`, which pretrain/run.py and finetune/run.py also call."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from dkplm.cli.recipes import parse
from dkplm.training.options import PretrainOptions


@contextmanager
def training() -> Iterator[None]:
    import torch.distributed as dist

    from dkplm.training.cluster import Stopped

    try:
        yield
    except Stopped as stop:
        if stop.by_signal:
            raise SystemExit(128 + signal.SIGTERM) from None
    dist.destroy_process_group()


def pretrain(arguments: list[str]) -> None:
    options = parse(PretrainOptions, "pretrain", arguments)
    from dkplm.training.pretrain import pretrain

    with training():
        pretrain(options)


def finetune(arguments: list[str]) -> None:
    from dkplm.tasks.options import FinetuneOptions

    options = parse(FinetuneOptions, "finetune", arguments)
    from dkplm.tasks.finetune import finetune

    with training():
        if (metrics := finetune(options)) is not None:
            print(json.dumps(metrics, indent=2, ensure_ascii=False))
