"""PubTator and BRAT, as annotations and as a linked corpus."""

import gzip

import pytest

from dkplm.core.errors import DkplmError
from dkplm.text.annotations import TypedSpan
from dkplm.text.corpus import read_corpus
from dkplm.text.entity_ids import IdMatcher
from dkplm.text.readers.annotated import annotated_format, read_annotated
from tests.linker.test_linker import graph_of
from tests.text.support import named

PUBTATOR = """\
7|t|Aspirin and fever.
7|a|It eased renal and hepatic pain | V66M, unlike zorbol.
7\t0\t7\tAspirin\tChemical\tD1
7\t12\t17\tfever\tDisease\tMESH:D2
7\t28\t50\trenal and hepatic pain\tDisease\tD3|D4\trenal pain|hepatic pain
7\t53\t57\tV66M\tVariant\tp|SUB|V|66|M
7\t66\t72\tzorbol\tChemical\t-1
7\tTreats\tD1\tMESH:D2\tNovel

8|t|No annotations.
8|a|
"""
BRAT_TEXT = "Zoë took aspirin.\nHer left and right arm hurt.\n"
BRAT = """\
R1\tEases Arg2:T2 Arg1:T1\t
T1\tDrug 9 16\taspirin
T2\tPart 22 26;37 40\tleft arm
T3\tPain 41 45\thurt
E1\tPain:T3 Site:T2
R2\tCauses Arg1:T2 Arg2:E1
*\tEquiv T1 T3
N1\tReference T1 MeSH:D1\tAspirin
A1\tNegated E1
#1\tAnnotatorNotes T1\ta note
"""
SAVED = [
    lambda text: text.encode(),
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    pairs = [("D1", "D2"), ("X:D3", "X:77"), ("X:D4", "Y:D4"), ("55", "D1")]
    return graph_of(tmp_path_factory.mktemp("annotated"), pairs)


def read(path):
    return [annotated for _, annotated in read_annotated(path, annotated_format(path))]


@pytest.mark.parametrize(
    "save",
    [
        *SAVED,
        lambda text: ("My abstracts\n\n" + text.replace("\n\n", "\n")).encode(),
        lambda text: text.replace("\n", "  \n\n").encode(),
    ],
)
def test_pubtator(save, tmp_path):
    (file := tmp_path / "abstracts.txt.gz").write_bytes(gzip.compress(save(PUBTATOR)))
    first, second = read(file)
    assert [(first.text[span.start : span.end], span.type, span.entities) for span in first.spans] == [
        ("Aspirin", "Chemical", ("D1",)),
        ("fever", "Disease", ("MESH:D2",)),
        ("renal and hepatic pain", "Disease", ("D3", "D4")),
        ("V66M", "Variant", ("p|SUB|V|66|M",)),
        ("zorbol", "Chemical", ()),
    ]
    assert (first.id, first.entity_relations) == ("7", [("Treats", "D1", "MESH:D2")])
    assert (second.text, second.document().mentions) == ("No annotations.", None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("12\t17", "14\t19", "line 4: the text at 14-19 is 'ver. ', but the annotation says 'fever'"),
        ("66\t72", "66\t99", "line 7: the offsets 66-99 are empty or outside"),
        ("7\tTreats", "9\tTreats", "line 8: .* does not begin with 7"),
        ("\tChemical\t-1", "", "line 7: .* neither a span nor a relation"),
    ],
)
def test_bad_pubtator_is_named_by_its_line(old, new, message, tmp_path):
    (file := tmp_path / "a.pubtator").write_text(PUBTATOR.replace(old, new))
    with pytest.raises(DkplmError, match=message):
        read(file)


@pytest.mark.parametrize("save", SAVED)
@pytest.mark.parametrize("name", ["", "note.txt", "note.ann"])
def test_brat(save, name, tmp_path):
    (tmp_path / "note.txt").write_bytes(save(BRAT_TEXT))
    (tmp_path / "note.ann").write_bytes(save(BRAT))
    [note] = read(tmp_path / name)
    assert (note.id, note.text) == ("note", BRAT_TEXT)
    assert note.spans == [
        TypedSpan(9, 16, "Drug", ("MeSH:D1",)),
        TypedSpan(22, 40, "Part", has_gaps=True),
        TypedSpan(41, 45, "Pain"),
    ]
    assert note.span_relations == [("Eases", 0, 1), ("Causes", 1, 2), ("Equiv", 0, 2)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("41 45", "31 35", "line 4: the text at 31-35"),
        ("Arg2:E1", "Arg2:T9", "line 6: it refers to 'T9'"),
        ("T3\tPain", "T1\tPain", "line 4: T1 is defined twice"),
        ("A1\tNegated", "Negated", "line 9: .* is not a BRAT annotation"),
    ],
)
def test_bad_brat_is_named_by_its_line(old, new, message, tmp_path):
    (tmp_path / "note.ann").write_text(BRAT.replace(old, new))
    with pytest.raises(DkplmError, match=r"note\.txt is missing"):
        read(tmp_path)
    (tmp_path / "note.txt").write_text(BRAT_TEXT, encoding="utf-8")
    with pytest.raises(DkplmError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("stored", [BRAT_TEXT.replace("\n", "\r\n"), BRAT_TEXT, f"\ufeff{BRAT_TEXT}"])
def test_brats_offsets_may_count_carriage_returns_or_a_byte_order_mark(stored, tmp_path):
    (tmp_path / "note.txt").write_bytes(stored.encode())
    (tmp_path / "note.ann").write_text("T1\tPain 42 46\thurt\n")
    [note] = read(tmp_path)
    assert (note.text[42:46], note.spans) == ("hurt", [TypedSpan(42, 46, "Pain")])


def test_both_are_linked_corpora_with_the_graphs_ids(graph, tmp_path):
    for name, content in {"a.pubtator": PUBTATOR, "note.txt": BRAT_TEXT, "note.ann": BRAT}.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    first, second, note = read_corpus([tmp_path], graph)
    assert named(first)[:3] == [("Aspirin", "D1"), ("fever", "D2"), ("renal and hepatic pain", "X:D3")]
    assert (second.mentions, note.id, named(note)) == (None, "note", [("aspirin", "D1")])


def test_a_prefix_is_matched_only_where_that_is_safe(graph):
    ids = {"D1": "D1", "MESH:D1": "D1", "D3": "X:D3", "x:77": "X:77", "D4": "D4", "77": "77", "OMIM:55": "OMIM:55"}
    assert IdMatcher(graph).match(list(ids)) == list(ids.values())


def test_bc5cdr_loads_whole(data):
    documents = read(data / "biomedical" / "CDR_TrainingSet.PubTator.txt.gz")
    spans, relations = (sum(len(getattr(one, key)) for one in documents) for key in ("spans", "entity_relations"))
    assert (len(documents), spans, relations) == (500, 9385, 1038)
