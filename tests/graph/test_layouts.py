"""A header wins over the look of the cells, and a file that two readings fit is refused until an option decides."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkplm.core.errors import DkplmError
from dkplm.data.readings import AmbiguousFileError, collect_readings
from dkplm.graph.embedding.imported import import_vectors
from dkplm.graph.readers.id_tables import read_numbered_ids
from tests.graph.support import facts_of, names_of

USES = {("kettle", "boils", "water"), ("boiler", "boils", "water")}
TOWN = [("oslo", "in", "norway")]


def offered(caught):
    """The value of the first option that an ambiguous file's message offers."""
    return shlex.split(next(iter(caught.value.readings)))[1].split(",")


@pytest.mark.parametrize(
    "text",
    [
        ":START_ID,:END_ID,:TYPE\nkettle,water,boils\nboiler,water,boils\n",
        ":START_ID(Tool),since:int,:END_ID(Stuff),:TYPE\nkettle,1,water,boils\nboiler,2,water,boils\n",
        "~id,~from,~to,~label\n1,kettle,water,boils\n2,boiler,water,boils\n",
        "?s\t?p\t?o\nkettle\tboils\twater\nboiler\tboils\twater\n",
        "edge_id,source,source_type,target,type\n1,kettle,tool,water,boils\n2,boiler,tool,water,boils\n",
        "subject,predicate,object,source_id\nkettle,boils,water,book\nboiler,boils,water,web\n",
        "# Made by a script\n# Fields:\n# Head\tRelation\tTail\n#\nkettle\tboils\twater\nboiler\tboils\twater\n",
    ],
)
def test_headers_of_other_tools(make, write, text):
    assert facts_of(make(write(text))) == USES


def test_triples_and_labels_in_a_workbook(make, tmp_path):
    pd.DataFrame(sorted(USES), columns=["Head", "Relation", "Tail"]).to_excel(tmp_path / "t.xlsx", startrow=1)
    pd.DataFrame({"name": ["Water"], "id": ["water"]}).to_parquet(tmp_path / "l.parquet")
    with collect_readings() as readings:
        graph = make(tmp_path / "t.xlsx", labels=[tmp_path / "l.parquet"])
    assert (facts_of(graph), names_of(graph)) == (USES, {("Water", "water", "label")})
    assert readings[str(tmp_path / "l.parquet")] == "Parquet; id from 'id', label from 'name'"


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("tool,action,stuff\nkettle,boils,water\nboiler,boils,water\n", "line 1 could be a header"),
        ("col1\tcol2\tcol3\nkettle\tboils\twater\nboiler\tboils\twater\n", "line 1 could be a header"),
        ("head,relation,predicate,tail\nkettle,boils,R1,water\nboiler,boils,R1,water\n", "could be the relation"),
    ],
)
def test_the_option_that_a_refusal_offers_reads_the_triples(make, write, text, question):
    with pytest.raises(AmbiguousFileError, match=f"(?s){question}.*head='kettle', relation='boils'") as caught:
        make(write(text))
    assert facts_of(make(write(text), columns=offered(caught))) == USES


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2)])
def test_relations_in_another_column_are_not_taken_for_entities(make, write, order):
    chain = [(f"n{at}", "next", f"n{at + 1}") for at in range(4)]
    path = write("".join("\t".join(triple[at] for at in order) + "\n" for triple in chain))
    with pytest.raises(AmbiguousFileError, match="looks more like the relations") as caught:
        make(path)
    assert facts_of(make(path, columns=offered(caught))) == set(chain)


def test_a_bar_in_an_id_is_a_list_or_text_as_the_user_says(make, write):
    path = write("head\trelation\ttail\na\tp\tb|c\nb\tp\tc\n")
    with pytest.raises(AmbiguousFileError, match="--bars lists"):
        make(path)
    assert facts_of(make(path, bars="lists")) == {("a", "p", "b"), ("a", "p", "c"), ("b", "p", "c")}
    assert facts_of(make(path, bars="text")) == {("a", "p", "b|c"), ("b", "p", "c")}


@pytest.mark.parametrize(
    "text",
    [
        "id,label,name,synonyms\noslo,City,Oslo,Christiania|Tiger City\n",
        "townId:ID(Town),:LABEL,name:string,aliases:string[]\noslo,City,Oslo,Christiania;Tiger City\n",
        "row_id,TownID,CountyName,TownName,Synonyms\n7,oslo,Viken,Oslo,Christiania; Tiger City\n",
        "id,english,synonyms\noslo,Oslo,Christiania,Tiger City\n",
        "oslo\tOslo\tChristiania|Tiger City\n",
        "id\tsynonyms\noslo\tOslo|Christiania|Tiger City\n",
        "node1\tlabel\tnode2\noslo\tlabel\t'Oslo'@en|'Осло'@ru\noslo\talias\t'Christiania'@en|\"Tiger City\"\n"
        "oslo\tdescription\t'a capital'@en\n",
    ],
)
def test_names_under_other_headers(make, write, text):
    expected = {("Oslo", "oslo", "label"), ("Christiania", "oslo", "alias"), ("Tiger City", "oslo", "alias")}
    assert names_of(make(TOWN, labels=[write(text)])) == expected


@pytest.mark.parametrize(
    "text",
    [
        "id,english,french\noslo,Oslo,Oslo\nnorway,Norway,Norvège\n",
        "key,nom,note\noslo,Oslo,a city\nnorway,Norway,a country\n",
        "oslo\tOslo\tPlace\nnorway\tNorway\tPlace\n",
        "oslo\ten\tOslo\nnorway\ten\tNorway\n",
        "TownID,CountryID,name\noslo,norway,Oslo\nnorway,oslo,Norway\n",
    ],
)
def test_the_option_that_a_refusal_offers_reads_the_labels(make, write, text):
    with pytest.raises(AmbiguousFileError, match="--label-columns") as caught:
        make(TOWN, labels=[write(text)])
    graph = make(TOWN, labels=[write(text)], label_columns=offered(caught))
    assert names_of(graph) == {("Oslo", "oslo", "label"), ("Norway", "norway", "label")}


def test_a_header_says_which_of_two_columns_of_numbers_holds_the_ids(make, write):
    graph = make([("1", "p", "2")], labels=[write("name,id\n2,1\n1,2\n")])
    assert names_of(graph) == {("2", "1", "label"), ("1", "2", "label")}


def test_a_row_of_names_that_are_header_words_is_no_header(make, write):
    graph = make([("a", "P2", "b")], relation_labels=[write("P2\tnear\nP1\ttitle\tname\nP3\tfar\n")])
    assert graph.relation(0).names == ["near"]


def test_a_name_that_a_comma_cuts_is_refused(make, write):
    with pytest.raises(DkplmError, match="line 2: found 3 cells, not 2"):
        make(TOWN, labels=[write("id,name\noslo,Oslo, Norway\n")])


def test_kgtk_literals_are_names_and_not_entities(make, write):
    rows = ["P17\tQ2", "label\t'Ness\\'s Point'@en", 'P1\t"text"', "P2\t+12.5", "P3\t^2020-01-01T00:00:00Z/11"]
    graph = make(write("id\tnode1\tlabel\tnode2\n" + "".join(f"e\tQ1\t{row}\n" for row in rows)))
    assert (facts_of(graph), names_of(graph)) == ({("Q1", "P17", "Q2")}, {("Ness's Point", "Q1", "label")})


def test_an_openke_split_is_known_by_its_count_line(make, write):
    ids = write("2\nkettle\t1\nwater\t0\n", "entity2id.txt")
    write("1\nboils\t0\n", "relation2id.txt", ids)
    assert facts_of(make(write("1\n1 0 0\n", "train.txt", ids))) == {("kettle", "boils", "water")}
    with pytest.raises(AmbiguousFileError, match="--format openke"):
        make(uncounted := write("1 0 0\n", "test.txt", ids))
    assert facts_of(make(uncounted, format="openke")) == {("kettle", "boils", "water")}


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("entity_to_id.tsv", "id\tlabel\n", "{place}\t{id}\n"),
        ("ids.csv", "id,index\n", "{id},{place}\n"),
        ("entity2id.txt", "", "{id}\t{place}\n"),
    ],
)
def test_ids_that_are_numbers_keep_their_places(write, name, header, row):
    ids = sorted(map(str, range(12)))
    text = header + "".join(row.format(id=one, place=place) for place, one in enumerate(ids))
    assert read_numbered_ids(write(text, name)) == ids


def test_two_columns_that_both_count_from_zero_need_an_option(write):
    path = write("0\t1\n1\t2\n2\t0\n")
    with pytest.raises(AmbiguousFileError, match="--id-columns 2,1"):
        read_numbered_ids(path)
    assert read_numbered_ids(path, columns=["2", "1"]) == ["1", "2", "0"]
    assert read_numbered_ids(write("0\t17\n1\t5\n")) == ["17", "5"]


def test_vectors_that_start_with_a_number_beside_an_id_file_need_an_option(make, write):
    graph, files = make([("0", "p", "1")]), [write("0 0.5 0.0\n1 0.25 0.0\n"), write("0 1.0 1.0\n")]
    ids = {"entity_ids": write("1\n0\n"), "relation_ids": write("p\n")}
    with pytest.raises(AmbiguousFileError, match="--format numbered"):
        import_vectors(graph, *files, **ids)
    assert import_vectors(graph, *files, **ids, format="numbered").entity[:, 0].tolist() == [0.25, 0.5]


def test_biggraph_translations_point_from_head_to_tail(make, write):
    graph, entities = make([("a", "p", "b")]), write("entity,x,y\na,0.5,1\nb,0.75,3\n")
    export = "p\tlhs\ttranslation\ttranslation\t2\t9\t9\np\trhs\ttranslation\ttranslation\t2\t-0.25\t-2\n"
    with pytest.raises(DkplmError, match=re.escape("its operator is ['diagonal']")):
        import_vectors(graph, entities, write(export.replace("translation", "diagonal")))
    vectors = import_vectors(graph, entities, write(export))
    assert np.array_equal(vectors.entity[0] + vectors.relation[0], vectors.entity[1])


TERMS = [
    {"id": "T1", "name": "Vessel", "parents": [], "synonyms": ["boat", "ship, large"]},
    {"id": "T2", "name": "Barge", "parents": ["T1"], "synonyms": []},
]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_parents_and_aliases_may_be_lists_in_brackets(make, tmp_path, suffix):
    frame, path = pd.DataFrame(TERMS), tmp_path / f"terms.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    graph = make(path)
    assert facts_of(graph) == {("T2", "is_a", "T1")}
    assert {name[:2] for name in names_of(graph)} == {
        ("Vessel", "T1"),
        ("boat", "T1"),
        ("ship, large", "T1"),
        ("Barge", "T2"),
    }


def test_a_list_of_tails_is_no_id(make, write):
    path = write('{"h": "a", "r": "p", "t": ["b", "c"]}\n', "t.jsonl")
    with pytest.raises(DkplmError, match=r"column t holds lists.*--bars lists"):
        make(path)
    assert facts_of(make(path, bars="lists")) == {("a", "p", "b"), ("a", "p", "c")}


def test_a_list_among_single_tails_is_no_id(make, write):
    path = write('{"h": "a", "r": "p", "t": ["b", "c"]}\n{"h": "b", "r": "p", "t": "c"}\n', "t.jsonl")
    with pytest.raises(AmbiguousFileError, match="one id or a list"):
        make(path)
    assert facts_of(make(path, bars="lists")) == {("a", "p", "b"), ("a", "p", "c"), ("b", "p", "c")}


def test_ids_may_have_brackets(make, write):
    salt = {("salt", "has", "[Na+]"), ("salt", "has", "[Cl-]"), ("Na+", "is", "[Na+]")}
    assert facts_of(make(sorted(salt))) == salt
    path = write("head\trelation\ttail\nsine\trange\t[-1, 1]\n")
    with pytest.raises(DkplmError, match="--bars text"):
        make(path)
    assert facts_of(make(path, bars="text")) == {("sine", "range", "[-1, 1]")}


def test_a_parent_called_none_may_have_its_row_far_down(make):
    others = "".join(f"T{at}\tKind {at}\t\n" for at in range(300))
    assert facts_of(make(f"id\tname\tparent\nR\tRaft\tNone\n{others}None\tNo kind\t\n")) == {("R", "is_a", "None")}


def test_a_data_frames_parents_are_whole_beside_a_spelled_gap(make):
    assert facts_of(make("id\tname\tparent\n1\tVessel\tNULL\n2\tBarge\t1.0\n")) == {("2", "is_a", "1")}


def test_a_databases_null_is_no_parent_unless_a_row_has_that_id(make):
    graph = make("id\tname\tparent\nT1\tVessel\tNULL\nT2\tCar\t\\N\nNone\tNo kind\tT1\nT3\tRaft\tNone\n")
    assert facts_of(graph) == {("None", "is_a", "T1"), ("T3", "is_a", "None")}


def test_json_rows_give_names_under_keys_that_come_late(make, write):
    rows = [*({"id": f"X{at}", "label": "Other"} for at in range(300)), {"id": "a", "label": "Ur", "aliases": ["Urim"]}]
    graph = make("a\tp\tb\n", labels=[write("\n".join(map(json.dumps, rows)), "labels.jsonl")])
    assert {name for name, id, _ in names_of(graph) if id == "a"} == {"Ur", "Urim"}


def test_a_name_beside_an_id_may_come_on_a_later_row(make):
    graph = make("head_id\thead_name\trelation\ttail\nQ1\t\tp\tQ2\nQ1\tVarn\tp\tQ3\n")
    assert graph.entity_label(graph.find(["Q1"])[0]) == "Varn"


@pytest.mark.parametrize(
    "text",
    [
        "head,relation,tail\na,p,b\n\ufeffhead,relation,tail\nc,p,d\n",
        "head,relation,tail\na,p,b\nhead,relation,tail\nc,p,d\n",
        "head,relation,tail\na,p,b\nHead,Relation,TAIL\nc,p,d\n",
        "Head,Relation,Tail\na,p,b\nhead, relation, tail\nc,p,d\n",
    ],
)
def test_joined_files_repeat_their_header(make, write, text):
    assert facts_of(make(write(text, "t.csv"))) == {("a", "p", "b"), ("c", "p", "d")}


@pytest.mark.parametrize("header", ["Özne,İlişki,Nesne", "ΑΠΟ,ΣΧΕΣΗ,ΠΡΟΣ"])
def test_a_repeated_header_is_skipped_in_any_alphabet(make, write, header):
    graph = make(write(f"{header}\na,p,b\n{header}\nc,p,d\n", "t.csv"), columns=header.split(","))
    assert facts_of(graph) == {("a", "p", "b"), ("c", "p", "d")}


def test_a_typed_cell_may_stand_under_a_header_that_is_a_row(make, write, tmp_path):
    pq.write_table(pa.table({"0": ["id", "a", None], "1": ["label", "Ant", "Nobody"]}), tmp_path / "names.parquet")
    graph = make(write("a\tp\tb\n", "t.tsv"), labels=[tmp_path / "names.parquet"])
    assert graph.labels[graph.find(["a"])[0]] == "Ant"


def test_leaving_out_one_total_does_not_let_the_next_in(make, write):
    file = write("id,parent,tons\ns1,ship,900\nSubtotal,,900\nGrand Total,,900\n", "t.csv")
    with pytest.raises(DkplmError, match="id!=Grand Total"):
        make(file, where=["id!=Subtotal"])
    assert make(file, where=["id!=Subtotal", "id!=Grand Total"]).num_entities == 2


@pytest.mark.parametrize("word", ["Total", "GRAND TOTAL:", "Subtotal"])
def test_a_row_that_could_be_a_total_needs_a_choice(make, write, word):
    file = write(f'id,name,parent,tons\ns1,Heron,ship,900\ns2,Tern,ship,300\n{word},,,"1,200"\n', "t.csv")
    with pytest.raises(DkplmError, match=r"line 4.*a sum of other rows") as caught:
        make(file)
    without, kept = (make(file, where=[one]) for one in re.findall("--where '(.*?)'", str(caught.value)))
    assert (without.num_entities, kept.num_entities) == (3, 4)


def test_a_company_may_be_called_total(make, write):
    graph = make(write("id,parent,founded\nVarn,company,1901\nTotal,company,1924\n", "t.csv"))
    assert facts_of(graph) == {("Varn", "is_a", "company"), ("Total", "is_a", "company")}


def test_parquet_gives_the_names_of_classes_and_whole_numbers_in_full(make, tmp_path):
    features = {"relation": {"names": ["likes", "fears"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"head": ["a"], "relation": [1], "tail": ["b"]}, metadata=metadata), tmp_path / "classes")
    pq.write_table(pa.table({"head": [1], "relation": ["p"], "tail": [123456789012345.0]}), tmp_path / "floats")
    assert facts_of(make(tmp_path / "classes")) == {("a", "fears", "b")}
    assert facts_of(make(tmp_path / "floats")) == {("1", "p", "123456789012345")}
