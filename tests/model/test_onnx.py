"""Every export checks itself on other shapes than it was traced with, so making one is a test already."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
from transformers import AutoModel

import dkplm
from dkplm.cli.main import main
from dkplm.core.errors import DkplmError
from dkplm.data.files import read_json
from dkplm.inference.export import folder as conversion
from dkplm.inference.export import tracing, weights
from dkplm.tasks.loaded_model import LoadedModel
from tests.tasks.test_loaded_model import ROWS
from tests.world import randomise_knowledge, write_rows

QUESTIONS = ["Which country is Lyon in?", "What lies in Japan and in Asia?", "How are you?"]
SHORT = "Lyon is in France."


def assert_alike(found, wanted, tolerance=1e-4):
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        found, wanted = [found[key] for key in wanted], list(wanted.values())
    if isinstance(wanted, list | tuple):
        for one, other in zip(found, wanted, strict=True):
            assert_alike(one, other, tolerance)
    else:
        assert found == (pytest.approx(wanted, abs=tolerance) if isinstance(wanted, float) else wanted)


def assert_embeds_alike(exported, original):
    for text in (SHORT * 40, "Nothing."):
        found, wanted = exported.embed(text), original.embed(text)
        np.testing.assert_allclose(found.tokens, wanted.tokens, atol=1e-4)
        np.testing.assert_allclose(found.entities, wanted.entities, atol=1e-4)


def fine_tuned(world, folder, task, family, **options):
    numbers = ("n",) * (task == "classify")
    options |= {"graph": world.graph.path} if options.get("knowledge") != "none" else {}
    prepared = dkplm.prepare(
        task, init=world.backbones[family], train=ROWS[task], max_length=24, numeric_columns=numbers, **options
    )
    randomise_knowledge(prepared.model)
    prepared.save(folder)
    return folder


@pytest.fixture(scope="module")
def pre_trained(world, tmp_path_factory):
    """A model that asks and names pairs, and its export."""
    folder = tmp_path_factory.mktemp("onnx")
    LoadedModel(world.model(shards=world.question_shards())[0], "model").write(folder / "model")
    main(["export", str(folder / "model"), "--onnx", "--out", str(folder / "export")])
    return folder / "model", folder / "export"


@pytest.mark.parametrize(
    ("task", "family", "options"),
    [
        ("relation", "roberta", {"scorer": "paper", "hops": 3}),
        ("qa", "modernbert-with-biases", {"knowledge": "mean", "hops": 1, "max_neighbours": 0}),
        ("tag", "distilbert", {"knowledge": "static"}),
        ("classify", "xlm-roberta", {"knowledge": "none"}),
        ("classify", "bert", {"knowledge": "static", "text_layers": 1}),
    ],
)
def test_an_export_predicts_as_its_model_does(world, tmp_path, task, family, options):
    dkplm.export(fine_tuned(world, tmp_path / "model", task, family, **options), tmp_path / "export", onnx=True)
    original, exported = dkplm.load(tmp_path / "model", precision="fp32"), dkplm.load(tmp_path / "export")
    for rows in (ROWS[task] * 3, ROWS[task][1:]):
        assert_alike(exported.predict_many(rows), original.predict_many(rows))
    assert_alike(exported.evaluate(ROWS[task]), original.evaluate(ROWS[task]))
    assert_embeds_alike(deepcopy(exported), deepcopy(original))
    if original.config.subgraph_hops:
        assert_alike(exported.fill("Lyon is in [MASK]."), original.fill("Lyon is in [MASK]."))


def test_a_pre_trained_export_asks_extracts_and_explains_from_threads(pre_trained):
    original, exported = map(dkplm.load, pre_trained)
    uses = [
        lambda model: model.ask_many(QUESTIONS),
        lambda model: model.fill("Lyon is in [MASK]."),
        lambda model: list(model.extract(SHORT, threshold=0)),
        lambda model: model.explain(SHORT).to_json(),
    ] * 3
    with ThreadPoolExecutor(4) as pool:
        assert_alike(list(pool.map(lambda use: use(exported), uses)), [use(original) for use in uses])
    assert uses[2](exported)
    assert_embeds_alike(exported, original)


def test_commands_run_and_update_an_export_with_neither_torch_nor_transformers(world, pre_trained, tmp_path):
    (tmp_path / "new.tsv").write_text("lyon\ttwinned_with\tosaka\n", encoding="utf-8")
    (tmp_path / "text.txt").write_text(SHORT, encoding="utf-8")
    write_rows(tmp_path / "rows.jsonl", [{"question": QUESTIONS[0], "answers": ["France"]}])
    model, export = map(str, pre_trained)
    commands = [
        ["graph", "update", export, "--add", "new.tsv", "--out", "new"],
        *(["ask", "new", QUESTIONS[0]], ["fill", "new", "Lyon is in [MASK]."], ["explain", "new", SHORT]),
        *(["extract", "new", "text.txt"], ["evaluate", "new", "rows.jsonl"]),
    ]
    program = f"""
import os, sys
from dkplm.cli.main import main
for command in {commands}:
    main(command)
assert not {{"torch", "transformers"}} & sys.modules.keys()
assert os.environ["ORT_DISABLE_TELEMETRY"]
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "twinned" in done.stdout
    # The new relation has a key, with no new export.
    original = dkplm.load(model, graph=tmp_path / "new/graph")
    for exported in (dkplm.load(tmp_path / "new"), dkplm.load(export, graph=tmp_path / "new/graph")):
        assert_alike(exported.explain(SHORT).to_json(), original.explain(SHORT).to_json())
        assert_alike(exported.ask_many(QUESTIONS), original.ask_many(QUESTIONS))


def test_what_an_export_cannot_do_is_refused_and_so_is_damage(pre_trained, tmp_path):
    model, export = pre_trained
    for needs_weights in (
        lambda: AutoModel.from_pretrained(export),
        lambda: dkplm.prepare("tag", init=export, train=ROWS["tag"]),
        lambda: dkplm.export(export, tmp_path / "again"),
    ):
        with pytest.raises(DkplmError, match="holds no PyTorch weights"):
            needs_weights()
    for options in ({"device": "cuda"}, {"precision": "bf16"}):
        with pytest.raises(DkplmError, match="runs on the CPU in fp32"):
            dkplm.load(export, **options)
    with pytest.raises(DkplmError, match="are for an export with --onnx"):
        dkplm.export(model, tmp_path / "again", precision="int8")

    opened = dkplm.load(copy := shutil.copytree(export, tmp_path / "copy"))
    (copy / "states.onnx").write_bytes(b"")
    with pytest.raises(DkplmError, match=r"states\.onnx: is damaged"):
        dkplm.load(copy)
    shutil.copyfile(export / "states.onnx", copy / "states.onnx")
    for file in copy.glob("*.onnx*"):
        file.unlink()
    assert_embeds_alike(opened, dkplm.load(export))


def test_an_exports_card_shows_only_what_it_can_do(world, pre_trained, tmp_path):
    dkplm.export(world.bert_model, tmp_path / "plain", onnx=True)
    asking, plain = ((folder / "README.md").read_text() for folder in (pre_trained[1], tmp_path / "plain"))
    assert "dkplm ask MODEL" in asking and "model.embed(" in plain
    assert not any(words in asking + plain for words in ("finetune", "pipeline_tag"))


def test_a_model_that_is_copied_over_an_export_is_the_one_that_loads(pre_trained, tmp_path):
    model, export = pre_trained
    for source, has_weights in ((export, False), (model, True), (export, False)):
        shutil.copytree(source, tmp_path, dirs_exist_ok=True)
        assert hasattr(dkplm.load(tmp_path).network, "model") == has_weights


def test_an_export_that_differs_from_its_model_is_not_written(world, tmp_path, monkeypatch):
    model = fine_tuned(world, tmp_path / "model", "tag", "bert", knowledge="none")
    monkeypatch.setitem(tracing.SPELLINGS, tracing.attention, lambda qkv, *_, **__: qkv[:, 2])
    with pytest.raises(DkplmError, match="gives other results than the model"):
        dkplm.export(model, tmp_path / "export", onnx=True)
    assert not (tmp_path / "export").exists()


def test_int8_is_chosen_only_where_it_is_measured_to_be_safe(world, tmp_path, monkeypatch):
    model = fine_tuned(world, tmp_path / "model", "typing", "bert", knowledge="static")
    monkeypatch.setattr(weights, "SMALLEST_QUANTISED", 0)
    # Tracing takes most of the time.
    graphs, trace_all = [], conversion._trace_all
    monkeypatch.setattr(
        conversion, "_trace_all", lambda *given: (graphs or graphs.append(trace_all(*given)) or graphs)[0]
    )

    def export(name, **options):
        dkplm.export(model, tmp_path / name, onnx=True, **options)
        return read_json(tmp_path / name / "onnx.json")

    chosen = export("quiet")
    assert chosen["int8"] == ["task"]
    assert 0 < chosen["measured"]["task"]["noise"] < conversion.MOST_NOISE
    rounded, rows = dkplm.load(tmp_path / "quiet"), [*ROWS["typing"], {"text": "Lima", "spans": [[0, 4]]}]
    assert_alike(rounded.predict_many(rows), dkplm.load(model, precision="fp32").predict_many(rows), 0.01)
    assert_alike(rounded.predict_many(rows), [rounded.predict_many([row])[0] for row in rows], 1e-6)

    monkeypatch.setattr(conversion, "MOST_NOISE", chosen["measured"]["task"]["noise"] / 2)
    assert export("noisy")["int8"] == []
    assert export("few", dev=write_rows(tmp_path / "few.jsonl", ROWS["typing"]))["int8"] == []
    dev = write_rows(tmp_path / "dev.jsonl", ROWS["typing"] * (conversion.FEWEST_ROWS // 2))
    assert export("scored", dev=dev)["int8"] == ["task"]
    scores = iter([0.8, 0.794] * 2)
    monkeypatch.setattr(conversion, "_score", lambda *_: (next(scores), conversion.FEWEST_ROWS))
    assert export("worse", dev=dev)["int8"] == []
    assert export("forced", dev=dev, precision="int8")["int8"] == ["states", "task"]
