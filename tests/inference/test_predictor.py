import gzip
import json
import subprocess
import sys

import datasets
import pandas as pd
import pytest
import torch
from huggingface_hub import ModelCard
from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments

import dkplm
from dkplm.cli.main import main
from dkplm.inference.loading import choose_kernels
from dkplm.tasks.featuriser import CHUNK_ROWS
from dkplm.training import self_check
from dkplm_kernels import KernelMismatchError
from tests.world import read_rows, write_rows

TEXT, SPAN = "We landed in Turin on Monday.", (13, 18)
REVIEWS = {
    "text": ["Well, Lyon was fine.", "Sadly, Lima had rain.", "Yes, we liked Osaka."],
    "label": ["good", "bad", "good"],
}


def test_predictions_come_from_text_and_spans(typer):
    model = dkplm.load(typer)
    prediction = model.predict(TEXT, spans=[SPAN])
    assert prediction["labels"] == ["Europe"]
    assert list(prediction["probabilities"]) == ["Africa", "Asia", "Europe", "South America"]
    relinked = model.predict(TEXT, spans=[SPAN], mentions=[{"start": 13, "end": 18, "entity": "sapporo"}])
    assert relinked["labels"] == ["Asia"]
    with pytest.raises(dkplm.DkplmError, match="outside its text of 29 characters"):
        model.predict(TEXT, spans=[(13, 99)])


def test_predict_writes_a_line_a_row_with_its_id_and_overwrites_nothing(world, typer, tmp_path, capsys):
    rows = [
        {"id": f"r{at}\ud83c", "text": row["text"], "spans": row["spans"]}
        for at, row in enumerate(read_rows(world.sample / "test.jsonl"))
    ]
    command = [
        "predict",
        str(typer),
        str(write_rows(tmp_path / "in.jsonl", rows * 3)),
        "--out",
        str(tmp_path / "out.jsonl"),
    ]
    main(command)
    predictions = read_rows(tmp_path / "out.jsonl")
    assert [row["id"] for row in predictions] == [row["id"] for row in rows * 3]
    assert predictions[-1]["probabilities"] == pytest.approx(
        dkplm.load(typer).predict(**rows[-1])["probabilities"], abs=1e-5
    )
    with pytest.raises(SystemExit, match="already exists"):
        main(command)
    main([*command[:-1], str(packed := tmp_path / "out.jsonl.gz")])
    assert gzip.decompress(packed.read_bytes()) == (tmp_path / "out.jsonl").read_bytes()
    main(["evaluate", str(typer), str(world.sample / "test.jsonl")])
    assert (
        json.loads(capsys.readouterr().out).items() >= json.loads((typer / "metrics.json").read_text())["test"].items()
    )


def test_embeddings_cover_every_token_and_mention_of_a_long_text(world):
    model, text = dkplm.load(world.roberta_model), "From Lyon to Kraków. " * 12
    embeddings = model.embed(text)
    assert embeddings.tokens.shape == (len(embeddings.offsets), 32)
    assert len(embeddings.offsets) > model.config.max_tokens
    assert [text[mention.start : mention.end] for mention in embeddings.mentions] == ["Lyon", "Kraków"] * 12
    assert embeddings.entities.shape == (24, 20)
    assert not torch.allclose(model.embed(text, mentions=[]).tokens, embeddings.tokens, atol=1e-3)


def test_a_backbone_is_not_taken_for_a_model(world):
    with pytest.raises(dkplm.DkplmError, match="is a plain backbone"):
        dkplm.load(world.backbones["bert"])


def test_trainer_fine_tunes_with_our_collator(world, tmp_path):
    prepared = dkplm.prepare(
        "typing", init=world.bert_model, train=world.sample / "train.jsonl", at_least_one_label=True
    )
    arguments = TrainingArguments(
        tmp_path / "trainer", learning_rate=3e-3, num_train_epochs=6, per_device_train_batch_size=32, use_cpu=True
    )
    trainer = Trainer(
        prepared.model,
        arguments,
        prepared.collator,
        prepared.train_dataset,
        prepared.dataset(world.sample / "dev.jsonl"),
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < 0.7 * before
    prepared.save(tmp_path / "model")
    assert dkplm.load(tmp_path / "model").evaluate(world.sample / "test.jsonl")["micro_f1"] > 0.7
    inputs = prepared.collator(prepared.train_dataset[:3])
    reloaded = AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    assert torch.equal(reloaded(**inputs).logits, prepared.model.eval()(**inputs).logits)


@pytest.fixture(scope="module")
def classifier(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier") / "model"
    dkplm.prepare("classify", init=world.bert_model, train=pd.DataFrame(REVIEWS)).save(folder)
    return folder


def test_rows_in_memory_give_what_a_file_gives(world, classifier, tmp_path):
    model, rows = dkplm.load(classifier), pd.DataFrame(REVIEWS).to_dict("records")
    file = write_rows(tmp_path / "rows.jsonl", rows)
    predictions, accuracy = model.predict_many(file), model.evaluate(file)["accuracy"]
    numbered = datasets.Dataset.from_dict(REVIEWS).class_encode_column("label")
    for source in (lambda: rows, lambda: iter(rows), lambda: pd.DataFrame(REVIEWS), lambda: numbered):
        assert (model.predict_many(source()), model.evaluate(source())["accuracy"]) == (predictions, accuracy)
        prepared = dkplm.prepare("classify", init=world.bert_model, train=source())
        assert prepared.model.config.id2label == {0: "bad", 1: "good"}
        assert len(prepared.train_dataset) == len(prepared.dataset(source())) == 3
    assert model.predict_many(REVIEWS["text"]) == predictions
    assert model.predict_many(pd.DataFrame({"a": "x", "b": REVIEWS["text"]}), text_columns=["b"]) == predictions
    assert model.predict_many([]) == []


def test_predict_takes_plain_lines_and_named_columns(classifier, tmp_path, capsys):
    (tmp_path / "lines.txt").write_text("\n".join(REVIEWS["text"]))
    pd.DataFrame({"a": "Some other words.", "b": REVIEWS["text"]}).to_csv(tmp_path / "table.dat", index=False)
    for file, *flags in (["lines.txt"], ["table.dat", "--format", "csv", "--text-columns", "b"]):
        main(["predict", str(classifier), str(tmp_path / file), *flags])
        found = list(map(json.loads, capsys.readouterr().out.splitlines()))
        assert found == dkplm.load(classifier).predict_many(REVIEWS["text"])


def test_prediction_reads_only_a_chunk_ahead(classifier):
    texts = iter(["Lyon."] * 20 * CHUNK_ROWS)
    next(dkplm.load(classifier).predict_stream(texts))
    assert len(list(texts)) >= 18 * CHUNK_ROWS


WITHOUT_LINUX_PACKAGES = """
import sys
sys.modules.update(triton=None, deepspeed=None)
from dkplm.cli.main import main

model, bad, good = sys.argv[1:]
for command in ("predict", "evaluate"):
    try:
        main([command, model, bad])
    except SystemExit as error:
        print(error, "torch" in sys.modules)
main(["predict", model, good])
try:
    main(["finetune", "--task", "classify", "--init", model, "--train", good, "--out", good + ".out"])
except SystemExit as error:
    print(error)
main(["explain", model, "We left Peru."])
print("transformers.pipelines" in sys.modules)
from transformers import pipeline
print(pipeline("text-classification", model=model)("We left Peru."))
"""


def test_a_bad_first_row_comes_before_torch_and_prediction_needs_no_triton_or_deepspeed(classifier, tmp_path):
    files = (
        write_rows(tmp_path / "bad.jsonl", [{"text": 5, "label": "good"}]),
        write_rows(tmp_path / "good.jsonl", [{"text": "We left Peru."}]),
    )
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_LINUX_PACKAGES, classifier, *files], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    lines, expected = done.stdout.splitlines(), dkplm.load(classifier).predict("We left Peru.")
    assert all("bad.jsonl, line 1" in line and line.endswith("False") for line in lines[:2])
    assert json.loads(lines[2])["probabilities"] == pytest.approx(expected["probabilities"])
    assert "training needs DeepSpeed" in lines[3]
    assert ("Lima" in done.stdout, lines[-2], expected["label"] in lines[-1]) == (True, "False", True)


EVERY_USE = """
import sys
import dkplm

run, typer, out = sys.argv[1:]
dkplm.export(run, out)
pretrained, text = dkplm.load(out), "Lima is in Peru."
assert dkplm.load(typer).predict(text, spans=[(0, 4)])["labels"]
assert pretrained.embed(text).mentions and pretrained.explain(text).mentions
assert pretrained.fill("Lima is in [MASK].") and list(pretrained.extract(text, threshold=0))
dkplm.prepare("classify", init=out, train=[{"text": text, "label": label} for label in "ab"]).save(out + "-2")
assert "deepspeed" not in sys.modules
"""


def test_only_training_imports_deepspeed_even_where_it_is_installed(typer, tmp_path):
    command = [sys.executable, "-c", EVERY_USE, typer.parent / "run", typer, tmp_path / "exported"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("name", "pipeline"), [("classifier", "text-classification"), ("typer", None)])
def test_the_card_names_a_pipeline_only_if_it_takes_plain_text(request, name, pipeline):
    assert ModelCard.load(request.getfixturevalue(name) / "README.md").data.pipeline_tag == pipeline


def test_prediction_falls_back_to_the_reference_where_a_kernel_fails_its_check(world, monkeypatch, caplog):
    def mismatch(*_):
        raise KernelMismatchError("The norm differs.")

    config = dkplm.load(world.bert_model, device="cpu").config
    config.kernel = "triton"
    monkeypatch.setattr(self_check, "check_add_norm", mismatch)
    choose_kernels(config, torch.device("cpu"), torch.float32)
    assert config.kernel == "reference"
    assert "The norm differs. Predicting with" in caplog.text
