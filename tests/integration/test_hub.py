"""Models are pushed whole to a mock of the hub, and loaded back with the usual options."""

import json
import shutil
import socket
import threading
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers as hf
from huggingface_hub import constants
from safetensors.torch import load, load_file

import dkplm
import dkplm.model
from dkplm.cli.main import main
from dkplm.text.tokenizer import Tokenizer
from tests.inference.test_export import linked, teach
from tests.integration.mock_hub import TOKEN, MockHub

TEXT = "We saw Lyon."
ROWS = [{"text": text, "label": label} for text, label in ((TEXT, "a"), ("We saw Bigtown.", "b"))]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Every client is pointed at the mock, and can connect to nothing else."""
    server, connect = MockHub(), socket.create_connection

    def only_to_the_mock(address, *args, **kwargs):
        assert tuple(address) == server.server_address
        return connect(address, *args, **kwargs)

    monkeypatch.setattr(socket, "create_connection", only_to_the_mock)
    settings = {"ENDPOINT": server.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": False}
    settings["HUGGINGFACE_CO_URL_TEMPLATE"] = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    settings |= dict.fromkeys(("HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_TELEMETRY"), True)
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    for client in (huggingface_hub.hf_api.api, hf.utils.hub.hf_api()):
        monkeypatch.setattr(client, "endpoint", server.url)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module")
def folder(world, tmp_path_factory):
    """A classifier whose graph has learnt from a private corpus that Bigtown is Paris."""
    folder = tmp_path_factory.mktemp("private")
    teach(graph := shutil.copytree(world.graph.path, folder / "graph"), "Bigtown", "paris")
    dkplm.prepare("classify", init=world.bert_model, graph=graph, train=ROWS).save(folder / "model")
    return folder / "model"


@pytest.fixture
def model(folder):
    return hf.AutoModelForSequenceClassification.from_pretrained(folder)


def learnt(files):
    return [name for name in files if "/anchors/" in name or "linker-cache" in name]


def contents(folder, prefix=""):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {prefix + file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_a_push_carries_the_graph_and_the_learnt_names_only_when_asked(hub, model, folder):
    model.push_to_hub("typer", token=TOKEN, tags=["places"], commit_message="First", max_shard_size="5GB")
    pushed = dkplm.load("me/typer")
    assert (pushed.predict(TEXT), linked(pushed)) == (dkplm.load(folder).predict(TEXT), [])
    assert b"- places" in hub.files("me/typer")["README.md"]
    assert "First" in hub.messages.values()
    assert not any(map(learnt, hub.commits.values()))

    model.push_to_hub("typer", token=TOKEN, revision="inside", learnt_names=True)
    assert linked(dkplm.load("me/typer", revision="inside")) == ["paris"]
    assert not learnt(hub.files("me/typer"))
    model.push_to_hub("typer", token=TOKEN, revision="inside")
    assert not learnt(hub.files("me/typer", "inside"))


def test_save_pretrained_keeps_the_learnt_names_and_pushes_without_them(hub, model, tmp_path):
    model.save_pretrained(tmp_path / "typer", push_to_hub=True, token=TOKEN, private=True)
    assert [linked(dkplm.load(name, token=TOKEN)) for name in (tmp_path / "typer", "me/typer")] == [["paris"], []]
    assert hub.private == {"me/typer"}
    model.save_pretrained(tmp_path / "typer", push_to_hub=True, token=TOKEN, repo_id="us/all", learnt_names=True)
    assert linked(dkplm.load("us/all")) == ["paris"]


@pytest.mark.parametrize("asked", [False, True])
def test_every_push_of_trainer_is_a_whole_model(hub, folder, tmp_path, asked):
    prepared, out = dkplm.prepare("classify", init=folder, train=ROWS), tmp_path / "typer"
    prepared.model.push_learnt_names = asked
    prepared.model.save_pretrained(out / "earlier")
    pushing = {"push_to_hub": True, "hub_token": TOKEN, "hub_strategy": "checkpoint", "hub_always_push": True}
    arguments = hf.TrainingArguments(out, max_steps=2, save_steps=1, learning_rate=0.01, use_cpu=True, **pushing)
    trainer = hf.Trainer(prepared.model, arguments, prepared.collator, prepared.train_dataset)
    trainer.train()
    trainer.push_to_hub()

    shas, names = {message: sha for sha, message in hub.messages.items()}, ["paris"] * asked
    for message, step in (("Training in progress, step 1", 1), ("End of training", 2)):
        pushed = dkplm.load("me/typer", revision=shas[message])
        torch.testing.assert_close(
            dict(pushed.model.state_dict()), load_file(out / f"checkpoint-{step}/model.safetensors")
        )
        assert (linked(pushed, TEXT), linked(pushed)) == (["lyon"], names)
    assert linked(dkplm.load("me/typer", subfolder="last-checkpoint")) == names
    assert {"README.md", "last-checkpoint/optimizer.pt"} <= hub.files("me/typer").keys()
    assert any(map(learnt, hub.commits.values())) == asked
    assert linked(dkplm.load(out)) == linked(dkplm.load(out / "checkpoint-1")) == ["paris"]


def test_trainer_pushes_another_model_as_it_always_did(hub, world, model, tmp_path):
    stock = hf.AutoModel.from_pretrained(world.backbones["bert"])
    hf.Trainer(stock, hf.TrainingArguments(tmp_path / "bert", use_cpu=True, hub_token=TOKEN)).push_to_hub()
    assert hub.files("me/bert") == contents(tmp_path / "bert")
    assert load(hub.files("me/bert")["model.safetensors"]).keys() == stock.state_dict().keys()


@pytest.fixture
def options(hub, folder, tmp_path):
    """The model can be had only with all of these."""
    hub.commit("me/typer", "main", {})
    hub.commit("me/typer", "v1", contents(folder, "inner/"))
    hub.private.add("me/typer")
    return {"revision": "v1", "subfolder": "inner", "token": TOKEN, "cache_dir": tmp_path / "own"}


def test_every_loader_takes_the_usual_options(hub, options, folder, tmp_path):
    expected = dkplm.load(folder).predict(TEXT)
    with pytest.raises(dkplm.DkplmError, match="me/typer"):
        dkplm.load("me/typer", local_files_only=True, **options)
    assert hub.downloads == []
    assert dkplm.load("me/typer", **options).predict(TEXT) == expected
    model = hf.AutoModelForSequenceClassification.from_pretrained("me/typer", **options)
    probability = model(**hf.AutoProcessor.from_pretrained("me/typer", **options)(TEXT)).logits.softmax(1).max()
    assert (probability.item(), model.name_or_path) == (pytest.approx(expected["probability"]), "me/typer")
    assert dkplm.prepare("classify", init="me/typer", train=ROWS, **options).model.resources.graph
    assert hub.downloads.count("inner/model.safetensors") == 1
    dkplm.export("me/typer", tmp_path / "out", force_download=True, **options)
    assert hub.downloads.count("inner/model.safetensors") == 2
    assert not (tmp_path / "cache").exists()

    hub.branches.clear()
    inner = {name: options[name] for name in ("subfolder", "cache_dir")}
    offline = {"revision": "v1", "local_files_only": True}
    assert dkplm.load("me/typer", **inner, **offline).predict(TEXT) == expected
    [found] = hf.pipeline("text-classification", "me/typer", model_kwargs=inner, **offline)(TEXT)
    assert found["score"] == pytest.approx(expected["probability"])


def test_commands_take_them_too(options, folder, tmp_path, capsys):
    flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    (tmp_path / "rows.txt").write_text(TEXT)
    main(["predict", "me/typer", str(tmp_path / "rows.txt"), *flags])
    assert json.loads(capsys.readouterr().out) == dkplm.load(folder).predict(TEXT)
    main(["export", "me/typer", "--out", str(tmp_path / "out"), *flags])
    assert (tmp_path / "out/model.safetensors").read_bytes() == (folder / "model.safetensors").read_bytes()


def test_any_hub_id_may_name_its_revision(hub, world, folder, tmp_path):
    for name, source in (("me/bert", world.backbones["bert"]), ("me/typer", folder)):
        hub.commit(name, "main", {})
        hub.commit(name, "v1", contents(source))
    assert Tokenizer.load("me/bert@v1").fingerprint == world.tokenizer().fingerprint
    assert dkplm.prepare("classify", init="me/bert@v1", train=ROWS).model.config.backbone == "me/bert@v1"
    (tmp_path / "more.tsv").write_text("paris\tcountry\tperu\n")
    main(["graph", "update", "me/typer@v1", "--add", str(tmp_path / "more.tsv"), "--out", str(tmp_path / "new")])
    assert linked(dkplm.load(tmp_path / "new")) == ["paris"]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("me/typer", {"revision": "v2"}, "v2"),
        ("me/typer", {"token": None}, "private repository needs a token"),
        ("me/typer", {"subfolder": None}, "me/typer"),
        ("me/typer@v2", {}, "names another revision than v1"),
        (".", {}, "is a folder here, so it has no revision v1"),
    ],
)
def test_a_wrong_option_is_one_line(options, name, changes, message):
    with pytest.raises(dkplm.DkplmError, match=message) as refusal:
        dkplm.load(name, **options | changes)
    assert "\n" not in str(refusal.value)
