from dataclasses import replace
from itertools import count, cycle, islice

import numpy as np
import pytest
import torch
from transformers import Trainer, TrainingArguments

import dkplm
from dkplm.core.errors import DkplmError
from dkplm.model import encoder
from dkplm.model.scorers import relation_keys
from dkplm.model.task_heads import TaskOutput
from dkplm.tasks import loaded_model, preparation
from dkplm.tasks.featuriser import CHUNK_ROWS

TEXT = "From Lyon to Osaka " + "in the rain " * 6
ROWS = {
    "classify": [{"text": TEXT, "n": 1, "label": "a"}, {"text": "", "n": 2, "label": "b"}],
    "typing": [{"text": TEXT, "spans": [[5, 9]], "labels": labels} for labels in (["a", "b"], [])],
    "relation": [{"text": TEXT, "spans": [[5, 9], [13, 18]], "label": label} for label in "ab"],
    "tag": [{"text": TEXT, "tags": ["O", "B-city"] * 2 + ["O"] * 18}, {"tokens": [], "tags": []}],
    "qa": [{"question": "To?", "context": context, "answer": "Osaka"} for context in (TEXT, "Osaka")],
}


@pytest.fixture(scope="module")
def prepare(world):
    def prepare(task):
        numbers = ("n",) * (task == "classify")
        return dkplm.prepare(task, init=world.bert_model, train=ROWS[task], max_length=16, numeric_columns=numbers)

    return prepare


@pytest.fixture(scope="module")
def make(prepare):
    return lambda task: dkplm.Predictor(prepare(task).model.eval(), task)


def tensors(inputs):
    found = [inputs[name] for name in sorted(inputs) if name != "batch"]
    inputs["batch"].map(found.append)
    return found


@pytest.mark.parametrize("task", ROWS)
def test_rows_prepared_by_workers_give_the_batches_and_scores_of_rows_in_memory(make, task, monkeypatch):
    monkeypatch.setattr(preparation, "CHUNK_ROWS", 3)
    monkeypatch.setattr(preparation, "usable_cores", lambda: 2)
    model, records = make(task), ROWS[task] * 7
    rows = model.task.read(records)
    items = model.encode(rows)
    for item in items:
        model.task.label(item)
    stored, _ = preparation.Preparation(model, scored=False).open(records)
    inputs = model.collator(loaded_model.windows_of(items))
    torch.testing.assert_close(tensors(model.collator(stored[:])), tensors(inputs))

    whole, tallies = model.predictions(items), model.tallies(items, model.model(**inputs).logits.detach())
    monkeypatch.setattr(model.network, "batch_tokens", 20)
    assert list(map(model.task.verdict, model.predict_rows(rows))) == list(map(model.task.verdict, whole))
    expected = model.task.scores(np.array(tallies, np.float64))
    assert model.evaluate(records).items() >= expected.items()


def test_a_workers_error_names_its_row(make, monkeypatch):
    monkeypatch.setattr(preparation, "CHUNK_ROWS", 2)
    monkeypatch.setattr(preparation, "usable_cores", lambda: 2)
    with pytest.raises(DkplmError, match="row 11: has no label"):
        make("relation").evaluate([*ROWS["relation"] * 5, ROWS["relation"][0] | {"label": None}])


def test_evaluation_reports_links_and_labels_that_train_lacks(make):
    rows = [
        {"text": text, "n": 1, "label": label} for text, label in [("Lyon or Osaka", "new"), ("a b", "new"), ("c", "-")]
    ]
    scores = make("classify").evaluate(rows)
    expected = {"rows": 2, "rows_unlabelled": 1, "labels_not_in_train": {"new": 2}}
    expected |= {"share_of_rows_linked": 0.5, "links_per_1000_words": 400}
    assert (scores["accuracy"], scores["data"].items() >= expected.items()) == (0, True)
    assert "share_of_mentions_in_graph" not in scores["data"]


def test_prediction_streams_an_endless_source(make):
    model, taken = make("classify"), count()
    records = ({"text": "a", "n": 1, "id": next(taken)} for _ in cycle("x"))
    assert [found["id"] for found in islice(model.predict_stream(records), 2)] == [0, 1]
    assert next(taken) <= CHUNK_ROWS + 1


def test_a_taggers_spans_carry_their_entities(make, monkeypatch):
    model = make("tag")
    logits = torch.eye(3)[[model.task.label_ids[tag] for tag in ["O", "B-city"] * 2]]
    monkeypatch.setattr(model.model, "forward", lambda **_: TaskOutput(logits=logits))
    found = model.predict("To Lyon or zzz")
    assert [(span["text"], span["entity"]) for span in found["spans"]] == [("Lyon", "lyon"), ("zzz", None)]


@pytest.mark.parametrize("processes", ["1", "2"])
def test_trainer_scores_every_word_at_any_batch_size(prepare, tmp_path, monkeypatch, processes):
    model = prepare("tag")
    with monkeypatch.context() as patch:
        patch.setenv("WORLD_SIZE", processes)
        dataset = model.dataset([{"tokens": ["to", "a", "city"], "tags": ["O", "O", "B-city"]}] * 3)
    for size in (2, 8):
        arguments = TrainingArguments(tmp_path, per_device_eval_batch_size=size, disable_tqdm=True, use_cpu=True)
        result = Trainer(model.model, arguments, model.collator).predict(dataset)
        assert (len(result.predictions), result.label_ids.tolist()) == (9, [2, 2, 0] * 3)


def test_constants_are_kept_between_predictions_until_the_weights_or_the_graph_change(make, monkeypatch):
    model, made = make("relation"), []
    monkeypatch.setattr(encoder, "relation_keys", lambda *given: made.append(1) or relation_keys(*given))

    def predicts_anew():
        found, count = model.predict_many(ROWS["relation"]), len(made)
        assert found == dkplm.Predictor(model.model, "new").predict_many(ROWS["relation"])
        del made[count:]
        return found

    first = predicts_anew()
    assert (predicts_anew(), len(made)) == (first, 1)
    weights = model.encoder.embeddings.word.weight, model.encoder.layers[0].intermediate.weight
    with torch.no_grad():
        for weight in weights:
            weight.normal_()
    assert predicts_anew() != first
    # As DeepSpeed's optimizer does, this leaves the weights' versions as they are.
    model.model.train()
    for weight in weights:
        weight.data.normal_()
    model.model.eval()
    predicts_anew()
    model.encoder.vectors = replace(model.encoder.vectors, relation=-model.encoder.vectors.relation)
    predicts_anew()
    assert len(made) == 4
