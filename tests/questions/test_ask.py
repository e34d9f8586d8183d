"""A model from `teach`, as its user meets it. The backbone is tiny and untrained, so the wording is plain."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import dkplm
from dkplm.api import graphs
from dkplm.cli.main import main
from dkplm.core.atomic import temporary_name
from dkplm.core.errors import DkplmError
from dkplm.demo.sample import write_backbone
from dkplm.graph.store import Graph
from dkplm.shards.reader import ShardFolder
from tests.launch import Launch, succeed
from tests.world import read_rows, write_rows

CAPITAL, TWO_HOPS = "What is the capital of Peru?", "What is the capital of the country of Lyon?"


def run(*words):
    """In a process of its own, as training leaves a process group behind."""
    launch = Launch(words[0], words=words[1:])
    return launch.wait(), launch.output


@pytest.fixture(scope="module")
def teaching(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    write_backbone(folder / "backbone", world.graph)
    files = [world.sample / "triples.tsv", "--labels", world.sample / "labels.tsv", "--backbone", folder / "backbone"]
    return folder, ["teach", *files, "--question-hops", 2, "--lr", 3e-3]


@pytest.fixture(scope="module")
def taught(teaching):
    folder, command = teaching
    codes, output = run(*command, "--questions", 22_000, "--out", folder / "model")
    assert codes == [0], output
    assert output.count("with confidence") >= 2 and not (folder / "model.work").exists()
    return folder / "model"


@pytest.fixture(scope="module")
def model(taught):
    return dkplm.load(taught)


def entities(result):
    return sorted(one["entity"] for one in result["answers"])


def test_it_answers_over_one_and_two_hops_and_counts(model):
    assert entities(model.ask(CAPITAL)) == ["lima"]
    [paris] = model.ask(TWO_HOPS)["answers"]
    assert [(fact["head"], fact["relation"], fact["tail"]) for fact in paris["facts"]] == [
        ("lyon", "country", "france"),
        ("france", "capital", "paris"),
    ]
    assert model.ask("How many cities are in Peru?")["count"] == 4
    assert entities(model.ask('What is the language of "here"?', {"here": "peru"})) == ["spanish"]


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ("Which is the largest city in Peru?", "ranking"),
        ("What is the capital of Atlantis?", "no entity"),
        ("", "no entity"),
    ],
)
def test_it_declines(model, question, reason):
    assert reason in model.ask(question)["declined"]


def test_fill_shares_the_answers_and_the_declining(model, taught, capsys):
    [lima] = model.fill("The capital of Peru is [MASK].")
    assert (lima["entity"], lima["fact"]["relation"], lima["probability"] > 0.5) == ("lima", "capital", True)
    assert model.fill("The capital of Atlantis is [MASK].") == []
    main(["fill", str(taught), "The capital of Atlantis is [MASK]."])
    assert capsys.readouterr().out == "No answer. The question names no entity of the graph.\n"


def test_a_blank_is_no_entity_even_where_the_graph_has_one_named_what(taught, tmp_path):
    (tmp_path / "add.tsv").write_text("What\tcapital\tPort Varn\nWhat Cheer\tcapital\tOssel\n")
    graphs.update(taught, tmp_path / "new", add=[tmp_path / "add.tsv"])
    model = dkplm.load(tmp_path / "new")
    assert model.ask("the capital of what")["mentions"]
    assert model.fill_many(["the capital of [MASK]", "The capital of [MASK] Cheer"]) == [[], []]
    assert [one["entity"] for one in model.fill("The capital of Peru is [MASK].")] == ["lima"]


def test_answers_follow_an_update(taught, tmp_path):
    (tmp_path / "add.tsv").write_text("peru\tcapital\tcusco\nTarvia\tcapital\tPort Varn\n")
    (tmp_path / "remove.tsv").write_text("peru\tcapital\tlima\nfrance\tcapital\tparis\n")
    graphs.update(taught, tmp_path / "new", add=[tmp_path / "add.tsv"], remove=[tmp_path / "remove.tsv"])
    changed, new, removed = dkplm.load(tmp_path / "new").ask_many(
        [CAPITAL, "What is the capital of Tarvia?", "What is the capital of France?"]
    )
    assert (entities(changed), entities(new)) == (["cusco"], ["Port Varn"])
    assert removed["declined"] == "The graph has no fact that answers this: France → capital."


def test_one_bad_row_does_not_stop_a_batch(model, taught, tmp_path):
    bad = [{"topic": "x"}, {"question": "Peru " * 600}, {"question": CAPITAL, "mentions": {"Peru": "Q419"}}, 7]
    lines = [json.dumps({"id": 1, "question": CAPITAL}), *map(json.dumps, bad), "{oops", json.dumps({"text": TWO_HOPS})]
    (tmp_path / "q.jsonl").write_text("\n".join(lines))
    main(["ask", str(taught), "--file", str(tmp_path / "q.jsonl"), "--out", str(tmp_path / "a.jsonl")])
    first, *faults, last = read_rows(tmp_path / "a.jsonl")
    assert (first["id"], entities(first), entities(last)) == (1, ["lima"], ["paris"])
    assert [f"line {number}" in one["declined"] for number, one in enumerate(faults, 2)] == [True] * 5
    assert [bool(one["declined"]) for one in model.ask_many([None, CAPITAL, {"question": 3}])] == [True, False, True]
    with pytest.raises(DkplmError, match="'Q419', an id that the graph lacks"):
        model.ask(**bad[2])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.txt", f"{CAPITAL}\n\nWell, what is the capital of Kenya?\n"),
        ("q.csv", f'ID;Question\n1;{CAPITAL}\n2;"What is the capital of Kenya?"\n'),
        ("q.tsv", f"{CAPITAL}\tLima\nWhat is the capital of [Kenya]\tNairobi\n"),
    ],
)
def test_files_as_people_save_them(model, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert list(map(entities, model.ask_many(tmp_path / name))) == [["lima"], ["nairobi"]]


def test_the_command_and_threads_give_what_one_call_gives(model, taught, capsys):
    main(["ask", str(taught), "What is the capital of it?", "--mention", "it=peru", "--json"])
    assert json.loads(capsys.readouterr().out) == model.ask("What is the capital of it?", {"it": "peru"})
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.ask, [CAPITAL, TWO_HOPS] * 8)) == [model.ask(CAPITAL), model.ask(TWO_HOPS)] * 8


def test_it_is_scored_with_no_fine_tuning(model):
    scores = model.evaluate([{"question": CAPITAL, "answers": ["Lima"]}, {"question": "", "answers": ["Lima"]}])
    assert scores == {"hits_at_1": 0.5, "set_f1": 0.5, "declined": 0.5, "data": {"rows": 2}}
    with pytest.raises(DkplmError, match="is not fine-tuned"):
        model.evaluate([{"text": CAPITAL, "label": "city"}])


def test_a_model_with_no_head_for_questions_says_so(world):
    with pytest.raises(DkplmError, match="was not trained to read questions"):
        dkplm.load(world.bert_model).ask(CAPITAL)


def test_pairs_teach_a_wording_with_no_paths_and_the_rest_is_kept(world, model, taught, tmp_path):
    facts = [line.split("\t") for line in (world.sample / "triples.tsv").read_text(encoding="utf-8").splitlines()]
    rows = [
        {"question": f"zq {head} zq", "answers": [tail]} for head, relation, tail in facts if relation == "continent"
    ]
    rows = [row for row in rows if "-" not in row["question"]]
    train, test = write_rows(tmp_path / "train.jsonl", rows[::2]), write_rows(tmp_path / "test.jsonl", rows[1::2])
    assert sum(entities(one) == row["answers"] for one, row in zip(model.ask_many(test), rows[1::2], strict=True)) < 3
    succeed("finetune", 2, task="ask", init=taught, train=train, test=test, out=tmp_path / "tuned", steps=60, lr=1e-3)
    tuned, expected = dkplm.load(tmp_path / "tuned"), {"hits_at_1": 1.0, "set_f1": 1.0, "declined": 0.0}
    assert json.loads((tmp_path / "tuned/metrics.json").read_text())["test"] == expected
    assert entities(tuned.ask(CAPITAL)) == entities(tuned.predict(CAPITAL)) == ["lima"]
    scored = [
        {"question": "Which cities are in Peru?", "answers": "Lima|Cusco|Arequipa|Iquitos|Paris|Lyon"},
        {"question": "How many cities are in Peru?", "answers": [4]},
        {"question": "What is the capital of Atlantis?", "answers": ["Lima"]},
        {"question": "What is the capital of Atlantis?", "answers": []},
    ]
    scores = tuned.evaluate(scored)
    assert [scores[name] for name in expected] == pytest.approx([3 / 4, (0.8 + 1 + 0 + 1) / 4, 2 / 4])


def test_a_backbone_with_few_positions_can_be_taught(world, tmp_path, monkeypatch):
    monkeypatch.setattr("dkplm.pretraining.job.pretrain", sys.exit)
    with pytest.raises(SystemExit):
        dkplm.teach(world.graph.path, tmp_path / "model", backbone=str(world.backbones["roberta"]), questions=20)
    assert ShardFolder(f"{tmp_path}/model.work/shards").manifest.max_length == 128


def test_teach_takes_columns_as_graph_build_does_and_notices_a_change_deep_in_its_text(world, tmp_path, monkeypatch):
    def stop(options):
        options.out.mkdir()
        sys.exit("pre-training")

    monkeypatch.setattr("dkplm.pretraining.job.pretrain", stop)
    (tmp_path / "facts.tsv").write_text("lima\tperu\tcountry\nlyon\tfrance\tcountry\n")
    (text := tmp_path / "text/AA/one.txt").parent.mkdir(parents=True)
    text.write_text("lima is in peru.\n")
    words = ["teach", tmp_path / "facts.tsv", "--columns", "head,tail,relation", "--text", tmp_path / "text"]
    words += ["--backbone", world.backbones["bert"], "--questions", 20, "--out", tmp_path / "model"]
    with pytest.raises(SystemExit, match="pre-training"):
        main(list(map(str, words)))
    assert Graph(tmp_path / "model.work/graph").num_relations == 1
    text.write_text("lyon is in france.\n")
    with pytest.raises(SystemExit, match="holds training on other files"):
        main(list(map(str, words)))


def test_teach_does_not_take_its_own_work_for_input(world, tmp_path, monkeypatch):
    def stop(options):
        options.out.mkdir(exist_ok=True)
        sys.exit("pre-training")

    monkeypatch.setattr("dkplm.pretraining.job.pretrain", stop)
    files = {"entity2id": "2\nlima\t0\nperu\t1\n", "relation2id": "1\ncountry\t0\n", "train2id": "1\n0 1 0\n"}
    for name, text in files.items():
        (tmp_path / f"{name}.txt").write_text(text)
    options = {"backbone": str(world.backbones["bert"]), "questions": 20}
    with pytest.raises(DkplmError, match="would be read as text"):
        dkplm.teach(tmp_path, tmp_path / "model", text=tmp_path, **options)
    for _ in ("starts", "resumes"):
        with pytest.raises(SystemExit, match="pre-training"):
            dkplm.teach(tmp_path, tmp_path / "model", **options)
        temporary_name(tmp_path / "model").write_text("An export was killed.")


def test_teaching_resumes_and_refuses_other_inputs(teaching, tmp_path):
    command = [*teaching[1], "--out", tmp_path / "model", "--questions"]
    launch = Launch("teach", words=[*command[1:], 3000])
    log = tmp_path / "model.work/run/metrics.jsonl"
    launch.until(lambda: log.exists() and log.read_text())
    launch.signal(signal.SIGTERM)
    assert launch.wait() == [143]
    assert "holds training on other files or options" in run(*command, 2000)[1]
    codes, output = run(*command, 3000)
    assert codes == [0] and "Resuming from" in output
    assert "already exists" in run(*command, 3000)[1]
