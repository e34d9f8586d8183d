"""Extraction with the pair head of a model that is only pre-trained."""

import numpy as np
import pytest

import dkplm
from dkplm.core.errors import DkplmError
from dkplm.graph import signed
from dkplm.graph.vectors import load_vectors, save_vectors
from dkplm.graph.writer.build import build_graph
from dkplm.inference.extraction.classifiers import log_prior
from dkplm.shards.writer.build import ShardConfig, build_shards
from tests.launch import succeed

SETTINGS = {"steps": 160, "lr": 2e-3, "new_lr": 3e-3, "hops": 1, "dropout": 0}


@pytest.fixture(scope="module")
def run(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    config = ShardConfig(world.backbones["bert"], graph_sentences=800, valid_share=0, max_neighbours=0, workers=1)
    build_shards([], world.graph, folder / "shards", config)
    succeed("pretrain", shards=folder / "shards", out=folder / "run", objectives="pair", **SETTINGS)
    return folder / "run"


def triples(facts):
    return [(fact["head"]["entity"], fact["relation"], fact["tail"]["entity"], fact["in_graph"]) for fact in facts]


def test_the_head_names_the_relation(run):
    assert triples(dkplm.load(run).extract("Lyon is in France.", threshold=0)) == [("lyon", "country", "france", True)]


def test_an_incoming_relation_makes_the_later_mention_the_head(world, run, monkeypatch):
    prior = np.zeros(signed.count(world.graph.num_relations))
    prior[signed.incoming(world.graph.relation_ids.find(["country"]))] = 100
    monkeypatch.setattr("dkplm.inference.extraction.classifiers.log_prior", lambda graph: prior)
    assert triples(dkplm.load(run).extract(["France has Lyon.", "Lyon is in France."])) == [
        ("lyon", "country", "france", True),
        ("france", "country", "lyon", False),
    ]


def test_the_pairs_own_fact_does_not_reach_the_head(world, run, tmp_path):
    lines = (world.sample / "triples.tsv").read_text(encoding="utf-8")
    # One fact moves to another pair, so that every relation is as frequent as before.
    moved = lines.replace("peru\tlanguage\tspanish", "japan\tlanguage\tfrench")
    (tmp_path / "triples.tsv").write_text(moved, encoding="utf-8")
    graph = build_graph([tmp_path / "triples.tsv"], tmp_path / "graph", labels=[world.sample / "labels.tsv"])
    vectors = load_vectors(world.graph)
    save_vectors(graph, vectors.entity, vectors.relation, space=vectors.space)
    text = "The language of Peru is Spanish."
    [known], [new] = (
        dkplm.load(run, graph=one.path).extract(text, threshold=0, relations="language") for one in (world.graph, graph)
    )
    assert (known["in_graph"], new["in_graph"]) == (True, False)
    assert new["probability"] == pytest.approx(known["probability"], abs=1e-6)


def test_the_prior_follows_the_graphs_frequencies(world):
    prior = log_prior(world.graph, weight=1, unrelated=3)
    country, capital = world.graph.relation_ids.find(["country", "capital"])
    assert prior[signed.SELF] == 3
    assert prior[signed.outgoing(country)] == prior[signed.incoming(country)]
    # Each country has four cities and one capital.
    assert np.exp(prior[signed.outgoing(country)] - prior[signed.outgoing(capital)]) == pytest.approx(4, rel=0.02)


def test_a_model_without_the_pair_head_is_refused(world):
    model = dkplm.Predictor(world.model(objectives=["mlm"])[0], "model")
    with pytest.raises(DkplmError, match="without the pair objective"):
        model.extract("Lima is in Peru.")
