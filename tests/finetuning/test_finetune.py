import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

import dkplm
from dkplm.cli.main import main
from dkplm.data.files import read_json
from dkplm.graph.store import Graph
from dkplm.shards.writer.build import ShardConfig, build_shards
from dkplm.training import memory
from dkplm.training.engine import Engine
from tests.launch import Launch, die_in, refuse, succeed
from tests.world import read_rows, write_rows


def test_the_graph_answers_what_the_text_cannot(world, typer, tmp_path):
    metrics = read_json(typer / "metrics.json")
    assert metrics["test"]["micro_f1"] > 0.9
    assert metrics["data"]["test"].items() >= {"share_of_rows_linked": 1, "read_as": "JSON Lines"}.items()
    tallies, linked = (np.load(typer / f"{kind}-test.npy") for kind in ("tallies", "linked"))
    assert (2 * tallies[:, 0].sum() / tallies[:, 1:].sum(), len(linked)) == pytest.approx(
        (metrics["test"]["micro_f1"], metrics["data"]["test"]["rows"])
    )
    assert metrics["settings"]["at_least_one_label"] is True
    succeed("finetune", init=world.backbones["bert"], out=tmp_path, **world.typing_options())
    plain = read_json(tmp_path / "metrics.json")
    assert (plain["settings"]["knowledge"], plain["test"]["micro_f1"] < 0.5) == ("none", True)
    assert not any((typer / name).exists() for name in ("checkpoints", ".rows"))


def test_shuffled_entities_do_not_answer_and_leave_no_model(world, typer, tmp_path):
    options = {"init": typer.parent / "run", "out": tmp_path, "shuffle_entities": True, **world.typing_options()}
    succeed("finetune", **options | {"epochs": 3})
    assert read_json(tmp_path / "metrics.json")["test"]["micro_f1"] < 0.5
    assert not (tmp_path / "model.safetensors").exists()
    assert "is finished already" in succeed("finetune", **options | {"epochs": 3})


def test_a_rerun_is_known_by_its_starts_content_and_by_every_option(world, tmp_path):
    start = shutil.copytree(world.backbones["bert"], tmp_path / "start")
    rows = write_rows(tmp_path / "rows.jsonl", toy_rows("score"))
    options = {"task": "classify", "init": start, "train": rows, "out": tmp_path / "model", "steps": 1, "dropout": 0.3}
    succeed("finetune", **options)
    assert "is finished already" in succeed("finetune", **options | {"init": world.backbones["bert"]})
    for change in ({"dropout": 0.2}, {"dropout": None}, {"weight_decay": 0.5}):
        assert next(iter(change)).replace("_", "-") in refuse("finetune", **options | change)
    weights = load_file(start / "model.safetensors")
    save_file({name: tensor + 0.01 for name, tensor in weights.items()}, start / "model.safetensors", {"format": "pt"})
    assert "was started from other weights" in refuse("finetune", **options)


def test_sheets_and_conditions_choose_a_runs_rows_and_the_model_forgets_them(world, tmp_path):
    with pd.ExcelWriter(book := tmp_path / "rows.xlsx") as sheets:
        pd.DataFrame({"text": list("abc"), "label": list("xyz"), "sure": [1, 1, 0]}).to_excel(sheets, sheet_name="raw")
        pd.DataFrame({"text": ["d"], "label": ["x"]}).to_excel(sheets, sheet_name="gold")
    options = {"task": "classify", "init": world.backbones["bert"], "out": tmp_path / "model", "steps": 1}
    options |= {"train": book, "sheet": "raw", "test": f"{book}#gold", "where": "sure=1"}
    succeed("finetune", **options)
    data, task = read_json(tmp_path / "model/metrics.json")["data"], read_json(tmp_path / "model/config.json")["task"]
    assert (data["train"]["rows"], data["test"]["rows"], task["learnt"]["labels"]) == (2, 1, ["x", "y"])
    assert not task["options"].keys() & {"sheet", "where"}
    assert "--where" in refuse("finetune", **options | {"where": None})
    assert "--test file" in refuse("finetune", **options | {"test": f"{book}#raw"})


def test_a_bad_row_is_reported_before_the_model_is_looked_for(tmp_path):
    good = write_rows(tmp_path / "good.jsonl", toy_rows("score"))
    bad = write_rows(tmp_path / "bad.jsonl", [{"text": 7, "label": 1.5}])
    options = {"task": "classify", "init": tmp_path / "absent", "out": tmp_path / "model"}
    assert "bad.jsonl, line 1" in refuse("finetune", train=good, test=bad, **options)


def test_the_graph_reaches_a_classifier_through_a_single_aggregator(world, tmp_path):
    """The text is the same in every row, so only the linked entity tells the class."""
    rows = [
        {"text": "a city", "mentions": [{"start": 2, "end": 6, "entity": city}], "label": city}
        for city in ("lyon", "osaka", "lima")
    ]
    file = write_rows(tmp_path / "rows.jsonl", [*rows * 8, {"text": "a", "mentions": [], "label": "lyon"}])
    layers = read_json(Path(world.backbones["bert"], "config.json"))["num_hidden_layers"]
    options = {"graph": world.graph.path, "text_layers": layers - 1, "steps": 25, "batch_size": 3, "new_lr": 3e-2}
    succeed(
        "finetune",
        2,
        task="classify",
        init=world.backbones["bert"],
        train=file,
        test=file,
        out=tmp_path / "m",
        **options,
    )
    metrics = read_json(tmp_path / "m/metrics.json")
    assert (metrics["test"]["accuracy"] > 0.9, metrics["data"]["test"]["share_of_rows_linked"]) == (True, 24 / 25)


def test_a_killed_run_ends_as_an_unbroken_one_and_a_finished_one_is_left_alone(world, typer, tmp_path):
    options = {"init": typer.parent / "run", "out": tmp_path, **world.typing_options()}
    assert any(Launch("finetune", 2, partial(die_in, Engine, "step", 20), **options).wait())
    assert "Resuming from" in succeed("finetune", 2, **options)
    torch.testing.assert_close(
        *(load_file(folder / "model.safetensors") for folder in (tmp_path, typer)), atol=0, rtol=0
    )
    assert read_json(tmp_path / "metrics.json") == read_json(typer / "metrics.json")
    assert "is finished already" in succeed("finetune", **options)
    assert "holds a finished model" in refuse("finetune", **options | {"epochs": 9})


def test_the_best_epoch_on_dev_is_kept_and_scored_once_a_row_under_zero3(world, tmp_path):
    """Dev's labels are wrong on purpose, so that the model gets worse on it as it learns."""
    rows = read_rows(world.sample / "dev.jsonl")[:101]
    swapped = write_rows(
        tmp_path / "dev.jsonl",
        [row | {"labels": ["Europe" if row["labels"] != ["Europe"] else "Asia"]} for row in rows],
    )
    options = world.typing_options() | {"dev": swapped, "test": swapped, "steps": 25, "keep": 1, "micro_batch_size": 8}
    options |= {"epochs": None, "warmup": 1.0}
    succeed(
        "finetune",
        2,
        init=world.backbones["bert"],
        graph=world.graph.path,
        out=tmp_path / "model",
        deepspeed_config="zero3",
        **options,
    )
    metrics, history = read_json(tmp_path / "model/metrics.json"), read_rows(tmp_path / "model/validation.jsonl")
    assert metrics["dev"]["micro_f1"] == max(row["micro_f1"] for row in history) > history[-1]["micro_f1"]
    assert metrics["test"] == metrics["dev"]
    assert dkplm.load(tmp_path / "model").evaluate(swapped).items() >= metrics["test"].items()


def printing_scored_tokens():
    def infer(engine, micro, real=Engine.infer):
        print(f"scoring {micro.counts['tokens']:.0f} tokens", flush=True)
        return real(engine, micro)

    memory.CPU_TOKENS, Engine.infer = 200, infer


def test_scoring_is_sized_by_all_the_windows_of_the_scored_rows(world, tmp_path):
    """Dev's rows are far longer than train's, and the first rank gets the longest."""
    train = write_rows(tmp_path / "train.jsonl", [{"text": "rain", "label": at % 2} for at in range(4)])
    dev = [{"text": "we " * (100 if at < 5 else 30), "label": at % 2} for at in range(10)]
    options = {"task": "classify", "init": world.backbones["bert"], "train": train, "steps": 1, "max_length": 16}
    options |= {"dev": write_rows(tmp_path / "dev.jsonl", dev), "deepspeed_config": "zero3"}
    output = succeed("finetune", 2, prepare=printing_scored_tokens, out=tmp_path / "model", **options)
    tokens = [int(found) for found in re.findall(r"scoring (\d+) tokens", output)]
    assert min(tokens) == 0 and 100 < max(tokens) <= 200, tokens
    assert len(np.load(tmp_path / "model/tallies-dev.npy")) == len(dev)


def toy_rows(task):
    """Each label can be read off the text, or off a number."""
    for at in range(61):
        city, yes = ("Lyon", "Osaka", "Lima")[at % 3], at % 2
        if task == "classify":
            yield {"text": f"a visit to {city}", "text_pair": "rain", "n": 100 * yes, "label": yes}
        elif task == "score":
            yield {"text": "rain " * (at % 4) + "city " * (3 - at % 4), "label": 100.5 + at % 4}
        elif task == "long":
            yield {"text": "we " * (20 + at % 17) + ("rain", "city")[yes], "label": yes}
        elif task == "tag":
            words = ["we"] * (at % 9) + [city, "had", "rain"]
            yield {"tokens": words, "tags": ["B-city" if word == city else "O" for word in words]}
        else:
            context = "we " * (at % 17) + "monday " + "the " * 9
            yield {
                "question": "in",
                "context": context,
                "answers": {"text": ["monday"], "answer_start": [3 * (at % 17)]},
            }


@pytest.mark.parametrize(
    ("task", "more", "score"),
    [
        ("classify", {"numeric_columns": "n", "knowledge": "static"}, "accuracy"),
        ("score", {"knowledge": "mean", "hops": 1}, "pearson"),
        ("long", {"max_length": 16}, "accuracy"),
        ("tag", {"max_length": 16}, "micro_f1"),
        ("qa", {"max_length": 16}, "f1"),
    ],
)
def test_each_task_learns_on_two_ranks_with_a_batch_that_does_not_divide(world, tmp_path, task, more, score):
    rows = write_rows(tmp_path / "rows.jsonl", toy_rows(task))
    options = {
        "task": "classify" if task in ("score", "long") else task,
        # The one telling word of a long text is diluted by its other windows, which takes longer to learn.
        "steps": 70 if task == "long" else 40,
        "batch_size": 20,
        "lr": 3e-3,
        "new_lr": 1e-2,
    }
    succeed("finetune", 2, init=world.bert_model, train=rows, test=rows, out=tmp_path / "model", **options, **more)
    test = read_json(tmp_path / "model/metrics.json")["test"]
    assert test[score] > 0.9
    assert dkplm.load(tmp_path / "model").evaluate(rows)[score] == pytest.approx(test[score], abs=1e-5)


@pytest.mark.parametrize("linked", [True, False])
def test_asked_facts_are_refused_until_the_printed_remedy_is_followed(world, tmp_path, linked):
    facts = [("Lyon", "France", "in"), ("Osaka", "Japan", "in"), ("Lima", "Peru", "no_relation")]
    rows = [
        {
            "text": f"{a} or {b}",
            "h": {"pos": [0, len(a)], "id": a.lower() * linked},
            "t": {"pos": [len(a) + 4, len(a + b) + 4], "id": b.lower() * linked},
            "relation": label,
        }
        for a, b, label in facts
    ]
    file = write_rows(tmp_path / "my rows.jsonl", rows)
    options = {"task": "relation", "init": world.bert_model, "train": file, "test": file, "steps": 1}
    refusal = refuse("finetune", out=tmp_path / "model", **options)
    # The negative row has an edge too, which does not answer it.
    assert "for 2 of 3 rows, first line 1, the graph has an edge" in refusal
    assert not (tmp_path / "model").exists()

    inputs = shlex.join([str(world.sample / "triples.tsv"), "--labels", str(world.sample / "labels.tsv")])
    for command in refusal.split("`")[1::2]:
        main(shlex.split(command.replace("...", inputs).replace("NEW", str(tmp_path / "new")))[1:])
    succeed("finetune", out=tmp_path / "model", graph=tmp_path / "new", **options)
    metrics = read_json(tmp_path / "model/metrics.json")
    assert (metrics["settings"]["keep_asked_facts"], metrics["settings"]["negative_label"]) == (False, "no_relation")
    assert (metrics["data"]["test"]["rows_answered_by_graph"], metrics["data"]["test"]["share_of_spans_in_graph"]) == (
        0,
        1,
    )

    leaky = dkplm.load(tmp_path / "model", graph=world.graph.path)
    with pytest.raises(dkplm.DkplmError, match="gives the answer away"):
        leaky.evaluate(file)
    assert leaky.evaluate(file, keep_asked_facts=True)["settings"]["keep_asked_facts"] is True
    if linked:
        succeed("finetune", out=tmp_path / "paper", keep_asked_facts=True, **options)
        assert read_json(tmp_path / "paper/metrics.json")["settings"]["keep_asked_facts"] is True


def test_facts_that_pretraining_was_taught_count_as_seen(world, typer, tmp_path):
    rows = [{"text": "<e1>Lyon</e1> <e2>France</e2>", "label": "in"}, {"text": "<e1>a</e1> <e2>b</e2>", "label": "by"}]
    file = write_rows(tmp_path / "rows.jsonl", rows)
    inputs = [world.sample / "triples.tsv", "--labels", world.sample / "labels.tsv", "--exclude-pairs", file]
    main(["graph", "build", *map(str, inputs), "--out", str(tmp_path / "new")])
    main(["graph", "embed", str(tmp_path / "new"), "--from", str(world.graph.path)])
    options = {"task": "relation", "init": typer.parent / "run", "train": file, "test": file, "out": tmp_path / "model"}
    # Going on to pre-train on the new graph does not undo what the first one taught.
    shards = tmp_path / "shards"
    config = ShardConfig(backbone=world.backbones["bert"], max_length=128, workers=1)
    build_shards(
        [write_rows(tmp_path / "corpus.jsonl", [{"text": "Lyon is a city."}])], Graph(tmp_path / "new"), shards, config
    )
    succeed("pretrain", init=options["init"], shards=shards, graph=tmp_path / "new", steps=1, out=tmp_path / "more")
    for graph in ({"graph": tmp_path / "new"}, {"knowledge": "none"}, {"init": tmp_path / "more"}):
        assert "for 1 of 2 rows, first line 1, the model was pre-trained on" in refuse("finetune", **options | graph)
