"""A model that is pre-trained on blanks, as its user meets it: `fill`, a new release, and relation rows."""

import json

import pytest
import torch

import dkplm
from dkplm.cli.main import main
from dkplm.core.errors import DkplmError
from dkplm.graph import signed
from dkplm.graph.embedding.transe import embed_graph
from dkplm.graph.writer.build import build_graph
from dkplm.linker import linker
from dkplm.pretraining.objectives.base import Encoding
from dkplm.shards.writer.build import ShardConfig, build_shards
from dkplm.tasks.registry import make_task
from tests.launch import refuse, succeed
from tests.world import read_rows, write_rows

CAPITAL, LANGUAGE = "The capital of Peru is [MASK].", "The language of Peru is [MASK]."


@pytest.fixture(scope="module")
def options(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fill")
    config = ShardConfig(
        world.backbones["bert"], graph_sentences=800, questions=0, valid_share=0.1, max_neighbours=5, workers=1
    )
    build_shards([], world.graph, folder / "shards", config)
    return {"shards": folder / "shards", "out": folder / "run", "steps": 80, "lr": 2e-3, "dropout": 0}


@pytest.fixture(scope="module")
def run(options):
    assert "stated relation first" in succeed("pretrain", objectives="selection,blank,pair", **options)
    return options["out"]


@pytest.fixture(scope="module")
def model(run):
    return dkplm.load(run)


def release(world, folder, edit):
    lines = edit((world.sample / "triples.tsv").read_text(encoding="utf-8"))
    (folder / "triples.tsv").write_text(lines, encoding="utf-8")
    graph = build_graph([folder / "triples.tsv"], folder / "graph", labels=[world.sample / "labels.tsv"])
    embed_graph(graph, start_from=world.graph)
    return graph.path


def test_validation_reports_selection_beside_baselines_that_it_beats(run):
    scores = read_rows(run / "validation.jsonl")[-1]
    assert scores["selection_accuracy"] > max(scores["selection_chance"], scores["selection_most_frequent"]) + 0.15


def test_the_words_decide_the_answer_and_the_explanation(model):
    [capital], [language] = model.fill(CAPITAL, top=1), model.fill(LANGUAGE.replace("[MASK]", "<mask>"), top=1)
    assert (capital["entity"], capital["label"], language["entity"]) == ("lima", "Lima", "spanish")
    assert [language["fact"][key] for key in ("head", "relation", "tail")] == ["peru", "language", "spanish"]
    firsts = [model.explain(text).mentions[0].choice.groups[0].relation for text in (CAPITAL, LANGUAGE)]
    assert firsts == ["capital", "language"]


def test_every_fact_can_be_reached_whatever_the_cap_and_the_probabilities_sum_to_one(world, model):
    graph, mention = world.graph, {"start": 0, "end": 2, "entity": "europe"}
    [europe] = graph.find(["europe"])
    neighbours = graph.neighbours[graph.offsets[europe] + 1 : graph.offsets[europe + 1]]
    answers = model.fill("It is the continent of [MASK].", [mention], top=1000)
    assert len(answers) > model.config.max_neighbours
    assert {answer["entity"] for answer in answers} == set(map(graph.entity_id, neighbours))
    assert all((answer["fact"]["head"], answer["fact"]["tail"]) == (answer["entity"], "europe") for answer in answers)
    probabilities = [answer["probability"] for answer in answers]
    assert (probabilities, sum(probabilities)) == (sorted(probabilities, reverse=True), pytest.approx(1))


def test_a_batch_gives_each_text_its_own_answers(model):
    texts = [CAPITAL, "[MASK] is the language of Chile and of Peru.", "The country of Lyon is [MASK]."]
    for text, answers in zip(texts, model.fill_many({"text": text} for text in texts), strict=True):
        alone = {answer["entity"]: answer["probability"] for answer in model.fill(text)}
        assert {answer["entity"]: answer["probability"] for answer in answers} == pytest.approx(alone, abs=1e-5)


def test_answers_follow_a_changed_fact_and_reach_a_relation_that_is_new(world, run, tmp_path):
    def edit(lines):
        return lines.replace("peru\tlanguage\tspanish", "peru\tlanguage\tfrench") + "spain\tborders\tfrance\n"

    model = dkplm.load(run, graph=release(world, tmp_path, edit))
    assert model.fill(LANGUAGE)[0]["entity"] == "french"
    assert "borders" in [answer["fact"]["relation"] for answer in model.fill("Spain borders [MASK].", top=20)]


def test_the_command(run, model, capsys):
    main(["fill", str(run), "The capital of it=x is [MASK].", "--mention", "it=x=peru", "--top", "1"])
    assert capsys.readouterr().out.endswith("%  Lima (lima), from: Peru → capital → Lima\n")
    main(["fill", str(run), CAPITAL, "--json"])
    assert json.loads(capsys.readouterr().out) == model.fill(CAPITAL)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Peru.", "has 0 blanks"),
        ("[MASK] and [MASK] are in Peru.", "has 2 blanks"),
        ("Nowhere is in [MASK].", "mentions no entity"),
        ("Peru " * 200 + "[MASK]", "longer than the model reads"),
    ],
)
def test_a_text_that_cannot_be_answered_is_refused(model, text, message):
    with pytest.raises(DkplmError, match=message):
        model.fill(text)


def test_a_run_resumes_only_with_its_own_objectives(run, options):
    assert "started with --objectives selection blank pair" in refuse("pretrain", objectives="paper", **options)


def test_a_relation_classifier_starts_with_the_pair_heads_logits(world, run, model, tmp_path):
    row = {"text": "Lima and Spain.", "spans": [[0, 4], [9, 14]]}
    labels = ["Capital", "language", "no_relation", "twinned"]
    train = write_rows(tmp_path / "train.jsonl", [row | {"label": label} for label in labels])
    prepared = dkplm.prepare("relation", init=run, train=train)
    inputs = prepared.collator([prepared.train_dataset[0]])
    encoding = Encoding.of(model.encoder, inputs["batch"], inputs["readouts"].flatten())
    rows = [*signed.outgoing(world.graph.relation_ids.find(["capital", "language"])), signed.SELF]
    expected = model.model.pair_head.logits(encoding.hidden, encoding)[:, rows]
    torch.testing.assert_close(prepared.model.eval()(**inputs).logits[:, :3], expected)
    prepared.save(tmp_path / "model")
    assert dkplm.load(tmp_path / "model").fill(CAPITAL)[0]["entity"] == "lima"


def test_labels_match_relations_by_id_then_label_then_an_alias_that_only_one_has(tmp_path):
    (tmp_path / "t.tsv").write_text("a\tP1\tb\nb\tP2\tc\n")
    (tmp_path / "r.tsv").write_text("P1\tplace of birth\tborn in\tplace\tborn\nP2\tborn\tplace\n")
    graph = build_graph([tmp_path / "t.tsv"], tmp_path / "g", relation_labels=[tmp_path / "r.tsv"])
    labels = ["P2", "Place_Of_Birth", "born in", "born", "place", "twinned", "other"]
    matches = make_task({"task": "relation"}, {"labels": labels}).relations.in_graph(graph)
    assert matches == {"P2": 4, "Place_Of_Birth": 2, "born in": 2, "born": 4, "other": signed.SELF}


def test_a_question_with_no_sure_link_takes_the_linkers_best_guess(run, monkeypatch):
    monkeypatch.setitem(linker.THRESHOLDS, "narrow", 1.0)
    model = dkplm.load(run)
    assert model.embed(CAPITAL).mentions == []
    assert model.fill(CAPITAL)[0]["entity"] == "lima"
    with pytest.raises(DkplmError, match="mentions no entity"):
        model.fill(CAPITAL, mentions=[])
