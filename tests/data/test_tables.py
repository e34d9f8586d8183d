import csv
import io
import json
import os
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dkplm.core.errors import DkplmError, RecordError
from dkplm.data.readings import AmbiguousFileError, collect_readings
from dkplm.data.tables import read_table

WORDS = ["text", "label", "category", "sentence1", "sentiment"]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.txt"

    def read(text, words=WORDS, **options):
        path.write_bytes(text.encode())
        table = read_table(path, words, **options)
        return table.header, [cells for _, cells in table.rows()]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "text\tlabel\nYes, 好\t1\nNo; é\t0\n",
        '\ufefftext,label\r\n"Yes, 好",1\r\nNo; é,0',
        'text;label\nYes, 好;1\n"No; é";0\n',
        'sep=;\ntext;label\nYes, 好;1\n"No; é";0\n',
        "text|label\nYes, 好|1\nNo; é|0\n",
        'text, label\n "Yes, 好", 1\nNo; é , 0\n',
        '"text" , "label"\n"Yes, 好" , "1"\n"No; é" , "0"\n',
        '"text"\t"label"\n"Yes, 好"\t"1"\n"No; é"\t"0"\n',
        "\n\ntext\tlabel\t\t\n\t\t\t\nYes, 好\t1\t\t\n \nNo; é\t0\t\t\n\n",
        'Reviews,\nExported on Monday, by a script\n,\ntext,label\n"Yes, 好",1\nNo; é,0\n',
        "Sentiment\ntext\tlabel\nYes, 好\t1\nNo; é\t0\n",
        'text,label\n"Yes, 好",1\n\ufefftext,label\nNo; é,0\n',
        '"Best" reviews of the year\ntext,label\n"Yes, 好",1\nNo; é,0\n',
    ],
)
def test_every_way_of_saving_gives_the_same_table(read, text):
    assert read(text) == (["text", "label"], [["Yes, 好", "1"], ["No; é", "0"]])


def test_columns_are_found_whatever_their_spelling(tmp_path):
    (tmp_path / "t.csv").write_text("id,Gold Label,TEXT\n1,a,b\n")
    table = read_table(tmp_path / "t.csv", WORDS)
    assert (table.column("text"), table.column("label", "gold_label"), table.column("score")) == (2, 1, None)


def test_rows_carry_the_line_that_they_start_on(tmp_path):
    (tmp_path / "t.csv").write_text('text,label\n\n"two\nlines",1\nnext,0\n')
    assert list(read_table(tmp_path / "t.csv", WORDS).rows()) == [(3, ["two\nlines", "1"]), (5, ["next", "0"])]


def test_a_known_word_among_the_rows_is_no_header(read):
    assert read("good\tpos\ntext\tneg\n") == (None, [["good", "pos"], ["text", "neg"]])


def test_a_row_that_groups_the_columns_may_stand_above_the_header(read):
    assert read("Input,,,Output\nid,text,stars,label\n1,Fine,5,pos\n") == (
        ["id", "text", "stars", "label"],
        [["1", "Fine", "5", "pos"]],
    )


def test_one_column_keeps_its_commas(read):
    assert read("text\nYes, it is\nNo, never\n") == (["text"], [["Yes, it is"], ["No, never"]])
    assert read('text\n"Yes, it is"\nNo\n') == (["text"], [["Yes, it is"], ["No"]])


def test_spaces_separate_only_where_allowed(read):
    assert read('a  b "c d"\n', spaces=True) == (None, [["a", "b", "c d"]])
    assert read("a b c\n") == (None, [["a b c"]])


def test_an_unclosed_quote_in_a_csv_is_refused_with_its_line(read):
    with pytest.raises(RecordError, match="line 3: a quote mark"):
        read('text,label\nfine,1\n"open,0\nmore,1\n')


@pytest.mark.parametrize(
    "cell", ["a\tb c\nd", "a b\nc d\te f", "a\nb\tc\nd", 'a\t"b"\nc', "a b\tc d\ne f\tg h\ni j\tk l"]
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_quoted_cell_of_a_tsv_may_hold_a_tab_and_a_line_break(read, cell, order):
    rows = [row[::order] for row in (["text", "label"], ["It is fine.", "pos"], [cell, "neg"], ["So dull.", "pos"])]
    csv.writer(stream := io.StringIO(), delimiter="\t").writerows(rows)
    assert read(stream.getvalue()) == (rows[0], rows[1:])


def test_a_quotation_over_several_rows_of_a_tsv_is_text_unless_its_labels_are_strange(read):
    text = 'text\tlabel\nIt is fine.\tpos\n"I left.\t{}\nI slept."\tneg\n'
    assert read(text.format("pos"))[1][1:] == [['"I left.', "pos"], ['I slept."', "neg"]]
    with pytest.raises(RecordError, match="line 3: a quote mark here could be text, or open a cell"):
        read(text.format("Then"))


def test_a_quoted_cell_of_a_tsv_may_hold_a_tab(read):
    assert read('text\tlabel\n"a\tb"\t1\n')[1] == [["a\tb", "1"]]


def tables(alphabet):
    cells = st.text(alphabet, max_size=6).map(lambda text: f"x{text}y")
    return st.lists(st.lists(cells, min_size=2, max_size=2), min_size=1, max_size=8)


@given(tables('ab ,;|"\né好😀\u0085'), st.sampled_from("\t,;"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_what_a_csv_writer_wrote_comes_back(read, rows, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([["text", "label"], *rows])
    assert read(text.getvalue()) == (["text", "label"], rows)


@given(st.lists(st.tuples(*[st.text('a,"', min_size=1, max_size=4)] * 2), min_size=1, max_size=8))
@example(rows=[(",", '""')])
def test_quote_marks_in_a_tsv_never_swallow_a_row(read, rows):
    rows = [[f"{one}a", f"{other}"] for one, other in rows]
    found = read("".join("\t".join(row) + "\n" for row in rows))[1]
    assert [cells[0] for cells in found] == [row[0] for row in rows]


@pytest.mark.parametrize(
    ("file", "rows", "width"),
    [("uci-sentiment/imdb_labelled.txt", 1000, 2), ("snli-cad/train.tsv", 1666, 3), ("banking77/train.csv", 10003, 2)],
)
def test_real_tables_load_whole(data, file, rows, width):
    table = read_table(data / file, WORDS)
    found = [cells for _, cells in table.rows()]
    assert (len(found), {len(cells) for cells in found}) == (rows, {width})
    if table.header:
        with (data / file).open(newline="", encoding="utf-8") as stream:
            assert found == [[c.strip() for c in row] for row in csv.reader(stream, delimiter=table.separator)][1:]


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_typed_tables_read_as_their_csv_does(tmp_path, suffix):
    frame = pd.DataFrame({"Text": ["Yes, 好 ", None, "No"], "label": [1, None, 0]}, index=[5, 3, 9])
    path = tmp_path / f"t.{suffix}"
    frame.to_parquet(path) if suffix == "parquet" else frame.to_excel(path, index=False, startrow=2)
    table = read_table(path, WORDS)
    assert (table.header, [cells for _, cells in table.rows()]) == (["Text", "label"], [["Yes, 好", "1"], ["No", "0"]])
    assert table.place(3).where == "row 3"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(DkplmError, match="cannot be read"):
        read_table(path, WORDS)


def test_parquet_keeps_lists_and_names_its_classes(tmp_path):
    tags = {"feature": {"names": ["O", "B-LOC"], "_type": "ClassLabel"}, "_type": "List"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"tags": tags}}})}
    pq.write_table(pa.table({"tokens": [["in", "Lima"]], "tags": [[0, 1]]}, metadata=metadata), tmp_path / "t")
    assert list(read_table(tmp_path / "t").values()) == [(1, [["in", "Lima"], ["O", "B-LOC"]])]
    assert [row.raw for row in read_table(tmp_path / "t").records({"tags": 1})] == [{"tags": ["O", "B-LOC"]}]


def test_markdowns_fences_are_no_rows(read):
    assert read("```csv\ntext,label\nFine.,pos\n```\n") == (["text", "label"], [["Fine.", "pos"]])


def test_comments_above_a_table_may_hold_its_header(read):
    preamble = "# Terms of use, in short\n" * 30 + "# Fields:\n# TermName\tTermID\n#\n"
    assert read(preamble + "fever\tT1\n") == (["TermName", "TermID"], [["fever", "T1"]])
    assert read("# Made by a script\nfine,1\n") == (None, [["fine", "1"]])
    assert read("# 1 fan\tpos\ndull\tneg\n") == (None, [["# 1 fan", "pos"], ["dull", "neg"]])


def test_two_separators_that_fit_are_refused_until_one_is_named(read):
    with pytest.raises(AmbiguousFileError, match=r"(?s)--format semicolons .*'good', '4,5'.*--format csv .*'good;4'"):
        read("good;4,5\nbad;1,5\n")
    assert read("good;4,5\nbad;1,5\n", format="semicolons")[1] == [["good", "4,5"], ["bad", "1,5"]]
    assert read('text\n"Yes", he said\n', format="lines") == (None, [["text"], ['"Yes", he said']])


def test_a_column_is_the_one_named_or_the_only_one_that_fits(tmp_path):
    (tmp_path / "t.csv").write_text("text,category,sentiment\nGreat,hotel,pos\n")
    table = read_table(tmp_path / "t.csv", WORDS)
    choose = partial(table.require, "label", ["label"], ["category", "sentiment"], option="--label-column")
    asked = partial(table.resolve, option="--label-column")
    with pytest.raises(AmbiguousFileError, match=r"(?s)column category .*label='hotel'.*column sentiment .*='pos'"):
        choose()
    assert [asked("Sentiment"), asked("2"), choose(taken=[1])] == [2, 1, 2]
    with pytest.raises(DkplmError, match=r"no column '4'.*Change --label-column"):
        asked("4")
    with collect_readings() as readings:
        table.report(text=0, label=2)
    line = "comma-separated text with a header; text from 'text', label from 'sentiment'; unused: 'category'"
    assert readings == {str(tmp_path / "t.csv"): line}


def test_a_pipe_is_refused_before_its_start_is_lost(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DkplmError, match="is a pipe"):
        read_table(tmp_path / "pipe")


def test_json_and_rows_in_memory_are_tables_whose_rows_keep_their_own_keys(tmp_path):
    rows = [{"Body": " One", "id": None}, {"body": "Two", "id": 2}]
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    (tmp_path / "a.json").write_text(json.dumps(rows))
    for source, place in [(tmp_path / "a.jsonl", "line 3"), (tmp_path / "a.json", "row 2"), (iter(rows), "row 2")]:
        first, second = (table := read_table(source)).records({"text": 0})
        assert (table.header, first.get("text"), second.get("text")) == (["Body", "id"], " One", "Two")
        assert (second.get("id"), second.place.where) == (2, place)
