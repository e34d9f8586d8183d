"""OBO, OWL in each RDF syntax, tables of terms, and UMLS."""

import pyoxigraph
import pytest

from dkplm.core.errors import DkplmError
from dkplm.graph.writer.build import build_graph
from tests.graph.support import facts_of, names_of

OBO = r"""format-version: 1.2
date: some time ago

[Term]
id: BIKE:1
name: wheel
def: "A round part." [a broken: reference
synonym: "road \"hoop\"" EXACT [url:http://a b]
synonym: "round thing" BROAD []
is_a: BIKE:2 ! part
relationship: part_of BIKE:3 {source="a note"} ! bicycle

[Term]
id: BIKE:2
name: part
is_a: BIKE:9

[Term]
id: BIKE:3
name: bicycle
disjoint_from: BIKE:2

[Term]
id: BIKE:4
name: front wheel
intersection_of: BIKE:1
intersection_of: steered_by BIKE:2

[Term]
id: BIKE:5
name: véloce

[Term]
id: BIKE:9
name: obsolete widget
is_obsolete: true
replaced_by: BIKE:2

[Typedef]
id: part_of
name: part of
xref: BFO:0000050

[Typedef]
id: steered_by
name: steered by
is_a: part_of
"""
TURTLE = r"""@prefix : <http://purl.obolibrary.org/obo/> .
@prefix bike: <http://purl.obolibrary.org/obo/bike#> .
@prefix o: <http://www.geneontology.org/formats/oboInOwl#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:bike.owl a owl:Ontology ; <http://purl.org/dc/terms/license> <http://example.org/licence> .
:IAO_0100001 a owl:AnnotationProperty .
:BFO_0000050 a owl:ObjectProperty ; rdfs:label "part of" .
bike:steered_by a owl:ObjectProperty ; rdfs:subPropertyOf :BFO_0000050 ; rdfs:domain :BIKE_1 .
:BIKE_1 a owl:Class ; rdfs:label "wheel"@en, "Rad"@de ; o:hasExactSynonym "road \"hoop\"" ;
    o:hasBroadSynonym "round thing" ; o:inSubset bike:slim ; :IAO_0100001 :BIKE_5 ;
    rdfs:subClassOf :BIKE_2, [ a owl:Restriction ; owl:onProperty :BFO_0000050 ; owl:someValuesFrom :BIKE_3 ] .
:BIKE_2 a owl:Class ; rdfs:label "part"@en-GB ; rdfs:subClassOf :BIKE_9, owl:Thing .
:BIKE_3 a owl:Class ; rdfs:label "bicycle" ; owl:disjointWith :BIKE_2 ;
    rdfs:subClassOf [ owl:onProperty bike:steered_by ; owl:allValuesFrom :BIKE_5 ],
        [ owl:onProperty bike:steered_by ; owl:onClass :BIKE_1 ; owl:qualifiedCardinality 0 ] .
:BIKE_4 a owl:Class ; rdfs:label "front wheel" ;
    owl:equivalentClass [ owl:intersectionOf ( :BIKE_1 [ owl:onProperty bike:steered_by ; owl:hasValue :BIKE_2 ] ) ] .
:BIKE_5 a owl:Class ; rdfs:label "véloce" .
:BIKE_9 a owl:Class ; rdfs:label "obsolete widget" ; owl:deprecated true .
[] a owl:Axiom ; owl:annotatedSource :BIKE_1 ; rdfs:label "a note" .
"""
BIKE_FACTS = {
    *[("BIKE:1", "is_a", "BIKE:2"), ("BIKE:1", "BFO:0000050", "BIKE:3")],
    *[("BIKE:4", "is_a", "BIKE:1"), ("BIKE:4", "steered_by", "BIKE:2")],
}
BIKE_NAMES = {
    *((name, f"BIKE:{n}", "label") for n, name in enumerate(["wheel", "part", "bicycle", "front wheel", "véloce"], 1)),
    ('road "hoop"', "BIKE:1", "alias"),
}


def converted(syntax):
    triples = (quad.triple for quad in pyoxigraph.parse(TURTLE, pyoxigraph.RdfFormat.TURTLE))
    return pyoxigraph.serialize(triples, format=pyoxigraph.RdfFormat.from_extension(syntax)).decode()


@pytest.mark.parametrize(
    ("name", "text"),
    [("b.obo.gz", OBO), ("b.ttl", "\ufeff" + TURTLE), ("b.owl", TURTLE), ("b.owl.gz", converted("rdf"))]
    + [(f"b.{syntax}", converted(syntax)) for syntax in ("nt", "jsonld")],
    ids=lambda value: value[:8],
)
def test_every_form_of_an_ontology_gives_the_same_graph(make, write, name, text):
    graph = make(write(text, name))
    assert (facts_of(graph), names_of(graph), graph.num_entities) == (BIKE_FACTS, BIKE_NAMES, 5)
    assert [graph.relation_label(r) for r in range(3)] == ["part of", "is a", "steered by"]
    assert names_of(make(write(text, name), synonyms="all")) == BIKE_NAMES | {("round thing", "BIKE:1", "alias")}


@pytest.mark.parametrize("encoding", ["UTF-16", "ISO-8859-1"])
def test_xml_is_read_in_the_encoding_that_it_declares(make, tmp_path, encoding):
    (tmp_path / "b.owl").write_bytes(converted("rdf").replace("UTF-8", encoding).encode(encoding))
    assert names_of(make(tmp_path / "b.owl")) == BIKE_NAMES


def test_rdf_xml_that_was_cut_short_is_refused(make, write):
    with pytest.raises(DkplmError, match="not valid XML"):
        make(write(converted("rdf").removesuffix("</rdf:RDF>"), "b.owl"))


def test_obo_instances_braces_and_the_older_synonym_tags(make, write):
    text = '[Term]\nid: C:1\nname: N-{x} acid\nexact_synonym: "Nx" []\n[Instance]\nid: I:1\ninstance_of: C:1\n'
    graph = make(write(text, "c.obo"))
    assert names_of(graph) == {("N-{x} acid", "C:1", "label"), ("Nx", "C:1", "alias")}
    assert (graph.num_triples, graph.relation_label(0)) == (1, "instance of")


def test_an_ontology_can_name_another_files_ids(make, write):
    graph = make([("BIKE:3", "sold in", "shop")], labels=[write(OBO, "b.obo")])
    assert names_of(graph) == {("bicycle", "BIKE:3", "label")}


def test_classes_with_no_labels_are_named_by_their_iris(make, write):
    text = "@prefix owl: <http://www.w3.org/2002/07/owl#> . <#RoadBike> a owl:Class . <#mine> a <#RoadBike> ."
    graph = make(write(text, "b.ttl"))
    assert (names_of(graph), graph.relation_label(0)) == ({("Road Bike", "#RoadBike", "label")}, "instance of")


def test_the_three_published_forms_of_an_ontology_agree(make, data):
    obo, *others = (make(data / f"biomedical/symp.{suffix}") for suffix in ("obo", "owl", "json"))
    assert (obo.num_entities, obo.num_triples) == (895, 898)
    assert ("stomach cramp", "SYMP:0000001", "alias") in names_of(obo)
    for other in others:
        assert (other.fingerprint, names_of(other)) == (obo.fingerprint, names_of(obo))


def test_a_wikidata_item_in_turtle(make, data):
    graph = make(data / "wikidata-dumps/Q57160439_truthy.ttl")
    assert ("Q57160439", "P1433", "Q1146531") in facts_of(graph)
    assert all(one.startswith("Q") for one in graph.entity_ids)


TERMS = (
    "# Terms of use, in short\n#\n# Fields:\n# PartName\tPartID\tAltPartIDs\tParentIDs\tSynonyms\tMakers\n#\n"
    "Wheel, front\tP:1\tX:1\tP:2|P:3\tHoop|Wheel, fore\tacme|zenith\nPart\tP:2\t\t\t\t\n"
)


def test_a_table_of_terms_gives_parents_and_synonyms(make, write):
    graph, parents = make(write(TERMS)), {("P:1", "is_a", "P:2"), ("P:1", "is_a", "P:3")}
    names = {("Wheel, front", "P:1", "label"), ("Hoop", "P:1", "alias"), ("Wheel, fore", "P:1", "alias")}
    assert (facts_of(graph), names_of(graph)) == (parents, names | {("Part", "P:2", "label")})
    assert names_of(make([("P:1", "fits", "bike")], labels=[write(TERMS)])) == names
    shouted = TERMS.replace("PartName\tPartID\tAltPartIDs\tParentIDs", "PARTNAME\tPARTID\tALTPARTIDS\tPARENTIDS")
    assert names_of(make(write(shouted))) == names_of(graph)
    makers = {("P:1", "made by", "acme"), ("P:1", "made by", "zenith")}
    assert facts_of(make(write(TERMS), relation_columns=["Makers=made by"])) == parents | makers


def test_a_table_of_pairs_takes_its_relation_from_the_option(make, write):
    assert facts_of(make(write("a\tb\nb\tc\n"), relation_columns=["2=next"])) == {
        ("a", "next", "b"),
        ("b", "next", "c"),
    }
    assert facts_of(make(write("part,maker\nwheel,acme\n"), relation_columns=["maker"])) == {("wheel", "maker", "acme")}


def test_a_tails_name_is_not_given_to_the_head(make, write):
    graph = make(write("PartID,MakerID,MakerName\np,m,Acme\n"), columns=["PartID"], relation_columns=["MakerID=by"])
    assert (facts_of(graph), names_of(graph)) == ({("p", "by", "m")}, set())


def test_the_ctd_vocabulary(make, data):
    graph = make(data / "biomedical/CTD_diseases.tsv.gz")
    assert ("MESH:C538288", "is_a", "MESH:D002872") in facts_of(graph)
    assert ("Chromosome 10, monosomy 10p", "MESH:C538288", "alias") in names_of(graph)


def atom(concept, name, language="ENG", preferred=False, suppress="N"):
    return f"{concept}|{language}|{'P' if preferred else 'S'}|L1|PF|S1|Y|A1||||SRC|PT|1|{name}|0|{suppress}||\n"


def related(first, general, second, specific="", suppress="N"):
    return f"{first}|A1|SCUI|{general}|{second}|A2|SCUI|{specific}|R1||SRC|SRC|||{suppress}||\n"


def test_umls(write, tmp_path):
    atoms = [atom("C1", '5" ache'), atom("C1", "Headache", preferred=True), atom("C1", "Old", suppress="O")]
    names = write("".join([*atoms, atom("C1", "Céphalée", "FRE"), atom("C2", "Pain")]), "MRCONSO.RRF")
    rows = [related("C1", "PAR", "C2", "inverse_isa"), related("C2", "CHD", "C1", "isa"), related("C1", "SY", "C1")]
    rows += [related("C1", "RO", "C3", "may_treat"), related("C1", "RB", "C4"), related("C2", "RO", "C5", suppress="O")]
    links = write("".join(rows), "MRREL.RRF.gz", names)
    for at, (files, labels) in enumerate([([links, names], []), ([links], [names]), ([names.parent], [])]):
        graph = build_graph(files, tmp_path / str(at), labels=labels)
        assert facts_of(graph) == {("C1", "is_a", "C2"), ("C3", "may_treat", "C1"), ("C1", "RN", "C4")}
        assert names_of(graph) == {("Headache", "C1", "label"), ('5" ache', "C1", "alias"), ("Pain", "C2", "label")}
    assert names_of(build_graph([links, names], tmp_path / "fr", language="fr")) == {("Céphalée", "C1", "label")}
    with pytest.raises(DkplmError, match=r"no names in GER.*'ENG', 'FRE'"):
        build_graph([links, names], tmp_path / "de", language="de")
