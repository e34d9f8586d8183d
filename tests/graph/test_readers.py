import json
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkplm.core.errors import DkplmError
from dkplm.graph.readers import read_facts
from dkplm.graph.readers.id_tables import read_numbered_ids
from tests.graph.support import facts_of, names_of

FACTS = {("a", "p", "é"), ("é", "q", "東")}


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("a\tp\té\né\tq\t東\n", ""),
        ("H\tT\tR\na\té\tp\né\t東\tq\n", ""),
        ("a p é\né  q 東", ""),
        ("\ufeffMy graph;;\r\n\r\nSubject;Predicate;Object\r\na;p;é\r\n;;\r\né;q;東\r\n", ""),
        (",tail,head,relation,weight\n0,é,a,p,1\n1,東,é,q,\n", ""),
        ("id\tnode1\tlabel\tnode2\n1\ta\tp\té\n2\té\tq\t東\n", ""),
        ("head,head_id,relation,tail,tail_id\nA,a,p,E,é\nE,é,q,T,東\n", ""),
        ("a\té\tp\né\t東\tq\n", "head,tail,relation"),
        ("1\ta\té\tp\n2\té\t東\tq\n", "_,head,tail,relation"),
        ("p\ta\té\t0.5\nq\té\t東\t0.1\n", "2,1,3"),
        ("Disease,Gene,Link\né,a,p\n東,é,q\n", "gene,link,disease"),
        ("head,tail,relation\na,é,p\né,東,q\n", "head,relation,tail"),
    ],
)
def test_tables(make, write, text, columns):
    assert facts_of(make(write(text, "triples.csv.gz"), columns=columns.split(",") if columns else ())) == FACTS


@given(st.lists(st.tuples(*[st.text('aé東😀 ,;"', max_size=5).map("{}1".format).map(str.strip)] * 3), min_size=1))
def test_ids_are_any_strings(make, triples):
    assert facts_of(make(triples, columns=["head", "relation", "tail"])) == set(triples)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.tsv", "", "holds no triples"),
        ("t.tsv", "head\trelation\ttail\n", "holds no triples"),
        ("t.tsv", "a\tp\tb\n\nc\t\td\n", "line 3: found .* needs a head"),
        ("t.tsv", "a\tp\tb\tc\n", "line 1: found 4 cells.*--columns"),
        ("t.csv", "head,relation,tail\nWashington, D.C.,in,US\n", "line 2: found 4 cells"),
        ("t.csv", "source,target,weight\na,b,1\n", "does not name a head"),
        ("train2id.txt", "1\n0 1 0\n", "OpenKE"),
        ("t.ttl", "@prefix a: <b> .\na:x a:y .", "line 2: not valid Turtle"),
        ("t.owl", "Prefix(:=<x:>)\nOntology(<x:o>)", "functional.*RDF/XML or Turtle"),
        ("t.xml", "<?xml version='1.0'?><graphml/>", "not RDF/XML"),
        ("t.owl", "<?xml version='1.0' encoding='Shift_JIS'?><r:RDF xmlns:r='22-rdf-syntax-ns#'/>", "as UTF-8"),
        ("t.obo", "[Term]\nid: A:1\ndef: skipped\nis_obsolete: perhaps\n", "line 4: not valid OBO"),
        ("MRREL.RRF", "C1|T047|B2|Disease|\n", "line 1: .*16 fields"),
        ("t.parquet", "a,p,b\n", "as Parquet"),
        ("t.nt", "<a> <p> <b> .\n<a> <p> b .\n", "line 2"),
        ("t.nt", '<a> <http://schema.org/name> "\\q" .\n', "line 1: .*escape"),
        ("t.nt", '<a> <p> "text" .\n', "no statement joins"),
        ("t.json", '[\n{"id": "Q1", "cla', "line 2: not one whole JSON"),
        ("t.json", '{"head": "a"}', "line 1: .* not a Wikidata entity"),
    ],
)
def test_bad_triples_get_one_line_with_the_file(make, write, name, text, cause):
    with pytest.raises(DkplmError, match=cause) as caught:
        make(path := write(text, name))
    assert str(caught.value).startswith(str(path)) and "\n" not in str(caught.value)


def test_short_ids_are_not_taken_for_a_header(make):
    triples = [("s", "p", "t"), ("e1", "r", "e2"), ("object", "p", "object")]
    assert facts_of(make(triples)) == set(triples)


@pytest.mark.parametrize("separator", ["\t", ",", " "])
@given(
    st.lists(st.sampled_from(["{0}|p|b", "{0}|q|é ", "", "||", '"{0}"|p|b', "{0}|p|b|", "{0}||b", "{0}|p|b\u00a0c"]))
)
def test_the_fast_lane_changes_nothing(write, separator, shapes):
    rows = ["head|relation|tail", "a|p|b", *(shape.format(f"x{n}") for n, shape in enumerate(shapes))]
    path = write("\r\n".join(rows).replace("|", separator))

    def outcome(setting, value):
        with mock.patch(f"dkplm.{setting}", value):
            try:
                facts = read_facts([path])
            except DkplmError as error:
                return str(error)
        entities, relations = list(facts.entities), list(facts.relations)
        return [(entities[h], relations[r], entities[t]) for h, r, t in facts.triples()]

    assert outcome("data.blocks.BLOCK", 10) == outcome("graph.readers.tabular.read_blocks", lambda t, *_: t.rows())


def test_parquet(make, tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(
        pa.table({"Object": [2, 3], "Subject": [1, 2], "predicate": pa.array("pq").dictionary_encode()}), path
    )
    assert facts_of(make(path)) == {("1", "p", "2"), ("2", "q", "3")}
    table = pa.table({"x": [None, "a", " ", None], "y": [None, "p", "", "q"], "z": [None, "b", None, "c"]})
    pq.write_table(table[:3], path)
    assert facts_of(make(path, columns=["x", "y", "z"])) == {("a", "p", "b")}
    pq.write_table(table[:1], path)
    with pytest.raises(DkplmError, match="holds no triples"):
        make(path, columns=["x", "y", "z"])
    pq.write_table(table, path)
    with pytest.raises(DkplmError, match=r"row 4: found \['', 'q', 'c'\].* empty cell"):
        make(path, columns=["x", "y", "z"])


@pytest.mark.parametrize(
    "text",
    [
        "Q1\tOne, two\nQ2\t1984\n",
        "One, two\tQ1\n1984\tQ2\n",
        'Names\n\nID,Description,Label\nQ1,a pair,"One, two"\nQ2,a novel,1984\n',
        "Name;QID\nOne, two;Q1\n1984;Q2\n",
        "One,\u00a0two\tQ1\t57\n1984\tQ2\t3\n",
        "My names\nQ1\tOne, two\nQ2\t1984\n",
        "".join(f"Other\tX{n}\n" for n in range(3000)) + "One, two\tQ1\n1984\tQ2\n",
    ],
    ids=["id first", "ERNIE", "description", "header", "counts", "title", "late ids"],
)
def test_label_tables(make, write, text):
    graph = make([("Q1", "P1", "Q2")], labels=[write(text)])
    assert names_of(graph) == {("One, two", "Q1", "label"), ("1984", "Q2", "label")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("q1\tOne\n", "names none of the ids"), ("Q1\nQ2\n", "no names"), ("Q1\tOne\nQ2 Two\nQ3\tThree\n", "line 2")],
)
def test_bad_label_tables(make, write, text, cause):
    with pytest.raises(DkplmError, match=cause):
        make([("Q1", "P1", "Q2")], labels=[write(text)])


def test_openke_is_head_tail_relation(make, write):
    file = write("3\nNew York, NY\t2\nalone\t1\nUS\t0\n", "entity2id.txt")
    write("2\nunused\t0\nin\t1\n", "relation2id.txt", file)
    write("1\n2 0 1\n", "train2id.txt", file)
    graph = make(file.parent)
    assert (facts_of(graph), graph.num_entities, graph.num_relations) == ({("New York, NY", "in", "US")}, 3, 2)
    for text, cause in [
        ("2\n2 0 1\n", "announces '2' rows"),
        ("1\n3 0 1\n", "line 2"),
        ("2 0 2\n", "line 1"),
        ("-1 0 1\n", "line 1"),
    ]:
        with pytest.raises(DkplmError, match=cause):
            make(write(text, "train2id.txt", file))


IDS = ["Apollo 11", "Paris, Texas", "Rome, Ohio"]


@pytest.mark.parametrize(
    "text",
    [
        "Apollo 11\nParis, Texas\n\nRome, Ohio\n",
        'Apollo 11\n"Paris, Texas"\n"Rome, Ohio"\n',
        "3\nRome, Ohio\t2.0\nApollo 11\t0.0\nParis, Texas\t1.0\n",
        "Ids\nIndex;Entity\n0;Apollo 11\n1;Paris, Texas\n2;Rome, Ohio\n",
    ],
)
def test_tables_of_ids(write, text):
    assert read_numbered_ids(write(text)) == IDS


@pytest.mark.parametrize(
    ("text", "line"),
    [("My ids\na\t0\nb\t1\n", 1), ("a n/a\nb 1\nc 2\n", 1), ("a\t0\nb\t\nc\t2\n", 2), ("a\tx\nb\ty\n", 1)],
)
def test_a_bad_row_does_not_turn_numbers_into_parts_of_ids(write, text, line):
    with pytest.raises(DkplmError, match=f"line {line}: .*not an id and its number"):
        read_numbered_ids(write(text))


def test_a_title_above_no_header_is_named(make):
    with pytest.raises(DkplmError, match=r"line 1: found only 'My facts'\. If that is a title"):
        make("My facts\n\na\tp\tb\nb\tp\tc\n")


def test_wikidata_json(make, write):
    def claim(kind, value, rank="normal"):
        return {"rank": rank, "mainsnak": {"snaktype": "value", "datavalue": {"type": kind, "value": value}}}

    def item(number, rank="normal"):
        return claim("wikibase-entityid", {"entity-type": "item", "numeric-id": number}, rank)

    entities = [
        {
            "id": "Q1",
            "type": "item",
            "labels": {"en": {"value": "Cologne"}, "de": {"value": "Köln"}},
            "aliases": {"de": [{"value": "Kölle"}]},
            "sitelinks": {"enwiki": {"title": "Cologne"}, "dewiki": {"title": "Köln (Stadt)"}},
            "claims": {"P1": [item(2), item(3, "deprecated"), {"mainsnak": {"snaktype": "novalue"}}]},
        },
        {"id": "Q2", "type": "item", "labels": {"mul": {"value": "NRW"}}, "claims": {"P2": [claim("string", "x")]}},
        {"id": "P1", "type": "property", "labels": {"de": {"value": "liegt in"}}, "aliases": [], "claims": []},
    ]
    graph = make(write("[\n" + ",\n".join(map(json.dumps, entities)) + "\n]\n", "dump.json.gz"), language="de")
    assert facts_of(graph) == {("Q1", "P1", "Q2")} and graph.relation_label(0) == "liegt in"
    assert make(write(json.dumps(entities), "one-line.json")).fingerprint == graph.fingerprint
    assert graph.skipped == {"deprecated": 1, "valueless": 1}
    assert names_of(graph) == {
        *[("Köln", "Q1", "label"), ("Kölle", "Q1", "alias"), ("Köln (Stadt)", "Q1", "title"), ("NRW", "Q2", "label")]
    }


def test_ntriples(make, write):
    label = "<http://www.w3.org/2000/01/rdf-schema#label>"
    text = rf"""# A comment
        <x:a> <x:p> <x:caf\u00E9> . # and another
        <x:a> {label} "plain" .
        <x:a> {label} "A \"b\" \uD83D\uDE00"@EN .
        <x:a> {label} "Anders"@de .
        <x:p> {label} "visits" .
        <x:a> <x:age> "3"^^<x:int> .
        _:b <x:p> <x:a>.
        <https://en.wikipedia.org/wiki/Caf%C3%A9_X> <http://schema.org/about> <x:café> .
    """
    graph = make(write(text, "graph.nt"))
    assert facts_of(graph) == {("x:a", "x:p", "x:café")} and graph.relation_label(0) == "visits"
    assert graph.skipped == {"literals": 1, "blank nodes": 1}
    assert names_of(graph) == {('A "b" 😀', "x:a", "label"), ("plain", "x:a", "alias"), ("Café X", "x:café", "title")}


@pytest.mark.parametrize(
    ("file", "statements", "fact"),
    [
        ("openke-markg", 33_307, None),
        ("wikidata5m/valid.txt", 5_357, None),
        ("wikidata-dumps/FilterTrimmed.nt.gz", 898, ("Q26", "P17", "Q145")),
        ("wikidata-dumps/sample-dump-20150815.json.gz", 119, ("Q1", "P31", "Q1454986")),
        ("wikidata-dumps/sample_wikidata_items.json.bz2", 5_576, None),
    ],
)
def test_real_graphs_load_whole(make, data, file, statements, fact):
    graph = make(data / file)
    assert graph.num_triples + graph.skipped.get("repeated", 0) == statements
    assert fact is None or fact in facts_of(graph)
