import json
import shutil
from types import SimpleNamespace

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkplm.core.errors import DkplmError
from dkplm.shards import verify
from dkplm.shards.manifest import read_manifest
from dkplm.shards.verify import verify_shards
from dkplm.shards.writer.build import ShardConfig, build_shards
from tests.shards.support import contents, stories
from tests.text.support import BERT, small_graph, write_rows


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    config = ShardConfig(BERT, max_length=48, valid_share=0.4, shard_size=0.005, workers=1)
    build_shards([write_rows(folder / "c.jsonl", stories(8))], small_graph(folder), folder / "s", config)
    return folder / "s"


@pytest.fixture
def copy(built, tmp_path):
    return shutil.copytree(built, tmp_path / "copy [1]")


def test_whole_shards_pass_anywhere_and_in_blocks_of_any_size(built, copy, monkeypatch):
    monkeypatch.setattr(verify, "_BLOCK", 100)
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/verified/{name}": data for name, data in contents(built).items()})
    assert verify_shards(copy) == verify_shards("memory://verified/") == read_manifest(built)
    memory.rm("/verified", recursive=True)


def test_a_store_that_fails_in_its_own_way_is_reported(built, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("the endpoint went away")

    monkeypatch.setattr(verify, "fsspec", SimpleNamespace(open=fail))
    with pytest.raises(DkplmError, match=r"cannot be read \(the endpoint went away\)"):
        verify_shards(built)


@given(data=st.data(), damage=st.sampled_from(["flip", "cut", "extend", "remove"]))
def test_any_damage_is_found_and_named(built, data, damage):
    name = data.draw(st.sampled_from(sorted(set(contents(built)) - {"manifest.json"})))
    whole = (built / name).read_bytes()
    at = data.draw(st.integers(0, len(whole) - 1))
    damaged = {"flip": whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], "cut": whole[:at], "extend": whole + b"0"}
    (built / name).unlink()
    try:
        if damage != "remove":
            (built / name).write_bytes(damaged[damage])
        with pytest.raises(DkplmError, match=f": {name} [^;]*$"):
            verify_shards(built)
    finally:
        (built / name).write_bytes(whole)


def test_every_damaged_shard_is_named(copy):
    for name in ("train-000000.tar", "valid-000000.tar"):
        with (copy / name).open("r+b") as stream:
            stream.seek(600)
            stream.write(b"!")
    with pytest.raises(DkplmError, match=r"train-000000.tar was altered, first in sample 0; valid-000000.tar was"):
        verify_shards(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"hops": 3}, "was altered"), ({"splits": []}, "missing or malformed"), ({"version": 3}, "format version 3")],
)
def test_a_changed_manifest_is_refused(copy, change, message):
    path = copy / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(DkplmError, match=message):
        read_manifest(copy)


def test_the_fingerprint_does_not_depend_on_where_things_lie(built, copy):
    path = copy / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"graph_path": "/moved", "backbone": "/copied"}))
    assert read_manifest(copy).fingerprint == read_manifest(built).fingerprint
