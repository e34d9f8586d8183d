"""Tables as corpora, and annotated files that must not pass for prose."""

import json

import openpyxl
import pytest

from dkplm.core.errors import DkplmError
from dkplm.data.readings import AmbiguousFileError, collect_readings
from dkplm.text.corpus import read_corpus
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.spacing import split_words
from tests.text.support import named, row, small_graph

TEXTS = ["Ada wrote; she left.", "London is large."]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return small_graph(tmp_path_factory.mktemp("graph"))


@pytest.fixture
def texts(graph, tmp_path):
    def texts(name, content, **options):
        (tmp_path / name).write_text(content.format(*TEXTS), encoding="utf-8")
        return [document.text for document in read_corpus([tmp_path / name], graph, CorpusOptions(**options))]

    return texts


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "id,Text,title\n1,{},A\n2,{},B\n", {}),
        ("a.csv", 'My notes\n\nPMID;Abstract\n1;"{}"\n;\n2;{}\n', {}),
        ("a.csv", "text\n{}\ntext\n{}\n", {}),
        ("a.csv", "id, text\n1, {}\n\ufeffid, text\n2, {}\n", {}),
        ("a.txt", "label,sentence\npos,{}\nneg,{}\n", {}),
        ("a.txt", "{}\t0\n{}\t1\n", {}),
        ("a.tsv", "D1\t{}\nD2\t{}\n", {}),
        ("a.tsv", "{}\n{}\n", {}),
        ("a.csv", "key,note\n1,{}\n2,{}\n", {"text_columns": ("note",)}),
        ("a.csv", "key,note\n1,{}\n2,{}\n", {"text_columns": ("2",)}),
        ("a.tsv", "One more\t{}\nTwo more\t{}\n", {"text_columns": ("2",)}),
        ("a.dat", "7|{}\n8|{}\n", {"format": "bars"}),
        ("a.csv", "{}\n{}\n", {"format": "lines"}),
        ("a.jsonl", '{{"body": "{}"}}\n{{"Body": "{}"}}\n', {}),
        ("a.jsonl", '{{"text": "x", "note": "{}"}}\n{{"note": "{}"}}\n', {"text_columns": ("note",)}),
    ],
)
def test_the_text_column_is_found(texts, name, content, options):
    assert texts(name, content, **options) == TEXTS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "title,abstract\n{},{}\n"),
        ("a.jsonl", '{{"premise": "{}", "hypothesis": "{}"}}\n'),
        ("a.txt", "{}\t{}\t1\n"),
    ],
)
def test_two_text_columns_need_the_option(texts, name, content):
    with pytest.raises(AmbiguousFileError, match=r"(?s)--text-columns \w+ .*Ada wrote.*--text-columns \w+ .*London"):
        texts(name, content)
    assert texts(name, content, text_columns=("1", "2")) == ["\n\n".join(TEXTS)]


def test_sentences_with_a_comma_are_not_cut_at_it(texts):
    content = "Yes, thank you\nNo, thank you\nYes, I do\nNo, I do not\n"
    assert texts("a.txt", content) == content.splitlines()
    with pytest.raises(AmbiguousFileError, match="--format lines"):
        texts("a.csv", "Good morning, Ada\nGood night, Charles\n")


def test_a_label_at_the_end_of_each_line_is_no_part_of_the_text(texts):
    assert texts("a.txt", "{0},pos\n{1},neg\n" * 2) == TEXTS * 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("-DOCSTART- -X- -X- O\n\nAda NNP B-NP B-PER\nleft VBD B-VP O\n. . O O\n", "as in CoNLL"),
        ("Ada\tB\nleft\tO\n\nNew\tB\nYork\tI\n", "as in CoNLL"),
        ("# text = Ada left\n1\tAda\tAda\tPROPN\t_\t_\t2\tnsubj\t_\t_\n", "CoNLL-U"),
        ("Ada/NNP left/VBD the/DT city/NN ./.\n", "a tag after each word"),
        ("__label__pos Ada liked it\n", "fastText"),
        ('1\t"<e1>Ada</e1> left <e2>London</e2>."\nOther\nComment:\n', "markers around spans"),
        ('{{"text": "<< Ada >> left [[ London ]].", "label": "left"}}\n', "markers around spans"),
    ],
)
def test_an_annotated_file_is_not_prose_unless_the_user_says_so(texts, content, cause):
    with pytest.raises(DkplmError, match=f"{cause}.* --format"):
        texts("a.txt", content)
    assert texts("a.txt", content, format="lines") == list(filter(None, content.format().splitlines()))


@pytest.mark.parametrize(
    "format", ["pubtator", "brat", "mediawiki", "wikiextractor", "fewrel", "ernie", "parquet", "xlsx"]
)
def test_a_wrong_format_is_refused(texts, format):
    with pytest.raises(DkplmError, match=r"a\.txt"):
        texts("a.txt", "[1]\n", format=format)


def test_a_sheet_with_links_and_the_line_that_reports_it(graph, tmp_path):
    book, linked = openpyxl.Workbook(), row("In London.", london="London")
    for cells in (["Id", "Text", "Mentions", "Year"], [7, linked["text"], json.dumps(linked["mentions"])], [8, "Two"]):
        book.active.append(cells)
    book.save(tmp_path / "a.xlsx")
    with collect_readings() as readings:
        first, second = read_corpus([tmp_path], graph)
    assert (first.id, named(first), second.mentions) == ("7", [("London", "london")], None)
    reading = "an Excel sheet with a header; text from 'Text', id from 'Id', mentions from 'Mentions'; unused: 'Year'"
    assert readings == {str(tmp_path / "a.xlsx"): reading}


def test_a_table_beside_texts_is_left_out_of_a_folder(graph, tmp_path):
    (tmp_path / "metadata.csv").write_text("id,title\n1,A title\n")
    (tmp_path / "1.txt").write_text("One.\n")
    assert [document.text for document in read_corpus([tmp_path], graph)] == ["One."]
    assert [document.text for document in read_corpus([tmp_path], graph, CorpusOptions(format="csv"))] == ["A title"]


def test_words_are_counted_in_any_script():
    assert [len(split_words(text)) for text in ("One  two\n", "Zoë left", "我在 New York")] == [2, 2, 4]


@pytest.mark.parametrize(
    ("path", "documents"), [("banking77/test.csv", 3080), ("uci-sentiment/imdb_labelled.txt", 1000)]
)
def test_real_tables_load_whole(data, graph, path, documents):
    read = [document.text for document in read_corpus([data / path], graph)]
    assert len(read) == documents and not any("\t" in text for text in read)


@pytest.mark.parametrize(
    "path",
    ["wnut17/emerging.dev.conll", "figer/exp.label", "task-layouts/germeval-dev.tsv", "biomedical/chemprot-dev.txt"],
)
def test_real_annotated_files_are_refused(data, graph, path):
    with pytest.raises(DkplmError, match="is an annotated file"):
        read_corpus([data / path], graph)
