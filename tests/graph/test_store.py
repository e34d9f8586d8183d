import pickle
import subprocess
import sys
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given

from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.graph.writer.build import build_graph
from tests.graph.support import facts_of, names_of, small_graphs


def edges_of(graph, entity):
    (row,) = graph.find([entity])
    span = slice(*graph.offsets[row : row + 2])
    signed = ["self"] + [sign + relation for relation in graph.relation_ids for sign in "+-"]
    return [(signed[r], graph.entity_id(n)) for r, n in zip(graph.relations[span], graph.neighbours[span], strict=True)]


@given(small_graphs)
def test_each_triple_is_stored_once_each_way_after_the_self_edge(make, triples):
    graph = make(triples)
    assert facts_of(graph) == set(triples) and graph.num_triples == len(set(triples))
    for entity in graph.entity_ids:
        first, *rest = edges_of(graph, entity)
        expected = {(f"-{r}", t) for h, r, t in triples if h == entity}
        expected |= {(f"+{r}", h) for h, r, t in triples if t == entity}
        assert (first, sorted(rest)) == (("self", entity), sorted(expected))
    ids = ["absent", *graph.entity_ids]
    heads, tails = zip(*[(one, other) for one in ids for other in ids], strict=True)
    joined = {pair for h, _, t in triples for pair in [(h, t), (t, h)]}
    expected = [pair in joined for pair in zip(heads, tails, strict=True)]
    assert graph.connected(graph.find(heads), graph.find(tails)).tolist() == expected


def test_a_hubs_own_facts_come_before_its_incoming_edges(make):
    own = [("hub", "in", "x1"), ("hub", "in", "x2"), ("hub", "capital", "y")]
    graph = make([(f"a{n}", "born", "hub") for n in range(4)] + own)
    assert edges_of(graph, "hub") == [
        *[("self", "hub"), ("-in", "x1"), ("-capital", "y"), ("+born", "a0")],
        *[("-in", "x2"), ("+born", "a1"), ("+born", "a2"), ("+born", "a3")],
    ]


def test_the_fingerprint_depends_on_ids_and_edges_alone(make, write):
    triples = [("a", "p", "b"), ("b", "q", "c"), ("c", "q", "a")]
    fingerprint = make(triples).fingerprint
    assert make(triples[::-1] + triples[:1] * 3, labels=[write("a\tAda\n")]).fingerprint == fingerprint
    for other in ([("a", "p", "c"), *triples[1:]], [("a", "o", "b"), *triples[1:]], triples[:2]):
        assert make(other).fingerprint != fingerprint


def test_ids_with_one_checksum_stay_apart(make):
    assert crc32(b"plumless") == crc32(b"buckeroo")
    assert make([("plumless", "r", "buckeroo")]).find(["plumless", "buckeroo"]).tolist() == [1, 0]
    graph = make([("plumless", "r", "東京")])
    assert graph.find(["buckeroo", "東京", "", "\ud800"]).tolist() == [-1, 1, -1, -1]
    assert graph.find([]).shape == (0,)


def test_names(make, write):
    graph = make(
        [("Q1", "P1", "Q2"), ("Q3", "P2", "Q2")],
        labels=[write("Q1\tEarth\tTerra\tEarth\nQ9\tAbsent\nQ1\tWorld\n")],
        relation_labels=[write("P1\torbits\tgoes round\n")],
        titles=[write("Émile Zola\tQ2\nearth_(planet)\tQ1\n")],
    )
    assert [graph.entity_label(row) for row in range(3)] == ["Earth", "Émile Zola", "Q3"]
    assert [graph.relation_label(r) for r in range(2)] == ["orbits", "P2"]
    assert [graph.relation(r).names for r in range(2)] == [["orbits", "goes round"], ["P2"]]
    assert graph.has_label().tolist() == [True, False, False]
    assert names_of(graph) == {
        *[("Earth", "Q1", "label"), ("Terra", "Q1", "alias"), ("World", "Q1", "alias")],
        *[("Earth (planet)", "Q1", "title"), ("Émile Zola", "Q2", "title")],
    }
    assert graph.find_titles([" e\u0301mile__Zola ", "Émile zola", "Earth (planet)"]).tolist() == [1, -1, 0]


def test_excluded_pairs_lose_their_edges_and_keep_their_ids(make):
    triples = [("a", "p", "b"), ("b", "q", "a"), ("b", "q", "a"), ("b", "q", "c")]
    graph = make(triples, exclude_pairs=[("a", "b"), ("a", "unknown")])
    assert facts_of(graph) == {("b", "q", "c")}
    assert (graph.num_entities, graph.num_relations, graph.skipped) == (3, 2, {"excluded": 2, "repeated": 1})
    assert make(triples[:1], exclude_pairs=[("b", "a")]).num_triples == 0


def test_a_graph_pickles_as_its_path(make):
    graph = make([(f"e{n}", "r", "hub") for n in range(500)])
    assert len(pickled := pickle.dumps(graph)) < 500
    assert np.array_equal(pickle.loads(pickled).neighbours, graph.neighbours)


def test_a_cut_file_is_named(make):
    file = make([("a", "p", "b")]).path / "neighbours.npy"
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(DkplmError, match=r"neighbours\.npy: is missing or damaged"):
        Graph(file.parent)


def test_a_failed_build_leaves_nothing_and_overwrites_nothing(write, tmp_path):
    with pytest.raises(DkplmError, match="line 2"):
        build_graph([write("a\tp\tb\nc\tp\n")], tmp_path / "graph")
    assert not list(tmp_path.iterdir())
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(DkplmError, match="already exists"):
        build_graph([write("a\tp\tb\n")], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_reading_a_graph_needs_no_torch():
    code = "import sys, dkplm.graph.subgraph, dkplm.graph.vectors, dkplm.graph.writer.build; "
    code += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
