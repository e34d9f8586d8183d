"""Pipelines, AutoProcessor and padded inputs give what `dkplm predict` gives."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers import (
    AutoModel,
    AutoModelForPreTraining,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoProcessor,
    AutoTokenizer,
    FeatureExtractionPipeline,
    Trainer,
    TrainingArguments,
    pipeline,
)

import dkplm
import dkplm.model
from dkplm.core.atomic import write_json
from dkplm.data.files import read_json

LONG = "From Lyon to Osaka, and then on to Lima. " * 5 + "We left Peru."
TEXTS = ["We landed in Turin on Monday.", "No names here.", LONG]
PAIR = {"text": "Lima is in Peru, far from Lyon.", "spans": [(0, 4), (11, 15)]}
TRAINING = {
    "classify": [{"text": "Lyon.", "label": label} for label in "abc"],
    "score": [{"text": "Lyon.", "text_pair": "Lima.", "label": label} for label in (1.5, 4.25)],
    "tag": [{"tokens": ["To", "South", "America"], "tags": ["O", "B-place", "I-place"]}],
    "typing": [{"text": "Lyon.", "spans": [(0, 4)], "labels": [label]} for label in "ab"],
    "relation": [PAIR | {"label": label} for label in "ab"],
    "qa": [{"question": "Where?", "context": "In Lyon.", "answers": [{"text": "Lyon", "answer_start": 3}]}],
}


@pytest.fixture(scope="module")
def models(world, tmp_path_factory):
    """A model for each task, whose random head is large enough to show a missing link."""
    folder = tmp_path_factory.mktemp("models")
    for name, rows in TRAINING.items():
        prepared = dkplm.prepare(
            "classify" if name == "score" else name, init=world.bert_model, train=rows, max_length=32
        )
        torch.nn.init.normal_(prepared.model.classifier.weight, std=0.5)
        prepared.save(folder / name)
    return {name: str(folder / name) for name in TRAINING}


def close(value):
    return pytest.approx(value, abs=1e-5)


def test_the_text_classification_pipeline(models):
    model, classify = dkplm.load(models["classify"]), pipeline("text-classification", model=models["classify"])
    expected = model.predict_many(TEXTS)
    assert expected[0]["probabilities"] != close(model.predict(TEXTS[0], mentions=[])["probabilities"])
    best = [{"label": one["label"], "score": close(one["probability"])} for one in expected]
    assert classify(TEXTS, batch_size=2, truncation=True) == best
    assert list(classify(iter(TEXTS))) == best
    assert (classify(TEXTS[0]), classify([])) == (best[:1], [])
    every = classify(LONG, top_k=None)
    assert {one["label"]: one["score"] for one in every} == close(expected[2]["probabilities"])
    with pytest.raises(dkplm.DkplmError, match="has no option function_to_apply"):
        classify(LONG, function_to_apply="none")

    pair = {"text": TEXTS[0], "text_pair": "We left Peru."}
    score = dkplm.load(models["score"]).predict(**pair)["score"]
    assert pipeline("sentiment-analysis", model=models["score"])(pair)["score"] == close(score)
    assert pipeline("text-classification", model=models["relation"])(PAIR)["score"] == close(
        dkplm.load(models["relation"]).predict(**PAIR)["probability"]
    )
    with pytest.raises(dkplm.DkplmError, match="fine-tuned for tag, which is not text-classification"):
        pipeline("text-classification", model=models["tag"])


def test_the_token_classification_pipeline(models):
    expected = dkplm.load(models["tag"]).predict(LONG)
    model, tokenizer = (
        AutoModelForTokenClassification.from_pretrained(models["tag"]),
        AutoTokenizer.from_pretrained(models["tag"]),
    )
    tag = pipeline("ner", model=model, tokenizer=tokenizer)
    words = tag(LONG, ignore_labels=[])
    assert [(LONG[word["start"] : word["end"]], word["entity"]) for word in words] == list(
        zip(expected["words"], expected["tags"], strict=True)
    )
    assert [word["score"] for word in words] == close(expected["probabilities"])
    spans = [
        (one["start"], one["end"], one["entity_group"], one["entity_id"])
        for one in tag(LONG, aggregation_strategy="simple")
    ]
    assert spans == [(one["start"], one["end"], one["type"], one["entity"]) for one in expected["spans"]] != []
    assert [word["word"] for word in tag(["to", "New York"], is_split_into_words=True, ignore_labels=[])] == [
        "to",
        "New York",
    ]


def test_the_feature_extraction_pipeline(world):
    model, extract = dkplm.load(world.roberta_model), pipeline("feature-extraction", model=str(world.roberta_model))
    for text, states in zip(TEXTS * 20, extract(TEXTS * 20, return_tensors=True), strict=True):
        torch.testing.assert_close(states[0, 1:-1], model.embed(text).tokens, atol=1e-4, rtol=0)
    assert len(extract("Lyon")[0]) == len(AutoTokenizer.from_pretrained(world.roberta_model)("Lyon").input_ids)


def test_importing_changes_nothing_of_the_pipelines_and_loading_leaves_their_registry(world):
    program = f"""
import copy, sys
from transformers import Pipeline, pipeline
from transformers.pipelines import PIPELINE_REGISTRY
registry, members = copy.deepcopy(PIPELINE_REGISTRY.supported_tasks), dict(vars(Pipeline))
import dkplm.model
assert (PIPELINE_REGISTRY.supported_tasks, dict(vars(Pipeline))) == (registry, members)
assert not {{"dkplm.storage", "dkplm.pretraining", "dkplm.tasks", "dkplm.inference"}} & set(sys.modules)
assert pipeline("feature-extraction", model={str(world.bert_model)!r}).loaded.graph
assert PIPELINE_REGISTRY.supported_tasks == registry
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_pipeline_class_that_is_called_directly_links_too(models):
    model = AutoModelForSequenceClassification.from_pretrained(models["classify"])
    expected = dkplm.load(models["classify"]).predict(TEXTS[0])["probability"]
    assert transformers.TextClassificationPipeline(model=model)(TEXTS[0])[0]["score"] == close(expected)


def test_the_auto_class_for_pre_training_has_every_head(world):
    model, weights = AutoModelForPreTraining.from_pretrained(world.bert_model), world.bert_model / "model.safetensors"
    torch.testing.assert_close(dict(model.state_dict()), load_file(weights), atol=0, rtol=0)
    assert type(AutoModelForPreTraining.from_config(model.config)) is type(model)


def test_other_models_keep_their_own_pipeline(world):
    AutoModel.from_pretrained(world.bert_model)
    assert type(pipeline("feature-extraction", model=world.backbones["bert"])) is transformers.FeatureExtractionPipeline


def test_a_pipeline_takes_the_precision_of_predict(models, monkeypatch, tmp_path):
    monkeypatch.setattr("dkplm.core.precision.has_bf16", lambda _device: True)
    trained_in_bf16 = shutil.copytree(models["classify"], tmp_path / "model")
    write_json(trained_in_bf16 / "config.json", read_json(trained_in_bf16 / "config.json") | {"precision": "bf16"})
    options = {"model": str(trained_in_bf16)}
    assert pipeline("text-classification", **options).dtype == torch.bfloat16
    assert pipeline("text-classification", dtype=torch.float32, **options).dtype == torch.float32
    handed = AutoModelForSequenceClassification.from_pretrained(trained_in_bf16)
    assert pipeline("text-classification", model=handed, tokenizer=options["model"]).dtype == torch.float32
    handed = AutoModelForSequenceClassification.from_pretrained(trained_in_bf16, dtype="auto")
    [found] = pipeline("text-classification", model=handed, tokenizer=options["model"])(TEXTS[0])
    assert (found["score"], handed.dtype) == (
        dkplm.load(trained_in_bf16).predict(TEXTS[0])["probability"],
        torch.float32,
    )


def test_a_pipeline_class_takes_its_model_by_position(models):
    model, tokenizer = AutoModel.from_pretrained(models["classify"]), AutoTokenizer.from_pretrained(models["classify"])
    expected = pipeline("feature-extraction", model=str(models["classify"]))(TEXTS[0])
    assert FeatureExtractionPipeline(model, tokenizer)(TEXTS[0]) == expected


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("classify", TEXTS),
        ("typing", [{"text": text, "spans": [(5, 9)]} for text in TEXTS]),
        ("relation", [PAIR, PAIR | {"spans": [(26, 30), (0, 4)]}]),
    ],
)
def test_the_processor_and_a_classifier(models, name, rows):
    inputs = AutoProcessor.from_pretrained(models[name])(rows)
    logits = AutoModelForSequenceClassification.from_pretrained(models[name])(**inputs).logits
    found = logits.sigmoid() if name == "typing" else logits.softmax(1)
    assert found.tolist() == [
        close(list(one["probabilities"].values())) for one in dkplm.load(models[name]).predict_many(rows)
    ]


def test_the_processor_and_a_tagger(models):
    inputs = AutoProcessor.from_pretrained(models["tag"])(TEXTS, padding="max_length")
    model = AutoModelForTokenClassification.from_pretrained(models["tag"])
    words = inputs["readout_mask"].bool()
    output = model(**inputs, labels=torch.where(words, 0, -100))
    assert output.logits.shape == (len(inputs["input_ids"]), 32, 3)
    expected = [value for one in dkplm.load(models["tag"]).predict_many(TEXTS) for value in one["probabilities"]]
    assert output.logits[words].softmax(1).amax(1).tolist() == close(expected)
    assert output.loss.item() == close(-output.logits[words].log_softmax(1)[:, 0].mean().item())


def test_the_processor_and_question_answering(models):
    contexts, question = ["Lima.", "Lyon"], "Where is Peru?"
    inputs = AutoProcessor.from_pretrained(models["qa"])(contexts, question=[question] * 2)
    output = AutoModelForQuestionAnswering.from_pretrained(models["qa"])(**inputs)
    starts, ends = output.start_logits.softmax(1)[:, 1:], output.end_logits.softmax(1)[:, 1:]
    expected = [dkplm.load(models["qa"]).predict(context, question=question)["probability"] for context in contexts]
    assert (starts[:, :, None] * ends[:, None]).triu().amax((1, 2)).tolist() == close(expected)


def test_padded_inputs_give_padded_outputs(world):
    encoder, model = AutoModel.from_pretrained(world.bert_model), dkplm.load(world.bert_model)
    inputs = AutoProcessor.from_pretrained(world.bert_model)(TEXTS[:2])
    output, expected = encoder(**inputs), model.embed(TEXTS[0])
    torch.testing.assert_close(output.last_hidden_state[0, 1 : 1 + len(expected.tokens)], expected.tokens)
    torch.testing.assert_close(output.entity_hidden_state[inputs["entity_ids"] >= 0], expected.entities)
    for side in ("left", "right"):
        plain = AutoTokenizer.from_pretrained(world.bert_model, padding_side=side)(
            TEXTS[:2], padding=True, return_tensors="pt"
        )
        states = encoder(plain.input_ids, plain.attention_mask)[0]
        assert not states[plain.attention_mask == 0].any()
        for text, row, mask in zip(TEXTS, states, plain.attention_mask.bool(), strict=False):
            torch.testing.assert_close(row[mask][1:-1], model.embed(text, mentions=[]).tokens)


def test_trainer_fine_tunes_a_new_head_on_the_processors_rows(world, tmp_path):
    processor = AutoProcessor.from_pretrained(world.bert_model)
    model = AutoModelForSequenceClassification.from_pretrained(world.bert_model, num_labels=2)
    inputs = processor(["We saw Lyon.", "We saw Lima."] * 4)
    rows = [{name: value[at] for name, value in inputs.items()} | {"labels": at % 2} for at in range(8)]
    arguments = TrainingArguments(tmp_path, learning_rate=3e-3, max_steps=25, use_cpu=True)
    Trainer(model, arguments, train_dataset=rows, processing_class=processor).train()
    saved = AutoModelForSequenceClassification.from_pretrained(tmp_path / "checkpoint-25")
    assert saved(**inputs).logits.argmax(1).tolist() == [0, 1] * 4
    assert (
        AutoModelForTokenClassification.from_pretrained(world.bert_model)(**inputs).logits.shape[:2]
        == inputs["input_ids"].shape
    )


def test_a_released_model_works_in_a_pipeline(tmp_path):
    subprocess.run(["tar", "-xf", Path(__file__).parents[1] / "released/formats-1.tar.xz", "-C", tmp_path], check=True)
    row = {"text": "We saw Bigtown.", "spans": [(7, 14)]}
    scores = pipeline("text-classification", model=str(tmp_path / "model"))(row, top_k=None)
    assert {one["label"]: one["score"] for one in scores} == pytest.approx(
        dkplm.load(tmp_path / "model").predict(**row)["probabilities"], abs=1e-7
    )
