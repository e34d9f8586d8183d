"""The commands that train: `pretrain`, `finetune`, `compare` and `demo`. The first three also read a YAML recipe."""

import argparse
import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import yaml

from dkplm.cli.flags import joined, run_with_flags
from dkplm.core.errors import DkplmError, RecordError, excerpt, first_line
from dkplm.core.shipped import find_file
from dkplm.data.files import open_text
from dkplm.finetuning.options import CompareOptions, FinetuneOptions
from dkplm.pretraining.options import PretrainOptions
from dkplm.training.options import TrainingOptions

Options = TypeVar("Options", bound=TrainingOptions)

ALTERNATIVES = {"steps": "epochs", "epochs": "steps", "backbone": "init", "init": "backbone"}
"""Pairs of options that exclude each other. A flag for one also overrides the recipe's value for the other."""


def _key(name: str) -> str:
    return name.lower().replace("-", "_")


def _read_recipe(name: str, command: str, hints: dict[str, Any]) -> dict[str, list[str]]:
    """Each setting as the words of a flag. `hints` has the options' types."""
    file = find_file(name, command, ".yaml")
    try:
        with open_text(file) as stream:
            text = stream.read()
        recipe = yaml.safe_load(text) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise RecordError(file, f"line {line}", f"not valid YAML ({error.problem}). Correct that line.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise DkplmError(f"{file}: not valid YAML ({first_line(error)}). Write one `option: value` a line.") from None
    if not isinstance(recipe, dict):
        raise DkplmError(f"{file}: is not a list of settings. Write one `option: value` a line.")
    flags: dict[str, list[str]] = {}
    # Loading keeps only the last value of a repeated key.
    tree = yaml.compose(text, yaml.SafeLoader)
    for key, node in tree.value if tree and recipe else ():
        if (option := _key(key.value)) not in hints:
            raise DkplmError(f"{file}: {excerpt(key.value)} is not an option. `dkplm {command} --help` lists them.")
        if option in flags:
            raise DkplmError(f"{file}: sets {option} twice. Keep one of the lines.")
        flags[option] = _flag(option, {hints[option], *get_args(hints[option])}, recipe[key.value], node)
    return flags


def _flag(option: str, kinds: set[type], value: Any, node: yaml.Node) -> list[str]:
    """Text is taken as it was typed, since YAML reads a label such as yes or 01 as True or 1."""
    if isinstance(value, bool) and bool in kinds:
        return [f"--{option}" if value else f"--no-{option}"]
    if isinstance(value, list):
        return [f"--{option}", *(str(item.value) for item in node.value)]
    is_text = value is not None and isinstance(node, yaml.ScalarNode) and not kinds & {int, float}
    return [f"--{option}", node.value if is_text else str(value)]


def parse(kind: type[Options], command: str, arguments: list[str], recipes: str | None = None) -> Options:
    """The user's flags override the recipe's. `recipes` names another command whose shipped recipes this one takes."""
    early = argparse.ArgumentParser(prog=f"dkplm {command}", add_help=False, allow_abbrev=False)
    early.add_argument("--config")
    # The launchers pass these. The rank is read from the environment.
    early.add_argument("--local_rank", "--local-rank")
    early.add_argument("--deepspeed", action="store_true")
    own, arguments = early.parse_known_args(joined(arguments, kind))
    recipe = _read_recipe(own.config, recipes or command, get_type_hints(kind)) if own.config else {}
    given = {_key(word[2:].partition("=")[0]).removeprefix("no_") for word in arguments if word.startswith("--")}
    given |= {ALTERNATIVES[name] for name in given & ALTERNATIVES.keys()}
    flags = [word for option, words in recipe.items() if option not in given for word in words]
    description = f"{kind.__doc__} --config RECIPE reads options from a YAML file, and a flag overrides it."
    return run_with_flags(kind, flags + arguments, prog=f"dkplm {command}", description=description)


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
