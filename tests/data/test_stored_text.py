"""Spans count the characters of a text as it is stored, so no reader may trim it."""

import csv
import json

import pandas as pd
import pytest

from dkplm.tasks.registry import make_task
from dkplm.text.corpus import CorpusFiles

TEXTS = ["  Lima is dry. ", " Lima, they say,\nis dry", '\u00a0Lima is "dry"', "\r\nOh\r\n\r\n\ufeffso\rLima is dry\n"]


def as_excel_saves(frame, path):
    frame.replace("\r", "_x000D_", regex=True).to_excel(path, index=False)


SAVERS = {
    "minimal.csv": lambda frame, path: frame.to_csv(path, index=False),
    "quoted.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=csv.QUOTE_ALL),
    "windows.csv": lambda frame, path: frame.to_csv(path, index=False, lineterminator="\r\n", encoding="utf-8-sig"),
    "rows.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "rows.xlsx": as_excel_saves,
    "rows.parquet": lambda frame, path: frame.to_parquet(path),
}


def mentions(text):
    return json.dumps([{"start": text.index("Lima"), "end": text.index("Lima") + 4, "entity": "lima"}])


@pytest.fixture(params=SAVERS)
def save(request, tmp_path):
    def save(row):
        SAVERS[request.param](pd.DataFrame(map(row, TEXTS)), path := tmp_path / request.param)
        return path

    return save


def test_a_marked_span_stays_in_place_and_ids_and_labels_are_trimmed(save):
    path = save(
        lambda text: {"id": " a ", "start": (at := text.index("L")), "text": text, "end": at + 4, "labels": " x"}
    )
    rows = make_task({"task": "typing"}).read(path)
    found = [(row.texts[0].text, row.texts[0].text[slice(*row.spans[0])], row.id, row.label) for row in rows]
    assert found == [(text, "Lima", "a", ["x"]) for text in TEXTS]


def test_an_answer_keeps_its_offset(save):
    path = save(lambda text: {"question": "What?", "context": text, "answer": "i", "answer_start": text.index("is")})
    spans = [row.label[0].span for row in make_task({"task": "qa"}).read(path)]
    assert spans == [(text.index("is"), text.index("is") + 1) for text in TEXTS]


@pytest.mark.parametrize("task", ["classify", "tag", None])
def test_links_stay_in_place(save, task):
    def label(text):
        return {"tags": " ".join("O" for _ in text.split())} if task == "tag" else {"label": "dry"}

    path = save(lambda text: {"text": text, "mentions": mentions(text), **label(text)})
    if task:
        documents = [row.texts[0] for row in make_task({"task": task}).read(path)]
    else:
        documents = list(map((corpus := CorpusFiles([path])).parse, corpus.records()))
    found = [(one.text, one.text[one.mentions[0].start : one.mentions[0].end]) for one in documents]
    assert found == [(text, "Lima") for text in TEXTS]


def test_an_id_beside_a_linked_text_is_trimmed(tmp_path):
    frame = pd.DataFrame([{"id": " a ", "text": " Lima", "label": " x", "mentions": mentions(" Lima")}])
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    [row] = make_task({"task": "classify"}).read(path)
    assert (row.id, row.texts[0].text, row.label) == ("a", " Lima", "x")


@pytest.mark.parametrize("separator", [", ", ";  ", "\t "])
@pytest.mark.parametrize("text", ["Lima is dry", 'Lima is "dry"'])
def test_spaces_that_follow_each_separator_of_the_header_are_no_part_of_a_text(tmp_path, separator, text):
    lines = [("labels", "text", "start", "end"), ("city", text, "0", "4")]
    (path := tmp_path / "typed.txt").write_text("".join(separator.join(cells) + "\n" for cells in lines))
    [row] = make_task({"task": "typing"}).read(path)
    assert (row.texts[0].text, row.spans) == (text, ((0, 4),))


def test_a_line_to_tag_keeps_its_indent(tmp_path):
    (path := tmp_path / "lines.txt").write_text("  We flew to Lima\n")
    [row] = make_task({"task": "tag"}, {"labels": ["B-LOC", "O"]}).read(path, labelled=False)
    assert row.spans[-1] == (13, 17)
