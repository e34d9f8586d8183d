"""The commands that train: `pretrain`, `finetune`, `compare` and `demo`."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

from dkplm.cli.recipes import parse
from dkplm.finetuning.options import CompareOptions, FinetuneOptions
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


def compare(arguments: list[str]) -> None:
    options = parse(CompareOptions, "compare", arguments, recipes="finetune")
    with training():
        from dkplm.finetuning.comparison.job import run_comparison

        if report := run_comparison(options):
            print(report)
            if options.html:
                print(f"Wrote {options.html}.")


def demo(*, out: Path | None = None) -> None:
    """Build a graph and shards from a small sample, pre-train and fine-tune a tiny model, and explain a prediction.

    Args:
        out: The folder to make. By default dkplm-demo, with a number after it if that exists.
    """
    names = (Path("dkplm-demo" + f"-{number}" * (number > 1)) for number in count(1))
    with training():
        from dkplm.demo.pipeline import demo

        demo(out or next(name for name in names if not name.exists()), partial(print, flush=True))
