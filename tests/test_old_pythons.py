"""Python 3.11.2, which Debian 12 ships, has two quirks. These tests find them from any release."""

import ast
import enum
from pathlib import Path
from re import _parser

import pytest
import torch

import dkplm
from dkplm.core.errors import DkplmError
from dkplm.storage import zero_files


def patterns():
    for file in Path(dkplm.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            match node:
                case ast.Call(ast.Attribute(ast.Name("re")), [ast.Constant(str(pattern)), *_]):
                    yield pattern


def possessive_bodies(node):
    if isinstance(node, tuple | list | _parser.SubPattern) and len(node):
        if node[0] is _parser.POSSESSIVE_REPEAT:
            yield [operator.name for operator, _ in node[1][2]]
        for part in node:
            yield from possessive_bodies(part)


def test_a_group_that_repeats_possessively_is_atomic():
    # After a failed round of (?:...)*+, those releases go on from where it failed. (?>...)*+ is right in all.
    bodies = [(pattern, body) for pattern in patterns() for body in possessive_bodies(_parser.parse(pattern))]
    assert bodies
    safe = [[name] for name in ("LITERAL", "NOT_LITERAL", "IN", "ANY", "ATOMIC_GROUP")]
    assert [pattern for pattern, body in bodies if body not in safe] == []


class Stage(enum.Enum):
    two = 2

    def __reduce_ex__(self, _):
        return getattr, (Stage, self.name)


class Lookup:
    def __reduce__(self):
        return getattr, (torch.ones(1), "numpy")


def test_a_checkpoint_may_hold_an_enum_by_name_but_look_nothing_up(tmp_path, monkeypatch):
    torch.save({"stage": Stage.two, "found": Lookup(), "weight": torch.ones(2)}, file := tmp_path / "states.pt")
    with pytest.raises(DkplmError, match="holds more than tensors"):
        zero_files._load(file)
    monkeypatch.setattr(zero_files, "_STOOD_IN_FOR", (*zero_files._STOOD_IN_FOR, f"{__name__}.Stage"))
    state = zero_files._load(file)
    assert state["weight"].tolist() == [1, 1]
    assert not callable(state["found"])
