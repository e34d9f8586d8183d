"""`dkplm demo`."""

from functools import partial
from itertools import count
from pathlib import Path

from dkplm.cli.train import training


def demo(*, out: Path | None = None) -> None:
    """Build a graph and shards from a small sample, pre-train and fine-tune a tiny model, and explain a prediction.

    Args:
        out: The folder to make. By default dkplm-demo, with a number after it if that exists.
    """
    names = (Path("dkplm-demo" + f"-{number}" * (number > 1)) for number in count(1))
    with training():
        from dkplm.demo.pipeline import demo

        demo(out or next(name for name in names if not name.exists()), partial(print, flush=True))
