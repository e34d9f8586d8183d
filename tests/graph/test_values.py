"""Literal values, and relations' descriptions, from each format that has them."""

import json

import numpy as np
import pandas as pd
import pytest

from dkplm.api import graphs
from dkplm.graph.readers.spelling import date_text
from dkplm.graph.store import Graph
from dkplm.graph.vectors import load_vectors, save_vectors
from dkplm.graph.writer.build import build_graph
from dkplm.saved.files import copy_graph
from tests.graph.support import PREFIXES, facts_of, names_of, values_of

TOWN = [("oslo", "in", "norway")]


def descriptions_of(graph):
    values = graph.values
    found = {graph.relation_label(r): graph.relation(r).description for r in range(graph.num_relations)}
    return found | {
        values.stored_attributes[a].names[0]: values.stored_attributes[a].description
        for a in range(values.num_attributes)
    }


@pytest.mark.parametrize(
    ("text", "precision", "expected"),
    [
        ("+1994-07-06T00:00:00Z", 11, "1994-07-06"),
        ("+1994-07-01T00:00:00Z", 10, "1994-07"),
        ("+1994-01-01T00:00:00Z", 9, "1994"),
        ("+00000001994-00-00T00:00:00Z", 11, "1994"),
        ("+1994-00-00T00:00:00Z", 8, "1990s"),
        ("+2001-00-00T00:00:00Z", 7, "21st century"),
        ("-1200-00-00T00:00:00Z", 7, "12th century BCE"),
        ("-0044-03-15T00:00:00Z", 11, "44-03-15 BCE"),
        ("1994-07-06T18:30:00+02:00", None, "1994-07-06 18:30:00+02:00"),
        ("1994-07-06Z", None, "1994-07-06"),
        ("0012-34-56", None, "0012-34-56"),
    ],
)
def test_dates_read_as_precisely_as_they_are_known(text, precision, expected):
    assert date_text(text, precision) == expected


def test_rdf_literals_change_no_edge(make, write):
    edges = ":oslo :liesIn :norway . :bergen :liesIn :norway .\n"
    literals = f"""
        :oslo rdfs:label "Oslo" ; rdfs:comment "A capital." ; :foundedIn 1040 ; :area "+454.0"^^xsd:decimal ;
            :motto "Unanimiter"@en-GB, "Enig"@no ; :history "{"long " * 50}" ; :flag "AAAA"^^xsd:base64Binary .
        :bergen :foundedIn "1040"^^xsd:gYear, 1040 ; :lastFire "1955-07-04T00:00:00Z"^^xsd:dateTime .
        :nowhere :height 3 .
        :liesIn rdfs:comment "ligger i"@no, "The country of a town."@en .
        :foundedIn a owl:DatatypeProperty ; rdfs:label "founded" ; skos:altLabel "built" ; skos:definition "A year." .
    """
    graph = make(write(PREFIXES + literals + edges, "towns.ttl"))
    assert graph.fingerprint == make(write(PREFIXES + edges, "towns.ttl")).fingerprint
    assert values_of(graph) == {
        *[("#oslo", "founded", "1040"), ("#oslo", "area", "454"), ("#oslo", "motto", "Unanimiter")],
        *[("#bergen", "founded", "1040"), ("#bergen", "last fire", "1955-07-04")],
    }
    assert graph.values.texts.find(["1955-07-04", "Oslo", "1040"]).tolist() == [1, -1, 0]
    assert (graph.values.stored_attributes[1].id, graph.values.stored_attributes[1].names) == (
        "#foundedIn",
        ["founded", "built"],
    )
    described = {name: text for name, text in descriptions_of(graph).items() if text}
    assert described == {"lies in": "The country of a town.", "founded": "A year."}
    assert graphs.info(graph.path)["values"] == {"statements": 5, "distinct": 4, "attributes": 4}


def test_a_graph_with_no_values(make):
    graph = make(TOWN)
    assert (values_of(graph), graph.values.num_attributes, graph.values.texts.find(["1"]).tolist()) == (set(), 0, [-1])
    assert graph.relation(0).description == ""


def test_wikidata_json(make, write):
    def claim(kind, value, rank="normal", **snak):
        return {"rank": rank, "mainsnak": {"snaktype": "value", "datavalue": {"type": kind, "value": value}, **snak}}

    def amount(number, unit="1", rank="normal"):
        return claim("quantity", {"amount": number, "unit": unit}, rank)

    site = "http://www.wikidata.org/entity/"
    claims = {
        "P1": [claim("wikibase-entityid", {"entity-type": "item", "id": "Q2"})],
        "P2": [amount("+8848", f"{site}Q11573"), amount("+5", f"{site}Q3"), amount("+1", rank="deprecated")],
        "P3": [amount("+10"), amount("+12", rank="preferred")],
        "P4": [claim("time", {"time": "+1953-01-01T00:00:00Z", "precision": 9})],
        "P5": [claim("string", "n-79", datatype="external-id"), claim("string", "peak.jpg", datatype="commonsMedia")],
        "P6": [
            claim("monolingualtext", {"text": text, "language": tag}) for text, tag in [("Top", "en"), ("Cime", "fr")]
        ],
    }
    entities = [
        {"id": "Q1", "type": "item", "claims": claims, "descriptions": {"en": {"value": "a mountain"}}},
        {"id": "Q3", "type": "item", "labels": {"en": {"value": "league"}}},
        {"id": "P1", "type": "property", "descriptions": {"en": {"value": "its range"}}},
        {"id": "P2", "type": "property", "labels": {"en": {"value": "height"}}},
    ]
    graph = make(write("\n".join(map(json.dumps, entities)), "dump.json"))
    expected = [("height", "8848 metre"), ("height", "5 league"), ("P3", "12"), ("P4", "1953"), ("P6", "Top")]
    assert (values_of(graph), graph.relation(0).description) == ({("Q1", *one) for one in expected}, "its range")


def test_wikidata_rdf_claims_no_day_that_it_does_not_know(make, write):
    text = """@prefix wd: <http://www.wikidata.org/entity/> . @prefix wdt: <http://www.wikidata.org/prop/direct/> .
        wd:Q1 wdt:P1 wd:Q2 ; wdt:P2 "1516-01-01T00:00:00Z"^^xsd:dateTime ; wdt:P3 "n-79" ; wdt:P4 "+7"^^xsd:decimal ;
            <http://wikiba.se/ontology#sitelinks> 4 ."""
    assert values_of(make(write(PREFIXES + text, "dump.ttl"))) == {("Q1", "P2", "1516"), ("Q1", "P4", "7")}


def test_kgtk(make, write):
    rows = ["P1\tQ2", "P2\t+12.5[+12,+13]Q11573", "P3\t^2020-01-01T00:00:00Z/9", "P4\t'Top'@en|'Cime'@fr", "P5\t@1.5/2"]
    rows = [f"Q1\t{row}" for row in [*rows, "description\t'a hill'@en"]] + ["P1\tdescription\t'its range'@en"]
    graph = make(write("node1\tlabel\tnode2\n" + "\n".join(rows)))
    expected = [("P2", "12.5 metre"), ("P3", "2020"), ("P4", "Top"), ("P5", "1.5, 2")]
    assert (values_of(graph), graph.relation(0).description) == ({("Q1", *one) for one in expected}, "its range")


def test_obo(make, write):
    text = """[Term]
        id: C:1
        def: "A salt." []
        relationship: made_of C:2
        property_value: mass "58.44" xsd:decimal
        property_value: IAO:0000117 "an editor" xsd:string
        property_value: dcterms:date "2020-01-01" xsd:date
        [Typedef]
        id: made_of
        def: "Links a \\"whole\\" to its stuff." [PMID:1]
    """
    graph = make(write(text, "salts.obo"))
    assert values_of(graph) == {("C:1", "mass", "58.44")}
    assert graph.relation(0).description == 'Links a "whole" to its stuff.'


@pytest.mark.parametrize(
    "text",
    [
        "id,name,description,founded,tags,wikidata_id,mayor\noslo,Oslo,A capital,1040.0,port|old,Q5,NULL\nx,X,,1,,,\n",
        "townId:ID,name,founded:int,tags:string[],note:IGNORE\noslo,Oslo,1040,port;old,check\n",
        ',id,name,founded,tags\n0,oslo,Oslo,1040,"[""port"", ""old""]"\n',
        "id,name,founded,tags,source\noslo,Oslo,1040,port|old,atlas\noslo,Oslo,1040,,web\n",
    ],
)
def test_the_other_columns_of_a_node_table(make, write, text):
    expected = {("oslo", "founded", "1040"), ("oslo", "tags", "port"), ("oslo", "tags", "old")}
    graph = make(TOWN, labels=[write(text)])
    assert (values_of(graph), names_of(graph)) == (expected, {("Oslo", "oslo", "label")})
    assert graph.fingerprint == make(TOWN).fingerprint


def test_a_node_table_among_the_triples_files(write, tmp_path):
    nodes = pd.DataFrame({"id": ["oslo"], "name": ["Oslo"], "charter": [pd.Timestamp("1624-09-27")]})
    nodes.to_parquet(tmp_path / "nodes.parquet")
    graph = build_graph([tmp_path / "nodes.parquet", write("oslo\tin\tnorway\n")], tmp_path / "graph")
    assert (facts_of(graph), values_of(graph)) == (set(TOWN), {("oslo", "charter", "1624-09-27")})


def test_a_table_names_and_describes_relations_and_attributes(make, write):
    table = "id,label,description\nin,lies in,The country of a town\npop,population,How many live there\n"
    graph = make(TOWN, labels=[write("id,name,pop\noslo,Oslo,7\n")], relation_labels=[write(table)])
    assert descriptions_of(graph) == {"lies in": "The country of a town", "population": "How many live there"}
    graph = make(TOWN, relation_labels=[write("id\tdescription\nin\tthe country that a town is part of\n")])
    assert (graph.relation(0).names, graph.relation(0).description) == (["in"], "the country that a town is part of")


def test_a_column_of_numbers_is_not_taken_for_the_names(make, write):
    graph = make(TOWN, labels=[write("id,founded\noslo,1040\n")])
    assert (values_of(graph), names_of(graph)) == ({("oslo", "founded", "1040")}, set())


def test_a_models_copy_of_its_graph_has_the_values(make, write, tmp_path):
    graph = make(TOWN, labels=[write("id,name,founded\noslo,Oslo,1040\n")])
    save_vectors(graph, np.eye(2, dtype=np.float32), np.ones((1, 2), np.float32))
    copy_graph(graph, load_vectors(graph), [], tmp_path / "copy")
    assert values_of(Graph(tmp_path / "copy")) == {("oslo", "founded", "1040")}
