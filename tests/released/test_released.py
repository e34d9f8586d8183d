"""What a release stored opens, whole, in every later one. `make.py` wrote each archive with that release."""

import json
import subprocess
from pathlib import Path

import pytest

import dkplm
from dkplm.cli.main import main
from dkplm.data.files import read_json
from dkplm.graph.store import Graph
from dkplm.graph.vectors import load_vectors
from dkplm.linker.stored import describe_linker
from dkplm.text.linker import Linker, linker_fingerprint, prepare_linker
from tests.graph.support import values_of
from tests.launch import succeed
from tests.released.make_onnx import results
from tests.released.make_questions import TRAINING, path_scores
from tests.world import read_rows


@pytest.fixture(scope="module", params=["formats-1.tar.xz", "formats-2.tar.xz", "formats-3.tar.xz"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-xf", Path(__file__).with_name(request.param), "-C", folder], check=True)
    return folder


def test_a_graph_keeps_its_facts_vectors_and_anchors(stored):
    graph = Graph(stored / "graph")
    paris, france = graph.find(["paris", "france"])
    assert (graph.entity_label(paris), graph.connected([paris], [france]).tolist()) == ("Paris", [True])
    assert load_vectors(graph).entity.shape == (graph.num_entities, 8)
    assert [mention.entity for mention in Linker(graph).link(["We saw Bigtown."])[0]] == ["paris"]
    assert (values_of(graph), graph.relation(0).description) == (set(), "")


@pytest.mark.parametrize("stored", ["graph-3.tar.xz"], indirect=True)
def test_a_graph_keeps_its_values_and_descriptions(stored):
    graph = Graph(stored / "graph")
    assert values_of(graph) == {("paris", "area", "105.4"), ("lyon", "area", "47.87"), ("lyon", "founded", "43 BCE")}
    assert (graph.values.stored_attributes[0].names, graph.values.stored_attributes[0].description) == (
        ["area", "size"],
        "In square km",
    )
    assert (graph.relation(0).description, graph.values.texts.find(["43 BCE"]).tolist()) == (
        "The country of a town",
        [1],
    )


@pytest.mark.parametrize("stored", ["formats-2.tar.xz"], indirect=True)
def test_a_graph_and_a_model_keep_the_linkers_profile(stored):
    for graph in (Graph(stored / "graph"), dkplm.load(stored / "model").graph):
        assert describe_linker(graph)["profile"] == "narrow"
        assert describe_linker(graph)["profile_reason"] == "it was set by an option"
    before = linker_fingerprint(graph)
    assert (prepare_linker(graph, "narrow").name, linker_fingerprint(graph)) == ("narrow", before)


@pytest.mark.parametrize("stored", ["shards-2.tar.xz"], indirect=True)
def test_questions_in_shards_and_the_head_that_reads_them_mean_what_they_did(stored, monkeypatch):
    monkeypatch.chdir(stored)
    expected = read_json("expected.json")
    assert path_scores(dkplm.load("model")) == pytest.approx(expected["scores"], abs=1e-4)
    succeed("pretrain", out="again", init="model", **TRAINING)
    assert read_rows(stored / "again/metrics.jsonl")[0]["loss"] == pytest.approx(expected["loss"], abs=1e-4)


@pytest.mark.parametrize("stored", ["onnx-1.tar.xz"], indirect=True)
def test_an_onnx_export_gives_what_it_did(stored):
    assert results(dkplm.load(stored / "export")) == pytest.approx(read_json(stored / "expected.json"), abs=1e-4)


def test_shards_verify_and_a_run_goes_on_from_them(stored):
    main(["shards", "verify", str(stored / "shards")])
    options = {"shards": stored / "shards", "graph": stored / "graph", "backbone": "backbone", "batch_size": 4}
    output = succeed("pretrain", out=stored / "run", steps=4, precision="auto", **options)
    assert "Resuming from" in output
    assert "ZeRO-1, fp32" in output
    assert read_rows(stored / "run" / "metrics.jsonl")[-1]["step"] == 4


def test_a_model_predicts_what_it_did(stored):
    rows, expected = zip(*read_json(stored / "predictions.json"), strict=True)
    for now, then in zip(dkplm.load(stored / "model").predict_many(rows), expected, strict=True):
        assert now["probabilities"] == pytest.approx(then["probabilities"], abs=1e-5)


@pytest.mark.parametrize("stored", ["formats-2.tar.xz"], indirect=True)
def test_a_comparison_gives_its_report_again_without_training(stored, monkeypatch):
    monkeypatch.chdir(stored)

    def read_report():
        text = Path("comparison/comparison.json").read_text(encoding="utf-8")
        return json.loads(text, parse_float=lambda number: round(float(number), 9))

    report = read_report()
    options = {"task": "typing", "init": "model", "train": "rows.jsonl", "test": "rows.jsonl", "steps": 2, "seeds": 2}
    assert succeed("compare", out="comparison", precision="auto", **options).count("finished already") == 6
    assert read_report() == report
