"""A file is read in the only way that fits it, or refused with the option that decides."""

import json

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkplm.core.errors import DkplmError
from dkplm.data.readings import AmbiguousFileError, collect_readings
from dkplm.tasks.registry import make_task

ONE_TEXT = {"labels": ["neg", "pos"], "texts": 1}
TAGGER = {"labels": ["B-LOC", "I-LOC", "O"]}


@pytest.fixture
def read(tmp_path):
    def read(task, content, name="rows.txt", trained=None, **options):
        """With what a model learnt as `trained`, the rows are read for predicting."""
        (path := tmp_path / name).write_text(content, encoding="utf-8")
        return make_task({"task": task, **options}, trained).read(path, labelled=trained is None)

    return read


def texts(rows):
    return [(*(text.text for text in row.texts), row.label) for row in rows]


def spans(row):
    return [row.texts[0].text[start:end] for start, end in row.spans]


def tagged(rows):
    return [" ".join(f"{word}/{tag}" for word, tag in zip(spans(row), row.label, strict=True)) for row in rows]


@pytest.mark.parametrize(
    "lines",
    [
        ["Lovely soup, and quick too", "Cold, as ever", "Fine"],
        ["Yes, please", "No, thanks"],
        ["Text, call or write to us", "We read, we reply"],
        ["Good morning", "review", "Good night"],
        ['"Never again, he said', "One; two, three", "Four; five, six"],
        ["# 1 for me", "Plan B", "Vitamin E"],
        ["今天头晕，没有发冷", "明天再来看看吧"],
    ],
)
@pytest.mark.parametrize(("task", "trained"), [("classify", ONE_TEXT), ("tag", TAGGER)])
def test_plain_lines_are_predicted_whole(read, lines, task, trained):
    assert [row.texts[0].text for row in read(task, "\n".join(lines) + "\n", trained=trained)] == lines


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Hot soup\tpos\nCold, late\tneg\n"),
        ("a.txt", 'neg,Hot soup\npos,"Cold, late"\n'),
        ("a.txt", "text\nHot soup\nCold, late\n"),
        ("a.csv", 'id,title,text,category,sentiment\n1,a,Hot soup,b,c\n2,a,"Cold, late",b,c\n'),
        ("a.csv", 'Hot soup\n"Cold, late"\n'),
    ],
)
def test_a_table_to_predict_gives_its_texts(read, name, content):
    assert texts(read("classify", content, name, ONE_TEXT)) == [("Hot soup", None), ("Cold, late", None)]


def test_a_csv_of_one_column_of_sentences_is_tagged_line_by_line(read):
    lines = ["We flew to Lima", "# 1 for me today", "It rained"]
    assert [row.texts[0].text for row in read("tag", "\n".join(lines), "a.csv", TAGGER)] == lines


def test_columns_named_for_training_yield_to_a_file_that_lacks_them(read):
    named = {"text_columns": ["body_en"], "label_column": "stars"}
    for content in ("Hot soup\n", '{"text": "Hot soup"}\n', "body_en,text\nHot soup,Soupe\n"):
        assert texts(read("classify", content, trained=ONE_TEXT, **named)) == [("Hot soup", None)]
    with pytest.raises(AmbiguousFileError, match="--text-columns text"):
        read("classify", "text,id\nHot soup,7\n", trained=ONE_TEXT, text_columns=["2"])


@pytest.mark.parametrize(
    ("task", "content", "choice", "first"),
    [
        ("classify", "text,category,sentiment\nHot soup,food,pos\n", "--label-column sentiment", ("Hot soup", "pos")),
        ("classify", "title,text,label\nSoup,Hot soup,pos\n", "--text-columns title text", ("Soup", "Hot soup", "pos")),
        ("classify", "text,reply,label\nHot?,It is very hot,pos\n", "--text-columns reply", ("It is very hot", "pos")),
        ("classify", '{"text": "Hot", "class": "a", "score": 2}\n', "--label-column score", ("Hot", "2")),
        ("classify", "Lima\tcity\nPeru\tland\n", "--text-columns 1 --label-column 2", ("Lima", "city")),
        ("tag", "Lima\tB-LOC\tO\nrose\tO\tB-ACT\n", "--label-column 3", ("Lima rose", ["O", "B-ACT"])),
        ("tag", "NNP Lima B-LOC\nVBD rose O\n", "--text-columns 2", ("Lima rose", ["B-LOC", "O"])),
    ],
)
def test_two_readings_are_refused_until_the_printed_option_decides(read, task, content, choice, first):
    with pytest.raises(AmbiguousFileError) as refusal:
        read(task, content)
    assert choice in refusal.value.readings
    given = {flag.replace("-", "_"): values for flag, *values in map(str.split, choice.split("--")[1:])}
    options = {name: values if name == "text_columns" else values[0] for name, values in given.items()}
    assert texts(read(task, content, **options))[0] == first


def test_a_table_to_predict_with_two_unnamed_columns_is_refused(read):
    with pytest.raises(AmbiguousFileError, match=r"(?s)--text-columns 2.*--format lines"):
        read("classify", "a7\tHot soup\na8\tCold soup\n", trained=ONE_TEXT)


def test_a_pair_is_kept_whole_and_the_reading_is_reported(read):
    with collect_readings() as readings:
        rows = read("classify", "passage,when,query,label\nIt is Lima.,Mon 6 Apr 2020,capital of Peru,1\n")
    assert texts(rows) == [("capital of Peru", "It is Lima.", "1")]
    [reading] = readings.values()
    assert "text from 'query' + 'passage', label from 'label'; unused: 'when'" in reading


def test_cells_beyond_the_numbered_columns_are_allowed(read):
    content = "x\t4.5\tA bus.\tA coach.\nx\t0.2\tSnow.\tA song.\nx\t3.1\tRice?\tPasta?\tcredit\tlicence\n"
    assert texts(read("classify", content, text_columns="34", label_column="2"))[2] == ("Rice?", "Pasta?", "3.1")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("yes no -", "no yes"), ("+ - +", "+ -"), ("0 1 2 -1", "0 1 2"), ("0 1 -1", "-1 0 1")],
)
def test_a_mark_for_no_label_is_not_a_class(labels, classes):
    task = make_task({"task": "classify"})
    task.learn(rows := task.read([{"premise": "a", "hypothesis": "b", "label": label} for label in labels.split()]))
    assert task.labels == classes.split()
    assert [row.label for row in rows if task.is_unlabelled(row.label)] == sorted(
        set(labels.split()) - set(task.labels)
    )


SENTENCES = ["Text/O New/B-LOC York/I-LOC", '"/O Rome/B-LOC']
TAG_FILES = {
    "word numbers": '1\tText\tO\n2\tNew\tB-LOC\n3\tYork\tI-LOC\n1\t"\tO\n2\tRome\tB-LOC\n',
    "nested": "#\tnotes\t[2020]\n1\tText\tO\tO\n2\tNew\tB-LOC\tO\n3\tYork\tI-LOC\tB-PER\n\n"
    '#\tnotes\t[2021]\n1\t"\tO\tO\n2\tRome\tB-LOC\tO\n',
    "chunks": 'Text NN B-NP O\nNew NNP B-NP B-LOC\nYork NNP I-NP I-LOC\n\n" " O O\nRome NNP B-NP B-LOC\n',
    "tags first": 'O\tText\nB-LOC\tNew\nI-LOC\tYork\n\nO\t"\nB-LOC\tRome\n',
    "bmes": 'Text O\nNew B-LOC\nYork M-LOC\n\n" O\nRome S-LOC\n',
    "header": 'id\ttoken\ttag\n1\tText\tO\n2\tNew\tB-LOC\n3\tYork\tI-LOC\n\n4\t"\tO\n5\tRome\tB-LOC\n',
    "sentence ids": 'sentence_id,words,labels\n0,Text,O\n0,New,B-LOC\n\n0,York,I-LOC\n1,"""",O\n1,Rome,B-LOC\n',
    "first ids": 'Sentence #,Word,POS,Tag\nS: 1,Text,N,O\n,New,N,B-LOC\n,York,N,I-LOC\nS: 2,"""",P,O\n,Rome,N,B-LOC\n',
    "unnamed ids": 's1\tText\tO\ns1\tNew\tB-LOC\ns1\tYork\tI-LOC\ns2\t"\tO\ns2\tRome\tB-LOC\n',
    "sentence a line": 'text_a\tlabel\nText New York\tO B-LOC I-LOC\n" Rome\tO B-LOC\n',
    "no header": 'Text New York\tO B-LOC I-LOC\n" Rome\tO B-LOC\n',
    "lists": "tokens;ner_tags\n['Text' 'New' 'York'];['O', 'B-LOC', 'I-LOC']\n['\"', 'Rome'];['O' 'B-LOC']\n",
}


@pytest.mark.parametrize("layout", TAG_FILES)
def test_tagged_files_give_the_same_sentences(read, layout):
    assert tagged(read("tag", TAG_FILES[layout])) == SENTENCES
    to_predict = read("tag", TAG_FILES[layout], trained=TAGGER)
    assert [spans(row) for row in to_predict] == [["Text", "New", "York"], ['"', "Rome"]]


@pytest.mark.parametrize(
    ("tags", "expected"), [("O B I B", "O B I B"), ("B M E S", "B I I B"), ("I-x E-x I-x E-x", "I-x I-x B-x I-x")]
)
def test_tags_need_no_type_and_an_end_tag_closes_its_span(read, tags, expected):
    [row] = read("tag", "".join(f"w{'abcd'[at]}\t{tag}\n" for at, tag in enumerate(tags.split())))
    assert row.label == expected.split()


def test_bare_words_with_empty_lines_are_sentences(read):
    assert [spans(row) for row in read("tag", "In\nLima\n\nRome\n", trained=TAGGER)] == [["In", "Lima"], ["Rome"]]


TEXT = "Lima is in Peru"
ROWS = {
    "classify": {"text": TEXT, "label": "pos"},
    "typing": {"text": TEXT, "spans": [[0, 4]], "labels": ["city", "place"]},
    "relation": {"text": TEXT, "spans": [[0, 4], [11, 15]], "label": "in"},
    "tag": {"tokens": TEXT.split(), "ner_tags": ["B-LOC", "O", "O", "B-LOC"]},
    "qa": {"question": "Where?", "context": TEXT, "answers": {"text": ["Peru"], "answer_start": [11]}},
}


@pytest.mark.parametrize("task", ROWS)
def test_every_kind_of_source_gives_the_same_rows(tmp_path, task):
    rows = [ROWS[task]] * 2
    frame = pd.DataFrame(rows)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "a.json").write_text(json.dumps(rows))
    in_memory = [iter(rows), frame, pd.read_parquet(tmp_path / "a.parquet"), pa.Table.from_pylist(rows)]
    reader = make_task({"task": task})
    expected = [(row.texts, row.spans, row.label) for row in reader.read(rows)]
    assert len(expected) == 2
    assert expected[0][2]
    for source in (*sorted(tmp_path.iterdir()), *in_memory, datasets.Dataset.from_list(rows).with_format("numpy")):
        assert [(row.texts, row.spans, row.label) for row in reader.read(source)] == expected, source


def test_rows_in_memory_may_be_strings_classes_by_number_or_single_words():
    classify = make_task({"task": "classify"})
    assert texts(classify.read(["Hot, soup"], labelled=False)) == [("Hot, soup", None)]
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    dataset = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, -1]}, features)
    assert texts(classify.read(dataset)) == [("a", "pos"), ("b", "-")]
    with pytest.raises(DkplmError, match="Give one split"):
        classify.read(datasets.DatasetDict(train=dataset))
    words = pd.DataFrame({"sentence_id": [0, 0, 1], "words": ["In", "Lima", "Hi"], "labels": ["O", "B-LOC", "O"]})
    assert tagged(make_task({"task": "tag"}).read(words)) == ["In/O Lima/B-LOC", "Hi/O"]


def test_semevals_own_file_and_a_table_of_offsets_load(read):
    content = '1\t"<e2>Rain</e2> brought <e1>floods</e1>."\nCause-Effect(e2,e1)\nComment:\n\n'
    content += '2\t"<e1>A</e1> <e2>b</e2>"\nOther\n'
    assert [(spans(row), row.label) for row in read("relation", content)] == [
        (["floods", "Rain"], "Cause-Effect(e2,e1)"),
        (["A", "b"], "Other"),
    ]
    [row] = read("typing", f"text,start,end,labels\n{TEXT},0,4,city; place\n")
    assert (spans(row), row.label) == (["Lima"], ["city", "place"])


PUBTATOR = """\
7|t|Zorin causes rash.
7|a|Zorin and balm eased the itch. Fever followed.
7\t0\t5\tZorin\tDrug\tC1
7\t13\t17\trash\tIll\tD1
7\t19\t24\tZorin\tDrug\tC1
7\t29\t33\tbalm\tDrug\t-1
7\t44\t48\titch\tIll\tD2
7\t50\t55\tFever\tIll\tD3
7\tcauses\tC1\tD1
7\tcauses\tC1\tD3
"""


def test_pubtator_gives_tagged_sentences_that_hold_no_annotated_link(read):
    rows = read("tag", PUBTATOR)
    assert tagged(rows)[::2] == ["Zorin/B-Drug causes/O rash/B-Ill ./O", "Fever/B-Ill followed/O ./O"]
    assert [(row.texts[0].mentions, row.id["offset"]) for row in rows] == [(None, 0), (None, 19), (None, 50)]
    assert [(spans(row), row.label) for row in read("typing", PUBTATOR)][-1] == (["Fever"], ["Ill"])


def test_pubtator_gives_candidate_pairs_of_the_related_types_with_negatives(read):
    with collect_readings() as readings:
        rows = read("relation", PUBTATOR)
    assert [(spans(row), row.label) for row in rows] == [
        (["Zorin", "rash"], "causes"),
        (["Zorin", "itch"], "no_relation"),
    ]
    assert [link.entity for link in rows[1].texts[0].mentions] == ["C1", "D2"]
    assert "express 1 of its 2 relations" in next(iter(readings.values()))
    further = read("relation", PUBTATOR, sentence_gap=1)
    assert [spans(row) for row in further if row.label == "causes"] == [["Zorin", "rash"]] * 2 + [["Zorin", "Fever"]]

    task = make_task({"task": "relation"})
    task.learn(rows)
    assert (task.pair_types, task.negative_label) == ({("Drug", "Ill")}, "no_relation")
    unannotated = read("relation", PUBTATOR[: PUBTATOR.index("7\tcauses")], trained=task.learnt)
    assert [spans(row) for row in unannotated] == [["Zorin", "rash"], ["Zorin", "itch"], ["balm", "itch"]]


def test_brat_relates_mentions_in_one_direction(tmp_path):
    (tmp_path / "a.txt").write_text("Ann hired Bo in Oslo.")
    (tmp_path / "a.ann").write_text(
        "T1\tPer 0 3\tAnn\nT2\tPer 10 12\tBo\nT3\tLoc 16 20\tOslo\nR1\thires Arg1:T1 Arg2:T2\n"
    )
    rows = make_task({"task": "relation"}).read(tmp_path)
    assert [(spans(row), row.label) for row in rows] == [(["Ann", "Bo"], "hires"), (["Bo", "Ann"], "no_relation")]
    assert tagged(make_task({"task": "tag"}).read(tmp_path / "a.txt")) == [
        "Ann/B-Per hired/O Bo/B-Per in/O Oslo/B-Loc ./O"
    ]


@pytest.mark.parametrize(
    ("task", "content", "columns", "expected"),
    [
        ("relation", "in\t<e1>Lima</e1> <e2>Peru</e2>\n", "2 1", ("Lima Peru", "in")),
        ("relation", '{"s": "<e1>Lima</e1> <e2>Peru</e2>", "label": 3, "name": "in"}', "s name", ("Lima Peru", "in")),
        ("typing", "line,start,end,kinds\nLima,0,4,city\n", "line kinds", ("Lima", ["city"])),
        ("qa", "q,passage,a\nWhere?,In Lima,Lima\n", "q passage a", ("Where?", "In Lima", [("Lima", (3, 7))])),
        ("tag", '{"w": ["Lima"], "tags": ["O"], "labels": ["B"]}', "w labels", ("Lima", ["B"])),
    ],
)
def test_every_task_takes_columns_by_name_or_number(read, task, content, columns, expected):
    *text_columns, label_column = columns.split()
    with pytest.raises(DkplmError):
        read(task, content)
    with pytest.raises(DkplmError, match=r"has no (column|key) 'typo'"):
        read(task, content, text_columns=text_columns, label_column="typo")
    assert texts(read(task, content, text_columns=text_columns, label_column=label_column)) == [expected]


def test_the_number_zero_is_a_type_like_any_other(tmp_path):
    columns = {"text": ["Lima"] * 3, "start": [0] * 3, "end": [4] * 3, "label": [0, 1, None]}
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    assert [row.label for row in make_task({"task": "typing"}).read(tmp_path / "rows.parquet")] == [["0"], ["1"], []]
