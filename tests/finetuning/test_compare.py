import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import dkplm
from dkplm.cli.main import log_to_stderr
from dkplm.data.files import read_json
from dkplm.storage.source import ModelSource
from dkplm.training.job import configure
from tests.launch import succeed
from tests.world import read_rows, write_rows


def compare_in_python(options):
    """Runs in a rank of its own, since training leaves a process group behind."""
    log_to_stderr()
    report = dkplm.compare(**options)
    Path(options["out"], "from-python.json").write_text(json.dumps(report.to_json()))
    raise SystemExit(0)


def test_a_comparison_stops_resumes_and_finds_that_the_graph_helps(world, tmp_path):
    rows = read_rows(world.sample / "test.jsonl")
    test = write_rows(tmp_path / "test.jsonl", rows + [row | {"mentions": []} for row in rows[:9]])
    out, page = tmp_path / "out", tmp_path / "page.html"
    options = world.typing_options() | {
        "init": world.bert_model,
        "out": out,
        "test": test,
        "seeds": 2,
        "html": page,
        "epochs": 3,
    }
    assert "Stopped at step" in succeed("compare", max_minutes=0, **options)
    output = succeed("compare", **options)
    assert "Resuming from" in output
    assert "The graph helps" in output

    found = read_json(out / "comparison.json")
    assert (found["all_rows"]["rows"], found["linked_rows"]["rows"]) == (len(rows) + 9, len(rows))
    for arm, score in found["all_rows"]["scores"].items():
        runs = [read_json(out / arm / f"seed-{seed}" / "metrics.json") for seed in (0, 1)]
        by_seed = [run["test"]["micro_f1"] for run in runs]
        assert (score["by_seed"], score["deviation"]) == (by_seed, pytest.approx(np.std(by_seed, ddof=1)))
        assert f"{np.mean(by_seed):.4f} ± " in output
        assert {(run["settings"]["knowledge"] == "none", run["settings"]["shuffle_entities"]) for run in runs} == {
            (arm == "none", arm == "shuffled")
        }
    on_linked = dkplm.load(out / "graph" / "seed-1").evaluate(world.sample / "test.jsonl")["micro_f1"]
    assert found["linked_rows"]["scores"]["graph"]["by_seed"][1] == pytest.approx(on_linked)
    assert page.read_text().count('<polyline class="seed') == 2 * 6

    again = succeed("compare", prepare=partial(compare_in_python, options | {"precision": "fp32"}))
    assert again.count("is finished already") == 6
    assert read_json(out / "from-python.json").items() <= found.items()


def test_what_cannot_be_compared_is_refused_before_training(world, tmp_path):
    (tmp_path / "notes.html").write_text("Mine.")
    options = world.typing_options() | {"init": world.bert_model, "out": tmp_path / "out"}
    faults = {
        "Name the graph to test": {"init": world.backbones["bert"]},
        "no rows to score": {"dev": None, "test": None},
        "--seeds is 1": {"seeds": 1},
        "one of the controls": {"knowledge": "none"},
        "is not a comparison's page": {"html": tmp_path / "notes.html"},
        "is not a comparison. ": {"out": tmp_path},
    }
    for words, changes in faults.items():
        with pytest.raises(dkplm.DkplmError, match=words):
            dkplm.compare(**options | changes)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.html"]


def test_the_arms_with_a_graph_have_the_same_kind_of_summary(world, tmp_path, monkeypatch):
    def summaries(**more):
        runs = []
        monkeypatch.setattr("dkplm.finetuning.comparison.job.finetune", runs.append)
        dkplm.compare(**world.typing_options(), init=backbone, graph=world.graph.path, out=tmp_path, seeds=2, **more)
        return [configure(ModelSource.load(str(backbone)), run).has_summaries for run in runs]

    backbone = world.backbones["bert"]
    assert summaries() == [False] * 6
    assert summaries(summary="relations") == [True, False, True] * 2
