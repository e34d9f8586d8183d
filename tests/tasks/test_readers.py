import json
from collections import Counter

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkplm.core.errors import DkplmError
from dkplm.tasks.features.windows import EncodedRow
from dkplm.tasks.registry import make_task


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows.txt"

    def read(task, content, learn=False, **options):
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        path.write_bytes(text.encode())
        reader = make_task({"task": task, **options})
        rows = reader.read(path)
        if learn:
            reader.learn(rows)
        return rows

    return read


def marked(row):
    return [row.texts[0].text[start:end] for start, end in row.spans]


def links(row):
    text = row.texts[0]
    return None if text.mentions is None else [(text.text[m.start : m.end], m.entity) for m in text.mentions]


WORDS = ["São", "Paulo", "🌆", "lies", "in", "Brazil"]
TEXT = " ".join(WORDS)
BOTH = [("São Paulo", "sp"), ("Brazil", "br")]
RELATION_LAYOUTS = {
    "ernie": ([{"text": TEXT, "label": "in", "ents": [["sp", 0, 9, 0.5], ["br", 20, 26, 0.5]]}], BOTH),
    "ernie-tacred": (
        [
            {
                "text": TEXT,
                "label": "in",
                "ents": [["São Paulo", 0, 9, 0.5], ["Brazil", 20, 26, 0.5]],
                "ann": [["br", 20, 26, 0.9]],
            }
        ],
        BOTH[1:],
    ),
    "fewrel": ({"in": [{"tokens": WORDS, "h": ["são paulo", "sp", [[0, 1]]], "t": ["brazil", "br", [[5]]]}]}, BOTH),
    "opennre": (
        {"token": WORDS, "h": {"id": "sp", "pos": [0, 2]}, "t": {"id": "br", "pos": [5, 6]}, "relation": "in"},
        BOTH,
    ),
    "opennre-characters": ({"text": TEXT, "h": {"pos": [0, 9]}, "t": {"pos": [20, 26]}, "relation": "in"}, None),
    "tacred": (
        [{"token": WORDS, "subj_start": 0, "subj_end": 1, "obj_start": 5, "obj_end": 5, "relation": "in"}],
        None,
    ),
    "chemprot": ({"text": "<< São Paulo >> 🌆 lies in [[ Brazil ]]", "label": "in", "metadata": []}, None),
    "semeval": ({"sentence": "<e1>São Paulo</e1> 🌆 lies in <e2>Brazil</e2>", "relation": "in"}, None),
    "names": ({"text": TEXT, "head": "São Paulo", "tail": "Brazil", "label": "in"}, None),
    "own": ({"Text": TEXT, "Spans": [[0, 9], [20, 26]], "Label": "in", "mentions": []}, []),
}


@pytest.mark.parametrize("layout", RELATION_LAYOUTS)
@pytest.mark.parametrize("indent", [None, 2])
def test_every_relation_layout_gives_the_same_row(read, layout, indent):
    content, expected = RELATION_LAYOUTS[layout]
    [row] = read("relation", "\ufeff\r\n" + json.dumps(content, indent=indent).replace("\n", "\r\n") + "\r\n\r\n")
    assert (row.texts[0].text, marked(row), row.label, links(row)) == (TEXT, ["São Paulo", "Brazil"], "in", expected)


def test_numbers_and_labels_as_data_frames_write_them(read):
    [row] = read(
        "qa", [{"question": "Where?", "context": TEXT, "answers": {"text": ["Brazil"], "answer_start": [20.0]}}]
    )
    assert row.label[0].span == (20, 26)
    [row] = read("typing", [{"sent": TEXT, "start": 0.0, "end": 9.0, "labels": ["place", " city", "place "]}])
    assert (marked(row), row.label) == (["São Paulo"], ["city", "place"])


def test_typing_reads_ernies_layout_and_figers(read):
    [row] = read("typing", [{"sent": TEXT, "start": 0, "end": 9, "labels": [], "ents": [["br", 20, 26, 0.2]]}])
    assert (marked(row), row.label, links(row)) == (["São Paulo"], [], BOTH[1:])
    rows = read("typing", "São\tB-/place,/city\nPaulo\tI-/city,/place\t\nBrazil\tB-/place\n\t\nNo\tO\n")
    assert [(marked(row), row.label) for row in rows] == [
        (["São Paulo"], ["/city", "/place"]),
        (["Brazil"], ["/place"]),
    ]


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"Fine, ""really""",good\nNo; never,bad\n',
        '\ufeffReviews 2024;\r\n;\r\nLabel;TEXT\r\ngood;"Fine, ""really"""\r\n\r\nbad;"No; never"\r\n',
        'Fine, "really"\tgood\nNo; never \tbad\n',
        'good\tFine, "really"\nbad\tNo; never\n',
        '{"sentence": "Fine, \\"really\\"", "label": "good"}\n\n{"sentence": "No; never", "label": "bad"}\n',
    ],
)
def test_classify_reads_tables_as_people_save_them(read, content):
    assert [(row.texts[0].text, row.label) for row in read("classify", content)] == [
        ('Fine, "really"', "good"),
        ("No; never", "bad"),
    ]


@pytest.mark.parametrize(("header", "columns"), [("a\tb\tprice\tout\n", ("A", "b", "price", "out")), ("", "1234")])
def test_columns_can_be_named_or_numbered(read, header, columns):
    options = {"text_columns": columns[:2], "numeric_columns": columns[2:3], "label_column": columns[3]}
    [row] = read("classify", f"{header}one\ttwo\t2.5\tyes\n", **options)
    assert ([text.text for text in row.texts], row.numbers, row.label) == (["one", "two"], (2.5,), "yes")


CELL = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1, max_size=12).filter(
    lambda s: s == s.strip()
)


@given(st.lists(st.tuples(CELL, st.sampled_from("xy")), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv_writer(read, pairs, separator):
    quoted = ['"' + text.replace('"', '""') + '"' + separator + label for text, label in pairs]
    rows = read("classify", "\r\n".join([f"text{separator}label", *quoted]))
    assert [(row.texts[0].text, row.label) for row in rows] == pairs


@pytest.mark.parametrize(
    "content",
    [
        "New\tB-LOC\nYork\tI-LOC\n#\tO\n\t\nRome\tB-LOC\n",
        "-DOCSTART- -X- O\n\n# id = 1\nNew NNP B-LOC\nYork NNP E-LOC\n# # O\n\n\nRome NNP S-LOC",
        "\ufeffMy corpus\r\nWord,Tag\r\nNew,B-LOC\r\nYork,I-LOC\r\n#,O\r\n,\r\nRome,b-LOC\r\n",
        '{"tokens": ["New", "York", "#"], "tags": ["B-LOC", "I-LOC", "O"]}\n{"text": "Rome", "tags": ["B-LOC"]}',
    ],
)
def test_tags_are_read_in_each_dialect(read, content):
    expected = [(["New", "York", "#"], ["B-LOC", "I-LOC", "O"]), (["Rome"], ["B-LOC"])]
    assert [(marked(row), row.label) for row in read("tag", content)] == expected


SQUAD = {
    "data": [
        {
            "paragraphs": [
                {"context": TEXT, "qas": [{"question": "Where?", "answers": [{"text": "l", "answer_start": 19}]}]}
            ]
        }
    ]
}
HEADED = "tweet_body,klass\n" + "some words here,a\nmore words there,b\n" * 10


@pytest.mark.parametrize(
    ("task", "content", "options", "cause"),
    [
        (
            "typing",
            [{"sent": "abc", "start": 1, "end": 9, "labels": []}],
            {},
            "row 1: a span runs from 1 to 9.*3 characters",
        ),
        (
            "typing",
            [{"sent": "abc", "start": 0, "end": 1, "labels": [], "ents": [["q", 1]]}],
            {},
            'row 1: its "ents" holds',
        ),
        ("relation", '{"text": "a b", "spans": [[0, 1], [2, 3]]}\n{"text": "a', {}, "line 2: not valid JSON"),
        ("relation", {"text": "a b", "spans": [[0, 1]]}, {}, "line 1: has 1 span"),
        ("relation", {"text": "a b", "spans": [[0, 1], [2, 3]]}, {}, "line 1: has no label"),
        ("relation", "[]", {}, "holds no rows"),
        ("relation", '[{"a": ' * 100_000, {}, "nested too deeply"),
        ("classify", "text,label\na,b\n", {"text_columns": ["body"]}, "has no column 'body'"),
        ("classify", "text,label\na,b\n", {"label_column": "class"}, "has no column 'class'"),
        ("classify", "text,label\na,x\nb, c,y\n", {}, "line 3: found 3 cells, not 2"),
        ("classify", "text,label\na,Good\nb,good\n", {}, "line 3: .*only in letter case"),
        ("classify", "text;score\na;1,5\nb;2\n", {}, "line 2: its score is '1,5'"),
        ("classify", "text,n,label\na,,x\n", {"numeric_columns": ["n"]}, "line 2: its \"n\" is ''"),
        ("classify", HEADED, {}, "line 1: .*looks like a title or a header"),
        ("classify", "1\ta\tb\n2\tc\td\n", {}, "has 3 columns and no known header"),
        ("tag", "a\tO\nb\tPER\n", {}, "line 2: its tag is 'PER'"),
        ("tag", "sentence_id\ttag\n0\tO\n0\tB-x\n", {}, "nothing says which column holds the words"),
        ("classify", "text,label\na,caf\u00e9\nb,cafe\u0301\n", {}, "line 3: .*Unicode form"),
        ("classify", [{"text": None, "label": "a"}, {"text": "b", "label": "c"}], {}, 'row 1: its "text" is null'),
        ("typing", "text,start,end,labels\n ,0,1,a\n", {}, 'line 2: its "text" is empty'),
        ("typing", "text,start,end,labels\nLima,0E+00,NaN,a\n", {}, "line 2: a span runs from 0.0 to nan"),
        ("tag", "a\tO\nb\n", {}, "line 2: has only 'b'"),
        ("qa", SQUAD, {}, "article 1, paragraph 1, question 1: its answer 'l' is not at.*occurs 3 times"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_names_the_file_the_place_and_the_cause(read, task, content, options, cause):
    with pytest.raises(DkplmError, match=rf"rows\.txt.*{cause}"):
        read(task, content, learn=True, **options)


def test_rows_are_read_from_a_url():
    with fsspec.open("memory://rows.csv", "w") as stream:
        stream.write("text,label\nFine,good\n")
    assert [row.label for row in make_task({"task": "classify"}).read("memory://rows.csv")] == ["good"]


def test_a_label_that_train_lacks_is_named_unless_only_its_case_differs(read):
    task = make_task({"task": "classify"})
    task.learn(read("classify", "text,label\na,x\nb,y\n"))
    known, new, capital = (EncodedRow(row, [], []) for row in read("classify", "text,label\na,x\nb,z\nc,Y\n"))
    assert (task.label(known), task.label(new)) == ([], ["z"])
    with pytest.raises(DkplmError, match="line 4: its label 'Y' differs from 'y' only in letter case"):
        task.label(capital)


def test_an_answer_is_placed_by_its_offset_or_else_where_it_alone_occurs(read):
    given = [("l", 10 + TEXT[10:].index("l")), ("Brazil", 19), ("l", -1), ("Peru", 3)]
    answers = [{"text": text, "answer_start": start} for text, start in given]
    [row] = read("qa", {"question": "Where?", "context": TEXT, "answers": answers}, learn=True)
    assert row.label == [("l", (12, 13)), ("Brazil", (20, 26)), ("l", None), ("Peru", None)]


@pytest.mark.parametrize(
    ("task", "file", "rows", "labels"),
    [
        ("typing", "open-entity/train.json", 1998, 9),
        ("typing", "figer/exp.label", 563, 43),
        ("relation", "fewrel/val_wiki.json.gz", 11200, 16),
        ("relation", "wiki80/dev.txt.gz", 5600, 80),
        ("relation", "fewrel-ernie-layout/test.json", 2800, 80),
        ("classify", "uci-sentiment/imdb_labelled.txt", 1000, 2),
        ("classify", "uci-sentiment/amazon_cells_labelled.txt", 1000, 2),
        ("classify", "banking77/train.csv", 10003, 77),
        ("classify", "snli-cad/train.tsv", 1666, 3),
        ("relation", "task-layouts/semeval-train.txt.gz", 6507, 18),
        ("relation", "biomedical/chemprot-dev.txt", 2427, 12),
        ("qa", "task-layouts/cmrc2018_trial.json", 1002, 0),
        ("qa", "xquad/xquad.en.json", 1190, 0),
        ("tag", "wnut17/wnut17train.conll", 3394, 13),
        ("tag", "wnut17/emerging.dev.conll", 1009, 13),
    ],
)
def test_real_files_load_whole(data, task, file, rows, labels):
    reader = make_task({"task": task})
    found = reader.read(data / file)
    reader.learn(found)
    assert (len(found), len(reader.labels)) == (rows, labels)
    if task == "tag":
        tags = Counter(tag[0] for row in found for tag in row.label)
        assert (tags.total(), tags["B"]) == {3394: (62730, 1975), 1009: (15733, 836)}[rows]


def test_real_files_with_numbered_columns_load_whole(data):
    rows = make_task({"task": "tag"}).read(data / "task-layouts/germeval-dev.tsv")
    assert (marked(rows[0])[:2], sum(tag[0] == "B" for row in rows for tag in row.label)) == (
        ["Gleich", "darauf"],
        2674,
    )
    task = make_task({"task": "classify", "text_columns": ["6", "7"], "label_column": "5"})
    task.learn(rows := task.read(data / "task-layouts/sts-dev.tsv"))
    assert (len(rows), task.is_score, rows[1].label) == (1500, True, "4.750")


def test_an_entitys_id_may_be_zero():
    pair = {"h": {"pos": [0, 2], "id": 0}, "t": {"pos": [6, 8], "id": 1}}
    [row] = make_task({"task": "relation"}).read([{"text": "Bo in Ur", "relation": "in", **pair}])
    assert [mention.entity for mention in row.texts[0].mentions] == ["0", "1"]


def test_a_tagger_reads_only_its_own_keys_as_text():
    task = make_task({"task": "tag"})
    [row] = task.read([{"question": "Who?", "text_a": "Bo sails", "label": "B-PER O"}])
    assert (row.texts[0].text, row.label) == ("Bo sails", ["B-PER", "O"])
