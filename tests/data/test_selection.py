"""Sheets, merged cells, error cells and the row filter, in graphs, corpora and task files."""

import json

import openpyxl
import pandas as pd
import pytest

from dkplm.core.errors import DkplmError
from dkplm.data.readings import AmbiguousFileError, collect_readings
from dkplm.data.selection import TableOptions
from dkplm.data.tables import read_table
from dkplm.graph.writer.build import build_graph
from dkplm.tasks.registry import make_task
from dkplm.text.corpus import CorpusFiles
from dkplm.text.readers.options import CorpusOptions
from tests.graph.support import facts_of

REVIEWS = [["text", "label"], ["Crisp crust.", "good"], ["Cold soup.", "bad"]]
FRAME = pd.DataFrame(
    {
        "text": list("abcd"),
        "label": list("xyxy"),
        "Split": ["train", "DEV ", "test", None],
        "score": [1, 0.5, 0.2, None],
    }
)
SAVERS = {
    "t.csv": lambda path: FRAME.to_csv(path, index=False),
    "t.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "t.parquet": FRAME.to_parquet,
    "t.json": lambda path: FRAME.to_json(path, orient="records"),
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
}


@pytest.fixture
def book(tmp_path):
    def book(merged=(), **sheets):
        made = openpyxl.Workbook()
        made.remove(made.active)
        for name, rows in sheets.items():
            sheet = made.create_sheet(name)
            for row in rows:
                sheet.append(row)
            for cells in merged:
                sheet.merge_cells(cells)
        made.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return book


def classified(source, **options):
    return [(row.texts[0].text, row.label) for row in make_task({"task": "classify", **options}).read(source)]


def corpus(path, **options):
    files = CorpusFiles([path], CorpusOptions(**options))
    return [files.parse(record).text for record in files.records()]


def test_a_sheet_is_asked_for_even_if_only_one_has_a_known_header(book):
    path = book(Key=[["Label", "Description"], ["good", "Liked it."]], Meals=REVIEWS[1:], Empty=[])
    with pytest.raises(AmbiguousFileError, match=r"(?s)--sheet Key .*--sheet Meals .*Crisp"):
        classified(path)
    expected = list(map(tuple, REVIEWS[1:]))
    assert classified(path, sheet="meals") == classified(f"{path}#Meals", sheet="Key") == expected
    assert corpus(f"{path}#Meals", text_columns=("1",)) == ["Crisp crust.", "Cold soup."]
    with pytest.raises(DkplmError, match=r"no sheet 'Meal', only \['Key', 'Meals', 'Empty'\]"):
        classified(path, sheet="Meal")


def test_notes_on_a_workbook_are_passed_over(book):
    table = read_table(book(Cover=[["Meals of 2020"]], README=REVIEWS, Meals=REVIEWS), ["text"])
    assert table.place(2).where == "sheet 'Meals', row 2"


def test_one_workbook_gives_a_graph_its_triples_and_its_labels(book, tmp_path):
    path = book(Facts=[["head", "relation", "tail"], ["k1", "boils", "w1"]], Names=[["id", "label"], ["k1", "kettle"]])
    graph = build_graph([f"{path}#Facts"], tmp_path / "g", labels=[f"{path}#Names"])
    assert (facts_of(graph), graph.num_labels) == ({("k1", "boils", "w1")}, 1)


def test_an_unknown_header_is_no_class(book):
    assert classified(book(Meals=[["What they said", "Mark"], *REVIEWS[1:] * 2])) == list(map(tuple, REVIEWS[1:] * 2))


def test_merged_cells_are_read_as_they_look(book):
    rows = [["Tools"], ["text", None, "label", "old"], ["a", None, "x", "z"], ["b"], ["c", None, "y"], [], ["Others"]]
    merged = ["A1:D1", "A2:B2", "A3:B3", "C3:C4", "A5:B6", "C5:D6", "A7:D7"]
    table = read_table(book(merged, Only=rows), ["text"])
    assert table.header == ["text", "", "label", "old"]
    assert [cells for _, cells in table.rows()] == [
        ["a", "", "x", "z"],
        ["b", "", "x"],
        ["c", "", "y", "y"],
        ["Others"],
    ]


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_a_row_that_needs_an_error_cell_is_counted_and_left_out(book, tmp_path, suffix):
    def saved(rows):
        (tmp_path / "t.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
        return book(Only=rows) if suffix == "xlsx" else tmp_path / "t.csv"

    rows = [["text", "label", "share"], ["#REF!", "x", 1], ["a", "x", "#DIV/0!"], ["b", "#N/A", 1], ["c", "y", 1]]
    with collect_readings() as readings:
        assert classified(path := saved(rows)) == [("a", "x"), ("c", "y")]
    assert readings[str(path)].endswith("2 row(s) left out for an error cell")
    typed = saved([["text", "start", "end", "labels"], ["Oslo", 0, 4, "#N/A"], ["Bern", 0, 4, "city"]])
    assert [row.label for row in make_task({"task": "typing"}).read(typed)] == [["city"]]
    graph = build_graph([saved([["head", "relation", "tail"], list("arb"), ["a", "r", "#N/A"]])], tmp_path / "g")
    assert (facts_of(graph), graph.skipped) == ({("a", "r", "b")}, {"error cells": 1})
    ends = (["Oslo", "Bern", "#N/A"], ["#BEZUG!", "Bern", "x"], ["Bern", "Oslo", "y"])
    pairs = saved([["text", "head", "tail", "relation"], *(["Oslo or Bern", *row] for row in ends)])
    assert [row.label for row in make_task({"task": "relation"}).read(pairs)] == ["y"]


def test_an_error_far_down_is_no_relation(tmp_path):
    (path := tmp_path / "t.csv").write_text("head,relation,tail\n" + "a,r,b\n" * 300 + "a,#N/A,b\n")
    with pytest.raises(DkplmError, match="spreadsheet's error"):
        build_graph([path], tmp_path / "g")


@pytest.mark.parametrize("name", SAVERS)
def test_where_keeps_the_same_rows_in_every_format(tmp_path, name):
    SAVERS[name](path := tmp_path / name)
    for where, kept in [
        (["split=train,dev"], "ab"),
        (["split != Test"], "abd"),
        (["split="], "d"),
        (["score>=0.5", "label=y"], "b"),
        (["score=1.0"], "a"),
    ]:
        with collect_readings() as readings:
            assert "".join(text for text, _ in classified(path, where=where)) == kept
        assert f"row(s) left out for --where {where[0]}" in readings[str(path)]
        assert "".join(corpus(path, where=where)) == kept
        assert "".join(text for text, _ in classified(FRAME, where=where)) == kept


@pytest.mark.parametrize(
    ("where", "message"),
    [("splot=a", "no table has a column 'splot'"), ("split", "Write it as"), ("score>high", "Write it as")],
)
def test_a_mistyped_condition_is_refused(tmp_path, where, message):
    SAVERS["t.csv"](path := tmp_path / "t.csv")
    for read in (classified, corpus):
        with pytest.raises(DkplmError, match=message):
            read(path, where=[where])
    with pytest.raises(DkplmError, match=message):
        build_graph([path], tmp_path / "g", columns=["1", "2", "3"], where=["score>0", where])
    with pytest.raises(DkplmError, match="no row is left"):
        classified(path, where=["split=valid"])


def test_where_finds_a_rare_or_inner_key_and_keeps_long_ids_apart():
    rows = [{"id": 10**18 + at} for at in range(300)] + [{"meta": {"wrong": True}}]
    for where, count in [("meta.wrong!=true", 1), (f"id!={10**18}", 1)]:
        table = read_table(iter(rows), select=TableOptions(where=(where,)))
        assert (len(list(table.values())), table.left_out) == (300, {f"--where {where}": count})


def test_where_applies_to_those_of_a_graphs_tables_that_have_the_column(tmp_path):
    (tmp_path / "t.tsv").write_text("head\trelation\ttail\tstate\na\tr\tb\tok\na\tr\tc\tretracted\nb\tr\ta\t\n")
    (tmp_path / "l.csv").write_text("id,label,lang\na,Apfel,de\na,apple,en\n")
    where = ["state!=retracted", "lang=en"]
    graph = build_graph([tmp_path / "t.tsv"], tmp_path / "g", labels=[tmp_path / "l.csv"], where=where)
    assert facts_of(graph) == {("a", "r", "b"), ("b", "r", "a")}
    assert [name for name, _, _ in graph.names()] == ["apple"]
    assert graph.skipped == {"--where state!=retracted": 1, "--where lang=en": 1}


def test_what_prodigy_rejects_is_no_label_and_no_link(tmp_path):
    answers = {"a": "accept", "b": "reject", "c": "ignore", "d": "accept"}
    rows = [{"text": text, "label": text.upper(), "_task_hash": 1, "answer": one} for text, one in answers.items()]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with collect_readings() as readings:
        assert classified(path) == [("a", "A"), ("d", "D")]
    assert readings[str(path)].endswith("2 row(s) left out for being rejected or ignored")
    assert corpus(path) == ["a", "d"]
    assert classified(path, label_column="answer", where=["answer!=ignore"])[1] == ("b", "reject")
    assert len(make_task({"task": "classify"}, {"labels": ["A", "D"], "texts": 1}).read(path, labelled=False)) == 4


def test_verdicts_need_no_hash_and_no_column_called_label():
    rows = [{"text": text, "category": "X", "answer": one} for text, one in [("a", "accept"), ("b", "reject")]]
    assert classified(rows) == [("a", "X")]
