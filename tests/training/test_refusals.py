import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from dkplm.cli.train import parse
from dkplm.core.errors import DkplmError
from dkplm.finetuning.options import FinetuneOptions
from dkplm.graph.embedding.transe import embed_graph
from dkplm.graph.store import Graph
from dkplm.graph.writer.build import build_graph
from dkplm.pretraining.job import Pretraining
from dkplm.pretraining.options import PretrainOptions
from dkplm.shards.writer.build import ShardConfig, build_shards
from dkplm.storage.run_folder import Checkpoints
from dkplm.training.deepspeed_config import read_settings
from tests.launch import refuse

ROOT = Path(__file__).parents[2]


def message(settings, **changes):
    settings = settings | changes
    with pytest.raises(DkplmError) as caught:
        Pretraining(PretrainOptions(**settings | {"shards": (str(settings["shards"]),), "init": str(settings["init"])}))
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture(scope="module")
def other(world, tmp_path_factory):
    """A graph with one more fact and no vectors, and shards for it."""
    folder = tmp_path_factory.mktemp("other")
    (folder / "more.tsv").write_text("lyon\ttwin\tturin\n")
    graph = build_graph([world.sample / "triples.tsv", folder / "more.tsv"], folder / "graph")
    build_shards(
        [world.sample / "corpus.jsonl"], graph, folder / "shards", ShardConfig(world.backbones["bert"], workers=1)
    )
    return folder


def test_inputs_that_do_not_belong_together_are_refused_by_name(world, settings, other, tmp_path):
    settings = settings | {"out": tmp_path / "run"}
    assert "not a shards folder" in message(settings, shards=tmp_path)
    assert "was built for another graph" in message(settings, graph=other / "graph")
    assert "dkplm graph embed" in message(settings, shards=other / "shards")
    assert "was built with another tokenizer" in message(settings, init=world.backbones["roberta"])
    assert "the model needs 3" in message(settings, hops=3)
    assert "leave none to be an aggregator" in message(settings, text_layers=2)
    assert "cannot be loaded as a model" in message(settings, init=tmp_path / "absent")
    embed_graph(Graph(shutil.copytree(other / "graph", tmp_path / "graph")), dim=20, epochs=1)
    assert "in another space" in message(settings, shards=other / "shards", graph=tmp_path / "graph")
    assert not (tmp_path / "run").exists()


def test_a_resume_with_anything_changed_is_refused_by_name(world, settings, unbroken, other, tmp_path):
    settings = settings | {"out": unbroken}
    assert "another graph" in message(settings, shards=other / "shards")
    assert "another tokenizer" in message(settings, shards=world.shards("roberta"))
    assert "another set of shards" in message(settings, shards=world.build_shards(tmp_path / "shards", max_length=20))
    assert "another model shape (knowledge attention, 2 hops" in message(settings, hops=1)
    assert "another --batch-size (50, now 8)" in message(settings, batch_size=8)
    assert "another --seed" in message(settings, seed=1)


def test_two_ranks_give_one_line_and_leave_a_users_folder_alone(settings, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    assert refuse("pretrain", 2, out=tmp_path, **settings).endswith(
        "already exists and is not a run. Name another --out."
    )
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_run_given_to_init_cannot_run_code(settings, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "given")
    folder = Checkpoints(run).path(9)
    torch.save({"param_shapes": Trap(tmp_path / "sprung")}, next(folder.glob("*model_states.pt")))
    manifest = json.loads((folder / "checkpoint.json").read_text())
    (folder / "checkpoint.json").write_text(json.dumps(manifest | {"checksums": {}}))
    assert "holds more than tensors and settings" in message(settings, init=run, out=tmp_path / "run")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"train_batch_size": 8}, "use --batch-size"),
        ({"optimizer": {"type": "Adam"}}, "use --lr"),
        ({"fp16": {"enabled": True}}, "turns on fp16"),
        ({"bf16": True}, '"bf16" is not a JSON object'),
        ({"zero_optimization": {"stage": 0}}, "has no ZeRO stage"),
        ({"zero_optimization": {"stage": 2, "overlap": True}}, "overlap"),
    ],
)
def test_a_deepspeed_config_cannot_silently_override_the_run(tmp_path, config, cause):
    (tmp_path / "ds.json").write_text(
        json.dumps({"zero_optimization": {"stage": 1}, "gradient_accumulation_steps": "auto"} | config)
    )
    with pytest.raises(DkplmError, match=cause):
        read_settings(
            PretrainOptions(shards=("s",), out=tmp_path, deepspeed_config=str(tmp_path / "ds.json")),
            torch.device("cpu"),
        )


def test_a_flag_overrides_the_recipe_wherever_it_stands(tmp_path):
    (tmp_path / "r.yaml").write_text(
        "\ufeffLR: 3e-4\r\nbatch-size: 8\r\nepochs: 2\r\nbackbone: b\r\n"
        "shards: [x, y]\r\nactivation_checkpointing: yes\r\n"
    )
    words = [
        "--local_rank=0",
        "--batch-size",
        "4",
        "--config",
        str(tmp_path / "r.yaml"),
        "--steps=7",
        "--init",
        "i",
        "--out",
        "o",
    ]
    options = parse(PretrainOptions, "pretrain", [*words, "--deepspeed_config", "zero3"])
    expected = {
        "lr": 3e-4,
        "batch_size": 4,
        "steps": 7,
        "init": "i",
        "shards": ("x", "y"),
        "activation_checkpointing": True,
    }
    assert options == PretrainOptions(out=Path("o"), deepspeed_config="zero3", **expected)


def test_a_recipes_text_stays_as_typed(tmp_path):
    recipe = "positive_label: yes\nnegative_label: 01\ntext_columns: [no, 1.10]\n"
    recipe += "dev: ~\nkeep_asked_facts: on\nsteps: 1_000"
    (tmp_path / "r.yaml").write_text(recipe)
    words = ["--config", str(tmp_path / "r.yaml"), "--task", "classify", "--init", "i", "--train", "t", "--out", "o"]
    options = parse(FinetuneOptions, "finetune", words)
    assert (options.positive_label, options.negative_label, options.text_columns) == ("yes", "01", ("no", "1.10"))
    assert (options.dev, options.keep_asked_facts, options.steps) == (None, True, 1000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rate: 1", "'rate' is not an option"),
        ("lr: [1\nseed: 2", "line 2: not valid YAML"),
        ("steps: 0", "--steps is 0"),
        ("timeout_minutes: .inf", "--timeout-minutes is inf"),
        (f"seed: {2**64}", "--seed is 1844"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, text, cause):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(DkplmError, match=cause):
        parse(PretrainOptions, "pretrain", ["--config", str(tmp_path / "r.yaml"), "--shards", "s", "--out", "o"])


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("[pf]*/*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_recipe_loads_by_name(recipe):
    command = recipe.parent.name
    kind, more = (
        (PretrainOptions, ["--shards", "s"])
        if command == "pretrain"
        else (FinetuneOptions, ["--init", "i", "--train", "t"])
    )
    options = parse(kind, command, ["--config", recipe.stem, "--out", "o", *more])
    assert options.epochs or options.steps
    assert read_settings(options, torch.device("cpu"))["zero_optimization"]["stage"]
