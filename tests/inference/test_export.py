"""A saved model needs nothing else, links as it did in training, and is refused when it is damaged."""

import json
import resource
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub.constants
import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import dkplm
from dkplm.cli.main import main
from dkplm.data.files import read_json
from dkplm.graph.embedding.transe import embed_graph
from dkplm.graph.store import Graph
from dkplm.graph.vectors import load_vectors, save_vectors
from dkplm.storage.origin import graph_and_vectors, recorded_graph
from dkplm.storage.run_folder import Checkpoints
from dkplm.tasks.loaded_model import LoadedModel
from tests.launch import Launch, die_in, last_state, refuse, succeed
from tests.world import write_rows

ROW = {"text": "We saw Bigtown.", "spans": [(7, 14)]}


def teach(graph, name, entity):
    corpus = write_rows(
        graph.parent / f"{name}.jsonl", [{"text": name, "mentions": [{"start": 0, "end": len(name), "entity": entity}]}]
    )
    main(["link", str(corpus), "--graph", str(graph), "--learn"])


def linked(model, text="We saw Bigtown."):
    return [mention.entity for mention in model.embed(text).mentions]


@pytest.fixture(scope="module")
def trained(world, tmp_path_factory):
    """A graph that has learnt that Bigtown is Paris, and a model that was made with it."""
    folder = tmp_path_factory.mktemp("trained")
    graph = shutil.copytree(world.graph.path, folder / "graph")
    (graph / "private-notes.txt").write_text("Not part of the graph.")
    teach(graph, "Bigtown", "paris")
    dkplm.prepare("typing", init=world.bert_model, graph=graph, train=world.sample / "train.jsonl").save(
        folder / "model"
    )
    return folder


@pytest.fixture
def copied(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def test_an_exported_run_has_its_weights_and_loads_once_moved(world, typer, tmp_path):
    graph = shutil.copytree(world.graph.path, tmp_path / "graph")
    main(["export", str(typer.parent / "run"), "--out", str(tmp_path / "here"), "--graph", str(graph)])
    shutil.rmtree(graph)
    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert len({file.stat().st_mode for file in moved.rglob("*") if file.is_file()}) == 1
    model = dkplm.load(moved, device="cpu")
    assert linked(model, "We saw Paris.") == ["paris"]
    weights = last_state(typer.parent / "run").weights()
    torch.testing.assert_close(dict(model.model.state_dict()), weights, atol=0, rtol=0)
    assert AutoTokenizer.from_pretrained(moved).tokenize("a city") == ["a", "city"]
    with pytest.raises(dkplm.DkplmError, match="is not fine-tuned"):
        model.predict(**ROW)


def test_an_export_has_a_card_with_its_scores_and_no_path_to_its_graph(typer, trained, tmp_path):
    dkplm.export(typer, tmp_path / "typer")
    card = (tmp_path / "typer" / "README.md").read_text()
    assert f"{read_json(typer / 'metrics.json')['test']['micro_f1']:.4f}" in card
    assert "`South America`" in card
    assert huggingface_hub.ModelCard(card).data.library_name == "dkplm"
    config = read_json(tmp_path / "typer" / "config.json")
    assert str(tmp_path.parent) not in card + json.dumps([config["graph"], config["pretraining_graph"]])
    names = [file.name for file in (trained / "model").rglob("*")]
    assert (names.count("entity.npy"), {"vectors.safetensors", "private-notes.txt"} & set(names)) == (1, set())


def test_a_model_loads_by_its_hub_id(trained, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--someone--typer", "a" * 40
    for folder in ("blobs", "refs"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    snapshot = shutil.copytree(trained / "model", repository / "snapshots" / commit)
    for number, file in enumerate([path for path in snapshot.rglob("*") if path.is_file()]):
        file.symlink_to(file.rename(repository / "blobs" / str(number)))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    model = dkplm.load("someone/typer")
    assert (model.graph.path, linked(model)) == (snapshot / "graph", ["paris"])
    assert model.predict(**ROW) == dkplm.load(trained / "model").predict(**ROW)
    assert AutoModel.from_pretrained("someone/typer").resources.graph.path == snapshot / "graph"
    dkplm.export("someone/typer", tmp_path / "local")
    assert not any(path.is_symlink() for path in (tmp_path / "local").rglob("*"))


def test_save_pretrained_writes_a_whole_model_even_over_itself(copied):
    expected = dkplm.load(copied / "model").predict(**ROW)
    model = AutoModelForSequenceClassification.from_pretrained(copied / "model")
    for folder in ("again", "again", "model"):
        model.save_pretrained(copied / folder)
        assert dkplm.load(copied / folder).predict(**ROW) == expected
    with pytest.raises(dkplm.DkplmError, match="exists, and is not a model's"):
        model.save_pretrained(copied)
    assert (copied / "graph" / "private-notes.txt").exists()


def test_a_model_is_unmoved_by_what_happens_to_its_graph(trained, copied):
    expected = dkplm.load(trained / "model").predict(**ROW)
    teach(copied / "graph", "Smallville", "lyon")
    embed_graph(Graph(copied / "graph"), dim=20, epochs=1, seed=5, replace=True)
    for graph in (None, copied / "graph"):
        model = dkplm.load(copied / "model", graph=graph)
        assert (model.predict(**ROW), linked(model, "We saw Smallville.")) == (expected, [])


def test_anchors_that_are_removed_during_training_do_not_cost_it_the_model(world, copied, capsys):
    teach(copied / "graph", "Smallville", "lyon")
    train = world.sample / "train.jsonl"
    prepared = dkplm.prepare("typing", init=world.bert_model, graph=copied / "graph", train=train)
    [bigtown] = (copied / "model/graph/anchors").iterdir()
    shutil.rmtree(copied / "graph/anchors" / bigtown.name)
    prepared.save(copied / "new")
    assert "has lost anchors that training linked with" in capsys.readouterr().err
    assert linked(dkplm.load(copied / "new"), "We saw Bigtown and Smallville.") == ["lyon"]


def test_a_graph_without_the_anchors_never_changes_the_links_in_silence(world, trained, tmp_path):
    assert linked(dkplm.load(world.bert_model)) == []
    assert linked(dkplm.load(trained / "model", graph=world.graph.path)) == ["paris"]

    (tmp_path / "more.tsv").write_text("paris\ttwin\tlima\n")
    files, release = [str(world.sample / "triples.tsv"), str(tmp_path / "more.tsv")], str(tmp_path / "release")
    main(["graph", "build", *files, "--labels", str(world.sample / "labels.tsv"), "--out", release])
    main(["graph", "embed", release, "--from", str(world.graph.path)])
    with pytest.raises(dkplm.DkplmError, match="lacks the learnt anchors") as refusal:
        dkplm.load(trained / "model", graph=release)
    main(str(refusal.value).split("`")[1].split()[1:])
    model = dkplm.load(trained / "model", graph=release)
    assert (model.graph.path, linked(model)) == (tmp_path / "release", ["paris"])


@pytest.mark.parametrize(
    "pattern", ["model.safetensors", "graph/vectors/entity.npy", "graph/neighbours.npy", "graph/anchors/*/counts.*"]
)
def test_zeroed_bytes_and_missing_files_are_named(copied, pattern):
    [file] = (copied / "model").glob(pattern)
    data = file.read_bytes()
    file.write_bytes(data[:-200] + bytes(100) + data[-100:])
    for load in (dkplm.load, AutoModel.from_pretrained):
        with pytest.raises(dkplm.DkplmError, match=f"{file.name}: is damaged"):
            load(copied / "model")
    file.unlink()
    with pytest.raises(dkplm.DkplmError, match=f"{file.name}: is missing"):
        dkplm.load(copied / "model")


def test_a_released_model_outlives_its_graphs_vectors_and_exports_whole(tmp_path):
    subprocess.run(["tar", "-xf", Path(__file__).parents[1] / "released/formats-1.tar.xz", "-C", tmp_path], check=True)
    (row, then), before = read_json(tmp_path / "predictions.json")[0], load_vectors(Graph(tmp_path / "graph"))
    embed_graph(Graph(tmp_path / "graph"), dim=8, epochs=1, seed=5, replace=True)
    assert graph_and_vectors(tmp_path / "model")[1].fingerprint == before.fingerprint
    assert dkplm.load(tmp_path / "run").vectors.fingerprint == before.fingerprint
    shutil.rmtree(tmp_path / "graph/earlier-vectors")
    with pytest.raises(dkplm.DkplmError, match="OLD is a graph or a model that has the earlier vectors"):
        dkplm.load(tmp_path / "run")
    dkplm.export(tmp_path / "model", tmp_path / "whole", learnt_names=True)
    for name in ("model", "whole"):
        model = dkplm.load(tmp_path / name)
        assert model.predict(**row)["probabilities"] == pytest.approx(then["probabilities"], abs=1e-5)
        assert linked(model) == ["paris"]
    vectors = tmp_path / "model" / "vectors.safetensors"
    vectors.write_bytes(vectors.read_bytes()[:300] + bytes(100) + vectors.read_bytes()[400:])
    with pytest.raises(dkplm.DkplmError, match=r"vectors\.safetensors: is damaged"):
        dkplm.load(tmp_path / "model")


@contextmanager
def small_files():
    """As `ulimit -f 20` does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_failed_export_is_one_line_and_leaves_nothing(trained, tmp_path, capsys):
    with small_files(), pytest.raises(SystemExit, match=f"error: {tmp_path / 'out'}: .*File too large"):
        main(["export", str(trained / "model"), "--out", str(tmp_path / "out")])
    assert list(tmp_path.iterdir()) == []


def limit_the_last_write():
    LoadedModel.write = small_files()(LoadedModel.write)


def test_fine_tuning_whose_last_write_fails_finishes_when_run_again(world, tmp_path):
    options = {"init": world.bert_model, "out": tmp_path / "model", **world.typing_options(), "epochs": 1}
    assert "File too large" in refuse("finetune", prepare=limit_the_last_write, **options)
    assert not list(tmp_path.rglob("*.partial"))
    with pytest.raises(dkplm.DkplmError, match="stopped before it wrote its best epoch"):
        dkplm.export(tmp_path / "model", tmp_path / "export")
    assert "Resuming from" in succeed("finetune", **options)
    scores = dkplm.load(tmp_path / "model").evaluate(options["test"])
    assert scores["micro_f1"] == json.loads((tmp_path / "model" / "metrics.json").read_text())["test"]["micro_f1"]


def holds(folder, words):
    """The files that have these words, with Parquet unpacked."""
    files = [file for file in folder.rglob("*") if file.is_file()]
    read = {file: pq.read_table(file).to_pydict() if file.suffix == ".parquet" else file.read_bytes() for file in files}
    return [file.name for file, content in read.items() if words.casefold() in str(content).casefold()]


def test_learnt_names_are_exported_only_when_asked_for(copied, capsys):
    (copied / "model/metrics.json").write_text('{"test": {"f1": 0.5}}')
    main(["export", str(copied / "model"), "--out", str(copied / "public")])
    assert "--learnt-names" in capsys.readouterr().err
    main(["export", str(copied / "model"), "--out", str(copied / "whole"), "--learnt-names"])
    assert [linked(dkplm.load(copied / name)) for name in ("public", "whole")] == [[], ["paris"]]
    assert holds(copied / "whole", "Bigtown")
    assert not holds(copied / "public", "Bigtown") + holds(copied / "public", "anchors learnt")
    # The scores were measured with the names.
    assert [(copied / name / "metrics.json").exists() for name in ("public", "whole")] == [False, True]


def test_no_local_path_travels(world, typer, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "more.tsv").write_text("paris\ttwin\tlima\n")
    files, release = [str(world.sample / "triples.tsv"), str(tmp_path / "more.tsv")], str(tmp_path / "release")
    main(["graph", "build", *files, "--labels", str(world.sample / "labels.tsv"), "--out", release])
    main(["graph", "embed", release, "--from", str(typer), "--epochs", "1"])
    dkplm.export(typer, tmp_path / "same")
    dkplm.export(typer, tmp_path / "other", graph=release)
    dkplm.load(typer, graph=release).model.save_pretrained(tmp_path / "saved")
    for name in ("same", "other", "saved"):
        assert not holds(tmp_path / name, tmp_path_factory.getbasetemp().name) + holds(tmp_path / name, "relative_path")
    # On this machine, scored rows can still be checked against the graph of pre-training.
    taught = recorded_graph(dkplm.load(tmp_path / "other").config.pretraining_graph, tmp_path)
    assert taught.fingerprint == world.graph.fingerprint


@pytest.mark.parametrize("command", ["graph embed G --replace", "graph profile G broad", "link C --graph G --learn"])
def test_no_command_changes_the_graph_inside_a_model(copied, command):
    paths = {"G": str(copied / "model/graph"), "C": str(copied / "Bigtown.jsonl")}
    with pytest.raises(SystemExit, match="is part of the model in"):
        main([paths.get(word, word) for word in command.split()])
    assert linked(dkplm.load(copied / "model")) == ["paris"]


def test_a_run_resumes_and_exports_with_its_own_vectors_after_they_are_replaced(world, tmp_path):
    graph = Graph(shutil.copytree(world.graph.path, tmp_path / "graph"))
    before, options = load_vectors(graph), {"shards": world.shards(), "graph": graph.path, "out": tmp_path / "run"}
    succeed("pretrain", steps=1, valid_samples=0, **options)
    embed_graph(graph, dim=8, epochs=1, replace=True)
    save_vectors(graph, -before.entity, before.relation, space=before.space, replace=True)
    assert "Resuming from" in succeed("pretrain", steps=2, valid_samples=0, **options)
    dkplm.export(tmp_path / "run", tmp_path / "model")
    assert dkplm.load(tmp_path / "model").vectors.fingerprint == before.fingerprint
    assert not (tmp_path / "model/graph/earlier-vectors").exists()


def die_once_the_model_is_written():
    die_in(LoadedModel, "write", 1)


def test_a_rerun_removes_what_a_late_kill_left(world, tmp_path):
    options = {"init": world.bert_model, "out": tmp_path, **world.typing_options(), "epochs": 1}
    assert Launch("finetune", prepare=die_once_the_model_is_written, **options).wait() == [-9]
    assert {"checkpoints", ".lock-0"} <= {file.name for file in tmp_path.iterdir()}
    assert "is finished already" in succeed("finetune", **options)
    assert not [*tmp_path.glob("checkpoints"), *tmp_path.glob(".*")]


def die_at_the_third_commit():
    die_in(Checkpoints, "commit", 3)


def test_so_does_one_of_pretraining(world, tmp_path):
    options = {"shards": world.shards(), "out": tmp_path, "steps": 3, "save_every": 1, "keep": 1, "valid_samples": 0}
    assert Launch("pretrain", prepare=die_at_the_third_commit, **options).wait() == [-9]
    assert Checkpoints(tmp_path).steps() == [2, 3]
    succeed("pretrain", **options)
    assert (Checkpoints(tmp_path).steps(), list(tmp_path.glob(".*"))) == ([3], [])
