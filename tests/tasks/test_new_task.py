"""A task is one module and one line."""

import ast
import csv
import json
from pathlib import Path

import pytest
from transformers import pipeline

import dkplm
from dkplm.cli.main import main
from dkplm.data.files import read_json
from dkplm.tasks.registry import TASKS
from tests.launch import succeed
from tests.world import read_rows

LINE = {"continent": "tests.tasks.new_task:Continent"}


def register():
    TASKS.update(LINE)


def table(rows, path):
    with path.open("w", encoding="utf-8", newline="") as stream:
        cells = [(row["text"], row["text"][slice(*row["spans"][0])], *row["labels"]) for row in read_rows(rows)]
        csv.writer(stream).writerows([("text", "place", "continent"), *cells])
    return path


def test_a_new_task_is_fine_tuned_scored_and_explained(world, tmp_path, monkeypatch, capsys):
    files = {name: table(world.sample / f"{name}.jsonl", tmp_path / f"{name}.csv") for name in ("train", "dev", "test")}
    out, options = tmp_path / "model", {"epochs": 4, "lr": 3e-3, "new_lr": 3e-3, **files}
    succeed("finetune", prepare=register, task="continent", init=world.bert_model, out=out, **options)
    scores = read_json(out / "metrics.json")["test"]
    assert scores["accuracy"] > 0.8
    with pytest.raises(dkplm.DkplmError, match=r"no task 'continent'\. Choose from typing"):
        dkplm.load(out)

    monkeypatch.setitem(TASKS, *next(iter(LINE.items())))
    main(["evaluate", str(out), str(files["test"])])
    assert json.loads(capsys.readouterr().out).items() >= scores.items()
    model, row = dkplm.load(out), {"text": "From Osaka we flew to Lima.", "place": "Lima"}
    prediction, explanation = model.predict(**row), model.explain(**row)
    assert prediction["label"] == "South America"
    assert explanation.prediction == prediction
    assert [mention.entity for mention in explanation.mentions] == ["osaka", "lima"]
    assert "Place: Lima\nPrediction: South America" in str(explanation)
    assert pipeline("text-classification", model=str(out))(row)["label"] == "South America"


def test_nothing_outside_a_tasks_module_imports_it_or_tests_for_its_name():
    modules, found = {target.partition(":")[0] for target in TASKS.values()}, []
    for file in Path(dkplm.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                is_fault = modules & {node.module, *(f"{node.module}.{name.name}" for name in node.names)}
            else:
                is_test = isinstance(node, ast.Compare) and "task" in ast.unparse(node)
                is_fault = is_test and any(getattr(part, "value", None) in [*TASKS] for part in ast.walk(node))
            if is_fault:
                found.append(f"{file}:{node.lineno}")
    assert found == []
