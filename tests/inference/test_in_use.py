"""A loaded model under threads, long texts and ids that its graph lacks."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import pipeline

import dkplm
from dkplm.linker import Linker
from dkplm.tasks.features.links import VOTERS, RowLinker, best_links
from dkplm.tasks.preparation import Preparation
from dkplm.tasks.rows import Row
from dkplm.text.document import Document, Mention

TEXTS = ["Lyon is a city in France.", "Lima lies far from Osaka, Paris and Japan.", "Oslo? No, Turin."]
UNKNOWN = {"text": "Lima and Paris.", "spans": [(0, 4)], "mentions": [{"start": 0, "end": 4, "entity": "Q2868"}]}


def test_every_call_gives_from_several_threads_what_it_gives_alone(world, typer):
    def calls_of_fresh_models():
        tuned, trained = dkplm.load(typer), dkplm.load(world.bert_model)
        classify, linker = pipeline("text-classification", model=str(typer)), Linker(world.graph)
        return [
            lambda text: tuned.explain(text).to_json(),
            lambda text: trained.explain(text).to_json(),
            lambda text: tuned.predict(text, spans=[(0, 4)]),
            lambda text: tuned.evaluate([{"text": text, "spans": [(0, 4)], "labels": ["Europe"]}]),
            lambda text: trained.embed(text).tokens.tolist(),
            lambda text: trained.fill(f"{text} Lyon is in [MASK]."),
            lambda text: list(trained.extract(text, threshold=0)),
            lambda text: trained.tokenizer.encode([text])[0].ids.tolist(),
            lambda text: linker.link([text]),
            lambda text: classify({"text": text, "spans": [(0, 4)]}),
        ]

    def run(mapping):
        jobs = [(call, text) for call in calls_of_fresh_models() for text in TEXTS * 3]
        return list(mapping(lambda job: job[0](job[1]), jobs))

    alone, interval, collector = run(map), sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert run(pool.map) == alone
    finally:
        sys.setswitchinterval(interval)
    assert gc.get_threshold() == collector


def test_a_prediction_names_the_ids_that_the_graph_lacks(typer, caplog):
    lacking, plain = dkplm.load(typer).predict_many([UNKNOWN, {"text": "Lima.", "spans": [(0, 4)]}])
    assert (lacking["not_in_graph"], "not_in_graph" in plain) == (["Q2868"], False)
    assert caplog.text.count("'Q2868'") == 1


@pytest.mark.parametrize("method", ["embed", "explain", "evaluate", "extract", "fill"])
def test_so_does_every_other_call(world, typer, method, caplog):
    caplog.set_level("INFO")
    row = UNKNOWN | {"mentions": [*UNKNOWN["mentions"], {"start": 9, "end": 14, "entity": "paris"}]}
    model = dkplm.load(world.bert_model if method in ("extract", "fill") else typer)
    {
        "embed": lambda: model.embed(**row),
        "explain": lambda: model.explain(**row),
        "evaluate": lambda: model.evaluate([row | {"labels": ["Europe"]}]),
        "extract": lambda: list(model.extract(row)),
        "fill": lambda: model.fill("Lima and Paris: [MASK].", row["mentions"]),
    }[method]()
    assert caplog.text.count("'Q2868'") == 1


def test_a_long_texts_spans_are_each_compared_with_few_links(world, monkeypatch):
    sentence, repeats, overlaps, calls = "We saw Lima and zorbex. ", 600, Mention.overlaps, []
    monkeypatch.setattr(Mention, "overlaps", lambda *arguments: calls.append(None) or overlaps(*arguments))
    bounds = [(at * len(sentence) + a, at * len(sentence) + b) for at in range(repeats) for a, b in ((7, 11), (16, 22))]
    spans = [{"start": start, "end": end} for start, end in bounds]
    row = Row(place=None, texts=(Document(sentence * repeats, None),))
    RowLinker(world.graph, 0, False).link_predictions([row], [{"spans": spans}])
    assert [span["entity"] for span in spans] == ["lima", None] * repeats
    assert len(calls) < 3 * VOTERS * repeats


def test_a_long_link_is_found_past_the_short_ones_inside_it():
    whole, part = Mention(0, 30, "whole"), Mention(2, 5, "part")
    assert best_links([part, whole], [(20, 25), (2, 5), (30, 31)]) == [whole, part, None]


def test_scored_rows_of_one_text_count_as_one_document(typer):
    rows = [{"text": TEXTS[at], "spans": [(0, 4)], "labels": ["Europe"]} for at in (0, 1, 0, 2)]
    file, _ = Preparation(dkplm.load(typer), scored=True).open(rows)
    assert file.documents().tolist() == [0, 1, 0, 2]
