"""Files of questions, and what `teach` does before it trains."""

import pytest

from dkplm.api import teaching
from dkplm.core.errors import DkplmError
from dkplm.graph.options import BuildOptions
from dkplm.questions.reading import QuestionReader
from dkplm.tasks.registry import make_task

OWNS, BUILT = "Who owns Reef?", "When was Reef built?"


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", f"Fleet quiz,,\n,,\nid,question,answers\n1,{OWNS},Tern\n2,{BUILT},1994\n"),
        ("q.csv", f"Questions;Answers\n{OWNS};Tern\n{BUILT};1994\n"),
        ("q.csv", f"{OWNS},Tern\n{BUILT},1994\n"),
        ("q.tsv", f"1\t{OWNS}\tTern\n2\t{BUILT}\t1994\n"),
        ("q.tsv", f"Tern\t{OWNS}\n1994\t{BUILT}\n"),
    ],
)
def test_tables_of_questions(tmp_path, name, text, labelled):
    (tmp_path / name).write_text(text)
    rows = make_task({"task": "ask"}).read(tmp_path / name, labelled=labelled)
    assert [(row.texts[0].text, row.label) for row in rows] == [(OWNS, ["Tern"]), (BUILT, ["1994"])]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", "Well, who?\nSo, when?\n"),
        ("q.txt", "Well, who?\nSo, when?\n"),
        ("q.json", '["Well, who?", "So, when?"]'),
    ],
)
def test_questions_alone(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    rows = make_task({"task": "ask"}).read(tmp_path / name, labelled=False)
    assert [row.texts[0].text for row in rows] == ["Well, who?", "So, when?"]


def test_an_error_cell_is_no_answer(tmp_path):
    (tmp_path / "q.csv").write_text(f"question,answer\n{OWNS},#N/A\n{BUILT},1994\n")
    assert [row.label for row in make_task({"task": "ask"}).read(tmp_path / "q.csv")] == [["1994"]]


@pytest.mark.parametrize(("question", "hit"), [("Count the stars of Buoy", 1), ("Which country code has Buoy?", 0)])
def test_a_number_is_a_count_only_if_one_is_asked_for(films, question, hit):
    task = make_task({"task": "ask"}, questions=QuestionReader(films, 3))
    [row] = task.read([{"question": question, "answers": [1]}])
    assert task.tally(row, {"answers": [{"entity": "http://example.org/tern"}]})[0] == hit


@pytest.fixture
def triples(tmp_path):
    (tmp_path / "t.tsv").write_text("Reef\towner\tTern\nBuoy\towner\tHeron\n")
    return tmp_path / "t.tsv"


@pytest.mark.parametrize("option", [{"lr": -1}, {"question_hops": 0}, {"seed": -1}, {"questions": 0}])
def test_options_are_checked_before_any_file_is_read(tmp_path, option):
    with pytest.raises(DkplmError, match=f"--{next(iter(option)).replace('_', '-')} is"):
        teaching.teach(tmp_path / "absent.tsv", tmp_path / "model", **option)


def test_pairs_with_no_answer_of_the_graph_are_refused_before_training(tmp_path, triples):
    (tmp_path / "p.tsv").write_text(f"{OWNS}\tTern; Heron\n")
    (tmp_path / "l.tsv").write_text("Reef\tThe Reef\n")
    with pytest.raises(DkplmError, match="no row has an answer that the graph holds"):
        teaching.teach(triples, tmp_path / "model", pairs=tmp_path / "p.tsv", labels=str(tmp_path / "l.tsv"))
    assert not (tmp_path / "model.work").exists()


def test_a_built_graph_takes_no_options_for_reading(tmp_path, films):
    with pytest.raises(DkplmError, match="is a built graph"):
        teaching.teach(films.path, tmp_path / "model", where=("year=1994",))


def test_the_work_folder_keeps_what_is_the_users(tmp_path, triples):
    (work := tmp_path / "model.work").mkdir()
    teaching._check_start(work, [triples], teaching.TeachOptions(), BuildOptions())
    (work / "graph").mkdir()
    (work / "notes.txt").write_text("mine")
    with pytest.raises(DkplmError, match="is part of the work"):
        teaching.teach(work / "graph", tmp_path / "model")
    assert (work / "graph").exists()
    with pytest.raises(DkplmError, match="no such file"):
        teaching.teach(tmp_path / "absent.tsv", tmp_path / "model")
    assert [path.name for path in work.iterdir()] == ["notes.txt"]


def test_other_pairs_undo_only_the_fine_tuning(tmp_path, triples):
    (work := tmp_path / "model.work").mkdir()
    teaching._check_start(work, [triples], teaching.TeachOptions(pairs=tmp_path / "a.tsv"), BuildOptions())
    for part in ("run", "tuned"):
        (work / part).mkdir()
    teaching._check_start(work, [triples], teaching.TeachOptions(pairs=tmp_path / "b.tsv"), BuildOptions())
    assert ((work / "run").exists(), (work / "tuned").exists()) == (True, False)
