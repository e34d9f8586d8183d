"""Parses the flags of every command and script. Left to itself, tyro keeps only the last of a repeated flag."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import wraps
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import tyro

from dkplm.core.rendering import escaped

T = TypeVar("T")

_FLAG = re.compile(r"--([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)


def _lists_of(command: Callable[..., object]) -> Iterator[str]:
    """The parameters that take several values, also inside groups of options."""
    for name, hint in get_type_hints(command).items():
        for kind in get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]:
            if get_origin(kind) in (list, tuple, Sequence):
                yield name
            elif isinstance(kind, type) and is_dataclass(kind):
                yield from _lists_of(kind)


def joined(words: Sequence[str], *commands: Callable[..., object]) -> list[str]:
    """The words with each flag once. A flag for a list gathers its values, and any other may not be repeated."""
    lists = {name for command in commands for name in _lists_of(command)}
    groups: dict[str, list[str]] = {"": []}
    name, end = "", words.index("--") if "--" in words else len(words)
    for word in words[:end]:
        if not (flag := _FLAG.fullmatch(word)):
            groups[name].append(word)
        elif (name := flag[1].replace("-", "_").removeprefix("no_")) not in groups:
            groups[name] = [word]
        elif name in lists:
            groups[name] += [] if flag[2] is None else [flag[2]]
        else:
            raise SystemExit(f"error: --{name.replace('_', '-')} is given twice, and takes one value. Give it once.")
    return [*(word for group in groups.values() for word in group), *words[end:]]


def run_with_flags(command: Callable[..., T], arguments: Sequence[str] | None = None, **options: Any) -> T:
    """Calls a function or a dataclass with the command line. `options` are those of `tyro.cli`."""
    words = joined(sys.argv[1:] if arguments is None else arguments, command)
    if (shown := list(map(escaped, words))) != words:
        # tyro quotes the words that it refuses, so it sees them first in a form that is safe to print.
        tyro.cli(command if is_dataclass(command) else wraps(command)(lambda *_, **__: None), args=shown, **options)
    return tyro.cli(command, args=words, **options)
