"""Release 0.2.0 cut long texts, showed the asked edge and guessed at columns. Its runs and models still do."""

import subprocess
from pathlib import Path

import pytest

import dkplm
from dkplm.data.files import read_json
from tests.launch import refuse, succeed


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-xf", Path(__file__).with_name("finetuning-1.tar.xz"), "-C", folder], check=True)
    return folder


@pytest.mark.parametrize(("task", "columns"), [("classify", {"label_column": "category"}), ("relation", {})])
def test_a_stopped_run_ends_as_the_finished_one_which_predicts_as_it_did(stored, task, columns):
    options = {"task": task, "train": stored / f"{task}.txt", "init": "backbone", "graph": stored / "graph", **columns}
    options |= {"steps": 4, "batch_size": 2, "lr": 1e-2, "max_length": 16, "dropout": 0}
    assert "Resuming from" in succeed("finetune", out=stored / f"{task}-stopped", **options)
    for run in ("finished", "stopped"):
        model = dkplm.load(stored / f"{task}-{run}")
        predictions = model.predict_many(options["train"])
        for now, then in zip(predictions, read_json(stored / f"{task}.json"), strict=True):
            assert now["probabilities"] == pytest.approx(then["probabilities"], abs=1e-4)
    assert "is finished already" in succeed("finetune", out=stored / f"{task}-finished", **options)
    assert "--dropout" in refuse("finetune", out=stored / f"{task}-finished", **options | {"dropout": 0.3})
