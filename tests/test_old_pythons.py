"""Python 3.11.2, which Debian 12 ships, has two quirks. These tests find them from any release."""

import enum
import re
from pathlib import Path

import pytest
import torch

import dkplm
from dkplm.core.errors import DkplmError
from dkplm.storage import zero_files


def test_no_pattern_repeats_a_plain_group_possessively():
    # After a failed round of (?:...)*+, those releases go on from where it failed. (?>...)*+ is right in all.
    lines = [line for file in Path(dkplm.__file__).parent.rglob("*.py") for line in file.read_text().splitlines()]
    assert [line for line in lines if re.search(r"\)[*+?]\+", line) and "(?>" not in line] == []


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
