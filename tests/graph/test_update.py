"""`graph update`, against a build of the changed files."""

import json
import logging
import shutil
from itertools import count

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import dkplm
from dkplm.api import graphs
from dkplm.cli.main import main
from dkplm.core.errors import DkplmError
from dkplm.graph.options import BuildOptions
from dkplm.graph.store import Graph
from dkplm.graph.vectors import load_vectors, save_vectors
from dkplm.graph.writer.update import update_graph
from dkplm.linker import Linker
from dkplm.linker.index.profile import stored_profile
from dkplm.linker.index.table import build_index
from dkplm.linker.learn import learn
from dkplm.linker.stored import prepare_linker
from dkplm.text.corpus import Corpus
from tests.graph.support import facts_of, names_of

ids = st.sampled_from(["a", "A", "b", "c c", "d", "é", "z", "300", "水"])
facts = st.sets(st.tuples(ids, st.sampled_from(["r1", "r2", "r3", "r4"]), ids), max_size=12)
SHIPS = [("s1", "P1", "p1"), ("s2", "P1", "p1"), ("s2", "P1", "p2"), ("s3", "P1", "p3"), ("p1", "P2", "t")]
LABELS = "s1\tGrey Petrel\tPetrel\ns2\tSkua\ns3\tSkua\np1\tPort Varn\np2\tOssel Quay\np3\tMeld, Old Town\nt\tTarvia\n"
TURTLE = "@prefix x: <http://x.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"


def lines(rows):
    return "".join("\t".join(row) + "\n" for row in sorted(rows))


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def arrays(graph):
    return {file.name: file.read_bytes() for file in graph.path.glob("*.npy")}


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("updated")
    return (folder / str(number) for number in count()).__next__


@pytest.fixture(scope="module")
def ships(make, write):
    graph = make(SHIPS, labels=[write(LABELS)], relation_labels=[write("P1\tsails to\tcalls at\nP2\tlies in\n")])
    random = np.random.default_rng(0)
    entity = random.standard_normal((graph.num_entities, 16))
    save_vectors(graph, 3 * entity / np.linalg.norm(entity, axis=1, keepdims=True), random.standard_normal((2, 16)))
    prepare_linker(graph)
    return graph


@settings(max_examples=settings().max_examples * 3 // 5)
@given(old=facts, add=facts, data=st.data())
def test_an_update_stores_what_a_build_of_the_changed_files_does(make, write, fresh, old, add, data):
    assume(old)
    remove = data.draw(st.sets(st.sampled_from(sorted(old))))
    dropped = data.draw(st.sets(st.sampled_from(sorted({end for fact in old for end in fact[::2]})), max_size=2))
    wanted = {fact for fact in old - remove if dropped.isdisjoint(fact[::2])} | add
    assume(wanted and (add or remove or dropped))
    names = "id\tlabel\taliases\n" + lines(
        (end, f"the {end}", f"or {end}") for end in {end for fact in old for end in fact[::2]}
    )
    assume({end for fact in wanted for end in fact[::2]} & {end for fact in old for end in fact[::2]})
    before, built = (make(sorted(rows), labels=[write(names)]) for rows in (old, wanted))
    files = [[write(lines(rows)) for rows in parts if rows] for parts in ([add], [remove, list(zip(dropped))])]
    update = update_graph(before, fresh(), BuildOptions(), *files, [], [], [])
    assert (update.graph.fingerprint, arrays(update.graph)) == (built.fingerprint, arrays(built))
    assert update.entity_source.tolist() == before.find(list(built.entity_ids)).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "Grey Petrel\tsails to\tOssel Quay\nPetrel\tlies in\tTarvia\n",
        "grey petrel,Calls At,ossel quay\ns1,lies_in,t\n",
        "Changes\n\nHead;Relation;Tail\ns1;P1;p2\n;;\ns1;P2;t\n",
        "s1 P1 p2\ns1 P2 t\n",
    ],
)
def test_names_stand_for_ids_in_any_layout(ships, write, fresh, text):
    added = graphs.update(ships.path, fresh(), add=[write(text, "changes.txt")])
    assert facts_of(added) == {*SHIPS, ("s1", "P1", "p2"), ("s1", "P2", "t")}
    assert arrays(graphs.update(added.path, fresh(), remove=write(text, "changes.txt"))) == arrays(ships)


@pytest.mark.parametrize("text", ["p3\n", "id\np3\n", "Meld, Old Town\n", "meld, old town\n\ns3\n"])
def test_a_listed_entity_goes_with_its_facts_and_so_does_one_left_with_none(ships, write, fresh, text):
    new = graphs.update(ships.path, fresh(), remove=[write(text, "gone.txt")])
    assert list(new.entity_ids) == ["p1", "p2", "s1", "s2", "t"]
    assert facts_of(new) == set(SHIPS) - {("s3", "P1", "p3")}
    assert Linker(new).link(["Meld, Old Town"]) == [[]]


@pytest.mark.parametrize(
    ("flag", "text", "message"),
    [
        ("remove", "s1\tP1\tp1\ns1\tP1\tp2\n", r"lacks \('s1', 'P1', 'p2'\), which --remove"),
        ("remove", "p1\tP1\ts1\n", r"lacks \('p1', 'P1', 's1'\)"),
        ("remove", "s1\nNowhere\n", "lacks 'Nowhere'"),
        ("remove", lines(SHIPS), "would have no triple left"),
        ("add", "Skua\tP1\tp3\n", "'Skua' could be any of 's2', 's3'"),
        ("add", "s1\tP1\tp2|p3\n", "--bars lists"),
        ("add", "\n", "holds no facts"),
    ],
)
def test_a_change_that_cannot_be_made_is_named_and_nothing_is_written(ships, write, tmp_path, flag, text, message):
    with pytest.raises(DkplmError, match=message):
        graphs.update(ships.path, tmp_path / "new", **{flag: [write(text)]})
    assert not list(tmp_path.iterdir())


def test_labels_name_new_entities_and_replace_those_of_old_ones(ships, write, fresh):
    labels = write("Tarvia\tTarvia (ship)\np2\tNew Quay\tthe Quay\n")
    new = graphs.update(
        ships.path, fresh(), add=[write("Tarvia\tP3\tp2\n")], labels=[labels], relation_labels=[write("P3\tbuilt at\n")]
    )
    assert facts_of(new) == {*SHIPS, ("Tarvia", "P3", "p2")}
    gained = {("Tarvia (ship)", "Tarvia", "label"), ("New Quay", "p2", "label"), ("the Quay", "p2", "alias")}
    assert names_of(new) == names_of(ships) - {("Ossel Quay", "p2", "label")} | gained
    assert [new.relation(row).names for row in range(3)] == [["sails to", "calls at"], ["lies in"], ["built at"]]


def test_values_are_added_and_removed_as_rdf_or_as_rows(make, write, fresh):
    kept = 'x:a x:to x:b . x:b x:to x:c . x:a x:built "1901" . x:built rdfs:label "year built" .\n'
    old = make(write(f'{TURTLE}{kept}x:b x:built "1950" . x:c x:mass "12" .', "old.ttl"))
    gained = 'x:b x:built "1951" . x:new x:to x:a . x:new rdfs:label "Skua" . x:new x:crew "4" .'
    add = [write(TURTLE + gained, "add.ttl"), write("http://x.org/c\tyear built\t1999\n")]
    remove = [write(f'{TURTLE}x:b x:built "1950" .', "gone.ttl"), write("http://x.org/c\thttp://x.org/mass\t12\n")]
    built = make(write(f'{TURTLE}{kept}{gained} x:c x:built "1999" .', "new.ttl"))
    assert built.values.num_statements == 4
    assert arrays(graphs.update(old.path, fresh(), add=add, remove=remove)) == arrays(built)


def test_an_ontologys_term_outlives_its_last_fact(make, write, fresh):
    terms = "format-version: 1.4\n\n[Term]\nid: X:1\nname: ship\n\n[Term]\nid: X:2\nname: barge\nis_a: X:1\n\n"
    punt, raft = "[Term]\nid: X:3\nname: punt\n", "\n[Term]\nid: X:4\nname: raft\n"
    old, built = make(write(f"{terms}{punt}is_a: X:2\n", "old.obo")), make(write(terms + punt + raft, "new.obo"))
    new = graphs.update(old.path, fresh(), add=[write(raft, "add.obo")], remove=[write("punt\tis a\tbarge\n")])
    assert arrays(new) == arrays(built)


def test_ids_get_their_types_as_in_the_graph(make, write, fresh):
    header = "x_id,x_type,relation,y_id,y_type\n"
    old = make(write(f"{header}41,Gene,causes,41,Disease\n", "old.csv"), columns=["x_id", "relation", "y_id"])
    add = write(f"{header}7,gene,causes,41,disease\n", "add.csv")
    new = graphs.update(old.path, fresh(), add=[add], columns=["x_id", "relation", "y_id"])
    assert facts_of(new) == {("Gene:41", "causes", "Disease:41"), ("Gene:7", "causes", "Disease:41")}


def test_only_the_ends_of_changed_facts_get_other_vectors_and_those_follow_their_facts(ships, write, fresh):
    add = write("s0\tP1\tp3\nisle\tP2\tsea\nfar\tP1\tisle\nboat\tP1\ts0\ns1\tP0\ts2\n")
    new = graphs.update(ships.path, fresh(), add=[add], remove=[write("s2\tP1\tp1\n")])
    before, after = load_vectors(ships), load_vectors(new)
    old, now = (dict(zip(g.entity_ids, v.entity, strict=True)) for g, v in ((ships, before), (new, after)))
    assert after.space == before.space
    assert {name for name in old if np.array_equal(old[name], now[name])} == {"p2", "p3", "s3", "t"}
    assert np.array_equal(after.relation[1:], before.relation)
    assert np.allclose(after.relation[0], old["s2"] - old["s1"])
    sails, lies = before.relation
    for name, place in {"s0": now["p3"] - sails, "boat": now["s0"] - sails, "sea": now["isle"] + lies}.items():
        assert np.allclose(now[name], 3 * place / np.linalg.norm(place), atol=1e-5)


def test_the_linker_finds_new_names_at_once_and_keeps_what_it_had(ships, write, fresh, monkeypatch):
    old = Graph(shutil.copytree(ships.path, fresh()))
    prepare_linker(old, "broad")
    row = {"text": "We saw Old Greybeard.", "mentions": [{"start": 7, "end": 20, "entity": "s1"}]}
    learn(Corpus([write(json.dumps(row), "linked.jsonl")], old))
    Linker(old)
    stored = contents(old.path)
    new = graphs.update(old.path, fresh(), add=[write("Arctic Fulmar\tP1\tp1\n")])
    assert contents(old.path) == stored
    monkeypatch.setattr("dkplm.linker.stored.build_index", None)
    linker = Linker(new)
    [mentions] = linker.link_questions(["Did Old Greybeard meet Arctic Fulmar?"])
    assert {new.entity_id(mention.rows[0]) for mention in mentions} == {"s1", "Arctic Fulmar"}
    assert linker.profile == "broad"
    for name, array in vars(build_index(new, stored_profile(new))).items():
        assert np.array_equal(getattr(linker.index, name), array)


def test_a_model_gives_a_model_that_answers_from_the_new_facts(world, write, tmp_path, capsys, caplog, monkeypatch):
    monkeypatch.setattr("dkplm.cli.main.log_to_stderr", lambda: None)
    old, new, graph = world.bert_model, tmp_path / "new", world.graph
    stored, (_, relation, tail) = contents(old), graph.triples()[0]
    add = write(f"Zorblax\t{graph.relation_id(relation)}\t{graph.entity_id(tail)}\n")
    main(["graph", "update", str(old), "--add", str(add), "--out", str(new)])
    size = f"{graph.num_entities + 1} entities, {graph.num_relations} relations and {graph.num_triples + 1} triples"
    assert size in capsys.readouterr().out
    assert size in (new / "README.md").read_text()
    assert contents(old) == stored
    assert (new / "model.safetensors").read_bytes() == (old / "model.safetensors").read_bytes()
    assert str(old) not in (new / "config.json").read_text()

    # The index is a cache, which a copy of the model may lack.
    shutil.rmtree(new / "graph" / "linker-cache")
    with caplog.at_level(logging.WARNING):
        [answer] = dkplm.load(new).fill("Zorblax is in [MASK].")
    assert answer["entity"] == graph.entity_id(tail)
    assert not caplog.records


def test_what_is_neither_a_graph_nor_a_model_is_refused(write, tmp_path):
    with pytest.raises(DkplmError, match="neither a graph nor a model"):
        graphs.update(tmp_path, tmp_path / "new", add=[write("a\tr\tb\n")])
