"""Work that release 0.3.0 left unfinished ends as it did unbroken, and its models give what they gave."""

import subprocess
from pathlib import Path

import pytest

import dkplm
from dkplm.cli.main import main
from dkplm.data.files import read_json
from dkplm.shards.verify import verify_shards
from tests.launch import succeed
from tests.world import read_rows

TASKS = ["classify", "score", "typing", "relation", "tag", "qa"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-xf", Path(__file__).with_name("runs-2.tar.xz"), "-C", folder], check=True)
    return folder


@pytest.fixture
def expected(stored, monkeypatch):
    monkeypatch.chdir(stored)
    return read_json("expected.json")


def assert_gives(now, then):
    """Every value that the release gave. A later one may add fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_gives(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_gives(*pair)
    else:
        assert now == (pytest.approx(then, abs=1e-4) if isinstance(then, float) else then)


def resume(expected, name):
    command, options = expected["commands"][name]
    assert "Resuming from" in succeed(command, out=f"{name}-stopped", **options)


def test_a_stopped_build_keeps_its_shards_and_ends_with_the_same_bytes(expected, monkeypatch):
    # Another version of wordfreq or of Unicode would rightly have every shard linked again.
    monkeypatch.setattr("dkplm.shards.writer.build.linker_fingerprint", lambda _graph: expected["linker"])
    finished = {(tar.stat().st_ino, tar.stat().st_mtime_ns) for tar in Path("shards-stopped").glob(".*/*.train")}
    main(f"shards build corpus.jsonl {expected['shard_options']} --questions 0 --out shards-stopped".split())
    assert verify_shards("shards-stopped").fingerprint == verify_shards("shards").fingerprint
    assert finished
    assert finished < {(tar.stat().st_ino, tar.stat().st_mtime_ns) for tar in Path("shards-stopped").glob("*.tar")}


def test_stopped_pre_training_ends_as_the_exported_model_which_gives_what_it_did(expected):
    resume(expected, "pretrain")
    now, then = (
        [row["loss"] for row in read_rows(Path(run, "metrics.jsonl"))] for run in ("pretrain-stopped", "pretrain")
    )
    assert_gives(now, then)
    for model in map(dkplm.load, ("pretrained", "pretrain-stopped")):
        assert_gives({one["entity"]: one["probability"] for one in model.fill(expected["text"])}, expected["fill"])
        assert_gives(model.embed(expected["text"]).tokens.tolist(), expected["states"])


@pytest.mark.parametrize("task", TASKS)
def test_a_model_predicts_what_it_did(expected, task):
    assert_gives(dkplm.load(task).predict_many(f"{task}.jsonl"), expected["predictions"][task])


@pytest.mark.parametrize("task", TASKS)
def test_stopped_fine_tuning_ends_as_the_finished_run(expected, task):
    resume(expected, task)
    assert_gives(dkplm.load(f"{task}-stopped").predict_many(f"{task}.jsonl"), expected["predictions"][task])
    assert "is finished already" in succeed("finetune", out=task, **expected["commands"][task][1])


def test_a_stopped_comparison_ends_with_the_same_report(expected):
    resume(expected, "compare")
    assert_gives(read_json("compare-stopped/comparison.json"), read_json("compare/comparison.json"))
