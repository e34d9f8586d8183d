"""Untrue statements are no facts, ids are unique only in their types, and names and schema are no entities."""

import json

import pytest

from dkplm.core.errors import DkplmError
from dkplm.data.readings import AmbiguousFileError
from dkplm.graph.writer.build import build_graph
from tests.graph.support import PREFIXES, facts_of, labelled_facts, names_of, values_of

BOILS = {("kettle", "boils", "water")}


@pytest.mark.parametrize(
    ("column", "true", "untrue", "cause"),
    [
        ("negated", "False", "TRUE", "negated"),
        ("is_negated:boolean", "", "1", "negated"),
        ("Qualifier", "notable", "NOT|contributes_to", "negated"),
        ("predicate_modifier", "", "Not", "negated"),
        ("qualifier", "not specified", "NOT enables", "negated"),
        ("Negated?", "no", "yes", "negated"),
        ("answer", "accept", "reject", "rejected"),
        ("frequency", "10/20", "0/20", "negated"),
        ("rank", "normal", "deprecated", "deprecated"),
    ],
)
def test_a_row_that_is_marked_untrue(make, write, column, true, untrue, cause):
    graph = make(write(f"head,relation,tail,{column}\nkettle,boils,sand,{untrue}\nkettle,boils,water,{true}\n"))
    assert (facts_of(graph), graph.num_entities, graph.skipped) == (BOILS, 2, {cause: 1})
    pairs = write(f"tool,{column},stuff\nkettle,{untrue},sand\nkettle,{true},water\n")
    graph = make(pairs, columns=["tool"], relation_columns=["stuff=boils"])
    assert (facts_of(graph), graph.skipped) == (BOILS, {cause: 1})


def test_marks_with_no_header_and_in_json_lines(make, write):
    assert (
        facts_of(
            make(write("!version: 2\n!\ndb\tkettle\tboils\twater\ndb\tkettle\tNOT|boils\tsand\n"), columns=list("234"))
        )
        == BOILS
    )
    assert facts_of(make(write("kettle\tboils\twater\tCCR4-NOT\n"), columns=list("123"))) == BOILS
    assert facts_of(make(write("kettle\tboils\twater\nkettle\tNOT|boils\tsand\n"), bars="lists")) == BOILS
    row = {"subject": "kettle", "predicate": "boils", "object": "water"}
    rows = [row] * 300 + [row | {"object": "sand", "negated": True}]
    assert facts_of(make(write("\n".join(map(json.dumps, rows)), "edges.jsonl"))) == BOILS


@pytest.mark.parametrize("name", ["label", "active"])
def test_a_column_of_ones_and_zeros_needs_an_option(make, write, name):
    path = write(f"head,relation,tail,{name}\nkettle,boils,water,1\nkettle,boils,sand,0\n")
    with pytest.raises(AmbiguousFileError, match=f"--where '{name}!=0'"):
        make(path)
    assert (facts_of(make(path, where=[f"{name}!=0"])), make(path, where=[f"{name}!="]).num_triples) == (BOILS, 2)


@pytest.mark.parametrize(
    ("qualifiers", "cause"),
    [
        ({"cardinality": "0"}, "negated"),
        ({"source": "a } b", "maxCardinality": "0"}, "negated"),
        ({"maxCardinality": "2"}, "class expressions"),
        ({"minCardinality": "0"}, "class expressions"),
        ({"all_only": "true"}, "class expressions"),
        ({"all_only": "true", "all_some": "true"}, None),
        ({"minCardinality": "1", "maxCardinality": "10"}, None),
    ],
)
def test_the_qualifiers_of_an_obo_relation(make, write, qualifiers, cause):
    braced = ", ".join(f'{key}="{value}"' for key, value in qualifiers.items())
    obo = f"! top\n[Term] ! first\nid: A:1\n! a note\nis_a: A:2\nrelationship: has A:3 {{{braced}}} ! seat\n"
    notes = [{"pred": f"http://www.geneontology.org/formats/oboInOwl#{key}", "val": v} for key, v in qualifiers.items()]
    edges = [{"sub": "A:1", "pred": "is_a", "obj": "A:2"}, {"sub": "A:1", "pred": "has", "obj": "A:3"}]
    edges[1]["meta"] = {"basicPropertyValues": notes}
    for graph in (make(write(obo, "a.obo")), make(write(json.dumps({"graphs": [{"edges": edges}]}), "a.json"))):
        assert (graph.num_triples, graph.skipped) == ((1, {cause: 1}) if cause else (2, {}))


@pytest.mark.parametrize(
    "untrue",
    [
        "[] a owl:NegativePropertyAssertion ; owl:sourceIndividual :a ; owl:targetIndividual :c",
        ":n a owl:NegativePropertyAssertion ; owl:sourceIndividual :a ; owl:assertionProperty :p ; owl:targetValue 3",
        ":a a [ owl:complementOf [ owl:onProperty :p ; owl:hasValue :c ] ]",
        ":a rdfs:subClassOf [ owl:onProperty :p ; owl:onClass :c ; owl:maxQualifiedCardinality 0 ]",
        ':a rdfs:subClassOf [ owl:onProperty :p ; owl:onClass :c ; owl:qualifiedCardinality "00" ]',
        ":a :p :c . :e rdf:subject :a ; rdf:predicate :p ; rdf:object :c ; :negated true ; :source :book",
        ":a :p :c {| :negated true |}",
    ],
)
def test_rdf_that_denies_a_statement(make, write, untrue):
    graph = make(write(f"{PREFIXES} :a :p :b . {untrue} .", "a.ttl"))
    assert (facts_of(graph), graph.num_entities, graph.skipped["negated"]) == ({("#a", "#p", "#b")}, 2, 1)
    assert not values_of(graph)


@pytest.mark.parametrize(
    "schema",
    [
        ":a a rdfs:Resource ; rdfs:subClassOf rdfs:Resource, owl:Nothing",
        ":p rdfs:domain :C ; rdfs:range xsd:string ; rdfs:subPropertyOf :q ; :madeBy :team",
        ":p <https://schema.org/rangeIncludes> :C",
        ":a rdfs:subClassOf [ owl:onProperty :code ; owl:someValuesFrom xsd:string ]",
        ":a rdfs:subClassOf :r . :r owl:onProperty :p ; owl:allValuesFrom :c",
        ':a skos:definition :d . :d rdf:value "A pot." ; :source :book',
        ":a skos:inScheme :scheme . :scheme skos:hasTopConcept :b",
        "@prefix sh: <http://www.w3.org/ns/shacl#> . :shape a sh:NodeShape ; sh:targetClass :C",
    ],
)
def test_schema_is_not_data(make, write, schema):
    graph = make(write(f"{PREFIXES} :a :p :b . {schema} .", "a.ttl"))
    assert (facts_of(graph), graph.num_entities) == ({("#a", "#p", "#b")}, 2)


@pytest.mark.parametrize(
    "names",
    [
        ':a xl:altLabel :n2 ; xl:prefLabel :n1, :n3 . :n1 a xl:Label ; xl:literalForm "pan"@en ; :madeBy :team . '
        ':n2 xl:literalForm "pot"@en . :n3 xl:literalForm "Topf"@de',
        ':a xl:prefLabel [ xl:literalForm "pan" ] ; xl:hiddenLabel [ xl:literalForm "pot" ]',
        ':a rdfs:label [ rdf:value "pan" ] ; <http://www.geneontology.org/formats/oboInOwl#hasExactSynonym> '
        '[ rdfs:label "pot" ]',
        ':e a ol:LexicalEntry ; ol:otherForm :f ; ol:canonicalForm [ ol:writtenRep "pan"@en ] ; ol:sense :s . '
        ':f ol:writtenRep "pot"@en . :s ol:reference :a',
        ':a ol:lexicalizedSense [ ol:isSenseOf [ ol:canonicalForm [ ol:writtenRep "pan" ] ] ] . '
        ':e ol:evokes :a ; ol:otherForm [ ol:writtenRep "pot" ]',
        ':a <http://xmlns.com/foaf/0.1/name> "pot" ; rdfs:label "pan"',
        ':a :name "pan" ; skos:altLabel "pot"',
    ],
)
def test_names_behind_nodes_and_in_other_vocabularies(make, write, names):
    prefixes = "@prefix xl: <http://www.w3.org/2008/05/skos-xl#> . @prefix ol: <http://www.w3.org/ns/lemon/ontolex#> ."
    graph = make(write(f"{PREFIXES} {prefixes} :a :p :b . {names} .", "a.ttl"))
    assert (facts_of(graph), graph.num_entities, values_of(graph)) == ({("#a", "#p", "#b")}, 2, set())
    assert names_of(graph) == {("pan", "#a", "label"), ("pot", "#a", "alias")}


def test_an_n3_formula_asserts_nothing(make, write):
    assert facts_of(make(write(PREFIXES + ":a :p :b . { :a :p :c } => { :a :q :d } .", "a.n3"))) == {("#a", "#p", "#b")}


def test_only_a_relations_own_standard_id_replaces_its_name(make, write):
    xrefs = {"above": "Wikipedia:Height", "below": "PMID:1234567", "in": "RO:0000001", "at": "RO:2", "on": "RO:2"}
    xrefs["near"] = "SIO:000028"
    text = "[Term]\nid: A:1\n" + "".join(f"relationship: {name} A:2\n" for name in xrefs)
    text += "".join(f"[Typedef]\nid: {name}\nxref: {xref}\n" for name, xref in xrefs.items())
    assert list(make(write(text, "a.obo")).relation_ids) == ["RO:0000001", "SIO:000028", "above", "at", "below", "on"]


def test_obo_graphs_equivalences_and_property_axioms(make, write):
    edges = [{"sub": "R:1", "pred": pred, "obj": "R:2"} for pred in ("subPropertyOf", "inverseOf")]
    same = [{"representativeNodeId": "A:2", "nodeIds": ["A:1", "A:2"]}]
    graph = make(write(json.dumps({"graphs": [{"edges": edges, "equivalentNodesSets": same}]}), "a.json"))
    assert (facts_of(graph), graph.num_entities) == ({("A:2", "equivalent_to", "A:1")}, 2)


def test_xml_entities_in_single_quotes(make, write):
    text = """<!DOCTYPE rdf:RDF [<!ENTITY x 'x:'> <!ENTITY a '&x;a'>]>
        <rdf:RDF xmlns:rdf='http://www.w3.org/1999/02/22-rdf-syntax-ns#' xmlns:x='&x;'>
        <rdf:Description rdf:about='&a;'><x:p rdf:resource='&x;b'/></rdf:Description></rdf:RDF>"""
    assert facts_of(make(write(text, "a.owl"))) == {("x:a", "x:p", "x:b")}


WROTE = {("Ann", "wrote", "Dune Song"), ("Bo", "wrote", "Dune Song")}
PEOPLE, BOOKS = "1,Ann\n2,Bo\n", "1,Dune Song\n"


@pytest.mark.parametrize(
    ("edges", "nodes"),
    [
        (
            ":START_ID(Person),:TYPE,:END_ID(Book)\n1,wrote,1\n2,wrote,1\n",
            [f":ID(Person),name\n{PEOPLE}", f"bookId:ID(Book){{label:Book}},title\n{BOOKS}"],
        ),
        (
            "source,source_type,relation,target,target_type\n1,Person,wrote,1,Book\n2,person,wrote,1,Book\n",
            ["id,type,name\n1,person,Ann\n2,person,Bo\n1,book,Dune Song\n2,book,Unread\n"],
        ),
        ("x_id,x_type,x_name,relation,y_id,y_type,y_name\n1,Person,Ann,wrote,1,Book,Dune Song\n", []),
    ],
)
def test_an_id_is_unique_only_in_its_type(make, write, tmp_path, edges, nodes):
    edges += "" if nodes else "2,Person,Bo,wrote,1,Book,Dune Song\n"
    files = [write(text, "table.csv") for text in [edges, *nodes]]
    graph = make(files[0], labels=files[1:])
    assert (labelled_facts(graph), graph.num_aliases) == (WROTE, 0)
    assert list(graph.entity_ids) == ["Book:1", "Person:1", "Person:2"]
    assert labelled_facts(build_graph(files[::-1], tmp_path / "graph")) == WROTE


def test_ids_that_do_not_clash_stay_and_take_no_name_from_another_type(make, write):
    nodes = [write(f":ID(Person),name\n{PEOPLE}"), write(":ID(Book),name\n1,Unread\n3,Dune Song\n")]
    graph = make(write(":START_ID(Person),:TYPE,:END_ID(Book)\n1,wrote,3\n2,wrote,3\n"), labels=nodes)
    assert (labelled_facts(graph), list(graph.entity_ids), graph.num_aliases) == (WROTE, ["1", "2", "3"], 0)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("head,head_type,relation,tail,tail_type\nLima,song,about,Lima,city\n", {}),
        ("song_id,link,city_id\n1,about,1\n", {"columns": ["song_id", "link", "city_id"]}),
        ("song_id,city_id\n1,1\n", {"relation_columns": ["city_id=about"]}),
    ],
)
def test_an_id_that_may_be_one_thing_in_two_roles_needs_an_option(make, write, text, options):
    with pytest.raises(AmbiguousFileError, match=r"'song' and 'city'(?s:.*)--ids typed"):
        make(write(text), **options)
    assert [make(write(text), ids=ids, **options).num_entities for ids in ("typed", "shared")] == [2, 1]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("subject,subject_category,predicate,object,object_category\nX:1,gene,binds,X:1,protein\n", []),
        ("gene1_id,link,gene2_id\n1,binds,1\n", ["gene1_id", "link", "gene2_id"]),
        ("source_id,relation,target_id\n1,binds,1\n", []),
    ],
)
def test_ids_that_are_plainly_shared(make, write, text, columns):
    assert make(write(text), columns=columns).num_entities == 1


@pytest.mark.parametrize("header", ["type1,id1,link,type2,id2", "head_type,head_index,link,tail_type,tail_index"])
def test_other_headers_of_types(make, write, header):
    columns = [header.split(",")[at] for at in (1, 2, 4)]
    assert facts_of(make(write(f"{header}\nsong,0,about,city,0\n"), columns=columns)) == {("song:0", "about", "city:0")}


def test_a_manager_is_an_employee(make, write):
    path = write("employee_id,name,manager_id\n1,Ann,\n2,Bo,1\n")
    assert labelled_facts(make(path, relation_columns=["manager_id=helps"])) == {("Bo", "helps", "Ann")}


@pytest.mark.parametrize(
    ("triples", "labels"),
    [
        (["head_id,head_name,relation,tail_id,tail_name\n1,Ann,wrote,1,Dune Song\n"], []),
        (["head,relation,tail\n1,wrote,1\n"], [f"id,name\n{PEOPLE}", f"id,name\n{BOOKS}"]),
        (["head,relation,tail\n1,wrote,1\n"], ["id,name,type\n1,Ann,person\n1,Dune Song,book\n"]),
        ([f"id,name\n{PEOPLE}", f"id,name\n{BOOKS}", "head,relation,tail\n1,wrote,1\n"], []),
    ],
)
def test_a_number_with_two_names_may_be_two_things(write, tmp_path, triples, labels):
    triples, labels = ([write(text, "table.csv") for text in texts] for texts in (triples, labels))
    with pytest.raises(DkplmError, match=r"names both 'Ann' and 'Dune Song'.*--ids shared"):
        build_graph(triples, tmp_path / "graph", labels=labels)
    assert facts_of(build_graph(triples, tmp_path / "graph", labels=labels, ids="shared")) == {("1", "wrote", "1")}


def test_a_file_of_labels_may_rename_a_number(make, write):
    edges = write("head_id,head_name,relation,tail_id,tail_name\n1,A.,wrote,2,Dune Song\n")
    assert labelled_facts(make(edges, labels=[write("id,name\n1,Ann\n")])) == {("Ann", "wrote", "Dune Song")}


def test_triples_with_no_types_cannot_choose_between_typed_nodes(write, tmp_path):
    files = [write("id,type,name\n1,person,Ann\n1,book,Dune Song\n"), write("head,relation,tail\n1,wrote,1\n")]
    with pytest.raises(DkplmError, match="'1' also stands with no type"):
        build_graph(files, tmp_path / "graph")


def test_an_index_is_preferred_to_an_id_and_a_class_is_no_name(make, write):
    graph = make(write("relation,x_index,x_id,x_name,y_index,y_id,y_name\nwrote,0,7,Ann,1,7,Dune Song\n"))
    assert (facts_of(graph), graph.entity_label(1)) == ({("0", "wrote", "1")}, "Dune Song")
    assert not names_of(make(write("source_id,source_label,type,target_id\n1,Person,knows,3\n2,Person,knows,3\n")))


def test_apoc_exports(make, write):
    table = """_id,_labels,name,title,type,_start,_end,_type,year
        5,:Person:Author,Ann,,,,,,\n6,:Book,,Dune Song,novel,,,,\n,,,,,5,6,wrote,1999\n"""
    rows = [
        {"type": "node", "id": "5", "labels": ["Person", "Author"], "properties": {"name": "Ann"}},
        {"type": "node", "id": "6", "labels": ["Book"], "properties": {"title": "Dune Song", "type": "novel"}},
        {"type": "relationship", "id": "5", "label": "wrote", "start": {"id": "5"}, "end": {"id": "6"}},
    ]
    files = {"a.csv": table, "a.json": "\n".join(map(json.dumps, rows)), "list.json": json.dumps(rows, indent=1)}
    for name, text in files.items():
        graph = make(write(text, name))
        assert (labelled_facts(graph), graph.num_entities) == ({("Ann", "wrote", "Dune Song")}, 2)
        classes = {(entity, text) for entity, attribute, text in values_of(graph) if attribute == "type"}
        assert classes == {("5", "Person"), ("5", "Author"), ("6", "Book"), ("6", "novel")}


def test_rxnorm(make, write):
    atoms = [("1", "MSH", "MH", "Saline"), ("1", "RXNORM", "IN", "salt"), ("2", "RXNORM", "SCD", "salt tablet")]
    text = "".join(f"{one}|ENG||||||9||||{source}|{kind}|1|{name}||N||\n" for one, source, kind, name in atoms)
    names = write(text, "RXNCONSO.RRF")
    write("|8|AUI|SY||9|AUI||1||MSH||||||\n1||CUI|RO|2||CUI|has_ingredient|2||RXNORM||||||\n", "RXNREL.RRF", names)
    graph = make(names.parent)
    assert labelled_facts(graph) == {("salt tablet", "has ingredient", "salt")}
    assert graph.skipped == {"not between two concepts": 1}


def test_a_rare_relation_on_the_first_row_is_no_header(make, write):
    rows = ["Ann\t__people__person__native_town\tLima", *(f"p{n}\t__people__person__spouse\tq{n}" for n in range(20))]
    assert make(write("\n".join(rows))).num_triples == 21


@pytest.mark.parametrize(
    ("file", "triples"),
    [("metaqa/kb.txt.gz", 133_582), ("pathquestion/PQL2-KB.txt.gz", 4_247), ("geoquery/triples.tsv", 2_272)],
)
def test_the_question_sets_graphs_need_no_option(make, data, file, triples):
    assert make(data / "questions" / file).num_triples == triples


@pytest.mark.parametrize(
    "text",
    [
        ":start_id(Tool);:type;:end_id(Stuff)\nkettle;boils;water\n",
        "_ID,_START,_END,_TYPE\nkettle,,,\n,kettle,water,boils\n",
        "Node1,Label,Node2\nkettle,boils,water\nkettle,litres,+1.5\n",
    ],
)
def test_other_tools_headers_in_another_case_and_separator(make, write, text):
    assert facts_of(make(write(text, "edges.csv"))) == BOILS


def test_parents_that_a_data_frame_wrote_as_fractions(make, write):
    assert facts_of(make(write("id,name,parent_id\n1,pot,\n2,kettle,1.0\n"))) == {("2", "is_a", "1")}
    assert facts_of(make(write("id,name,parent_id\n1.0,pot,\n1.1,kettle,1.0\n"))) == {("1.1", "is_a", "1.0")}


def test_a_nodes_own_flags_do_not_leave_it_out(make, write, tmp_path):
    assert facts_of(make(write("id,name,parent,excluded\n1,pot,,no\n2,kettle,1,yes\n"))) == {("2", "is_a", "1")}
    files = [write("id,name,excluded,valid\nkettle,Kettle,1,0\n"), write("kettle\tboils\twater\n")]
    assert values_of(build_graph(files, tmp_path / "g")) == {("kettle", "excluded", "1"), ("kettle", "valid", "0")}


@pytest.mark.parametrize("indent", [None, 2])
def test_wikidatas_page_of_one_item(make, write, indent):
    value = {"type": "wikibase-entityid", "value": {"entity-type": "item", "id": "Q2"}}
    item = {"id": "Q1", "type": "item", "claims": {"P1": [{"mainsnak": {"snaktype": "value", "datavalue": value}}]}}
    assert facts_of(make(write(json.dumps({"entities": {"Q1": item}}, indent=indent), "Q1.json"))) == {
        ("Q1", "P1", "Q2")
    }
