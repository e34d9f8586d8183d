"""Parses a training command: the flags of a YAML recipe first, and then the user's, which override them."""

import argparse
from dataclasses import fields
from typing import Any, TypeVar

import yaml

from dkplm.cli.flags import joined, run_with_flags
from dkplm.core.errors import DkplmError, RecordError, excerpt, first_line
from dkplm.core.shipped import find_file
from dkplm.data.files import open_text
from dkplm.training.options import TrainingOptions

Options = TypeVar("Options", bound=TrainingOptions)

ALTERNATIVES = {"steps": "epochs", "epochs": "steps", "backbone": "init", "init": "backbone"}
"""Pairs of options that exclude each other. A flag for one also overrides the recipe's value for the other."""


def _key(name: object) -> str:
    return str(name).lower().replace("-", "_")


def _read_recipe(name: str, command: str, known: set[str]) -> dict[str, Any]:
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
    for key in recipe:
        if _key(key) not in known:
            raise DkplmError(f"{file}: {excerpt(key)} is not an option. `dkplm {command} --help` lists them.")
    # Loading keeps only the last value of a repeated key.
    tree = yaml.compose(text, yaml.SafeLoader)
    keys = [_key(key.value) for key, _ in tree.value] if tree and recipe else []
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise DkplmError(f"{file}: sets {twice[0]} twice. Keep one of the lines.")
    return {_key(key): value for key, value in recipe.items()}


def _flags(key: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [f"--{key}" if value else f"--no-{key}"]
    return [f"--{key}", *map(str, value if isinstance(value, list) else [value])]


def parse(kind: type[Options], command: str, arguments: list[str], recipes: str | None = None) -> Options:
    """`recipes` names another command whose shipped recipes this one takes."""
    early = argparse.ArgumentParser(prog=f"dkplm {command}", add_help=False, allow_abbrev=False)
    early.add_argument("--config")
    # The launchers pass these. The rank is read from the environment.
    early.add_argument("--local_rank", "--local-rank")
    early.add_argument("--deepspeed", action="store_true")
    own, arguments = early.parse_known_args(joined(arguments, kind))
    recipe = _read_recipe(own.config, recipes or command, {field.name for field in fields(kind)}) if own.config else {}
    given = {_key(word[2:].partition("=")[0]).removeprefix("no_") for word in arguments if word.startswith("--")}
    given |= {ALTERNATIVES[name] for name in given & ALTERNATIVES.keys()}
    flags = [flag for key, value in recipe.items() if key not in given for flag in _flags(key, value)]
    description = f"{kind.__doc__} --config RECIPE reads options from a YAML file, and a flag overrides it."
    return run_with_flags(kind, flags + arguments, prog=f"dkplm {command}", description=description)
