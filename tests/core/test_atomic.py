import os

import pytest

from dkplm.core.atomic import new_folder, staged, write_json
from dkplm.core.errors import DkplmError
from dkplm.data.files import read_json
from dkplm.inference.output import write_lines


@pytest.fixture(params=["links", "no links"])
def folder(request, tmp_path, monkeypatch):
    def unsupported(*_):
        raise PermissionError

    if request.param == "no links":
        monkeypatch.setattr(os, "link", unsupported)
    return tmp_path


def test_a_new_file_is_published_and_nothing_else_is_left(folder):
    with staged(folder / "out", new=True) as stage:
        stage.write_text("ours")
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"out": "ours"}


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_result(folder):
    def rows():
        (folder / "out.jsonl").write_text("theirs")
        yield {"a": 1}

    with pytest.raises(DkplmError, match="appeared while this command ran") as refusal:
        write_lines(rows(), folder / "out.jsonl")
    [kept] = folder.glob(".*")
    assert str(kept) in str(refusal.value)
    assert ((folder / "out.jsonl").read_text(), kept.read_text()) == ("theirs", '{"a": 1}\n')


def test_so_is_a_folder(tmp_path):
    with pytest.raises(DkplmError, match="appeared while"), new_folder(tmp_path / "out") as stage:
        (tmp_path / "out").mkdir()
        (tmp_path / "out/file").write_text("theirs")
        (stage / "file").write_text("ours")
    assert [file.read_text() for file in sorted(tmp_path.rglob("file"))] == ["ours", "theirs"]


def test_json_keeps_a_name_that_is_not_utf_8(tmp_path):
    value = {"path": os.fsdecode(b"caf\xe9"), "label": "é \ud83d"}
    write_json(tmp_path / "config.json", value)
    assert read_json(tmp_path / "config.json") == value
