import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkplm.batching.markers import cut_pair
from dkplm.core.errors import DkplmError
from dkplm.graph import subgraph
from dkplm.graph.subgraph import subgraphs
from tests.graph.support import small_graphs

samples = st.lists(st.lists(st.integers(0, 11), unique=True, max_size=4), max_size=4)


def rows(graph, picks):
    return [np.array([row for row in pick if row < graph.num_entities], np.int64) for pick in picks]


@given(small_graphs, samples, st.integers(1, 4))
def test_without_a_cap_it_is_equations_2_and_3(make, triples, picks, hops):
    graph = make(triples)
    roots = rows(graph, picks)
    for given_roots, tree in zip(roots, subgraphs(graph, roots, hops, 0), strict=True):
        nodes = [graph.entity_id(row) for row in tree.entity[tree.offsets[:-1]]]
        within = {graph.entity_id(row) for row in given_roots}
        for level in tree.levels:
            assert sorted(nodes[:level]) == sorted(within)
            touching = {(h, r, t) for h, r, t in triples if h in within or t in within}
            within |= {entity for h, _, t in touching for entity in (h, t)}
        found = set()
        for node, centre in enumerate(nodes):
            for edge in range(tree.offsets[node] + 1, tree.offsets[node + 1]):
                relation, outgoing = divmod(tree.relation[edge] - 1, 2)
                triple = (graph.entity_id(tree.entity[edge]), graph.relation_id(relation), centre)
                found.add(triple[::-1] if outgoing else triple)
        assert found == touching


@given(small_graphs, samples, st.integers(1, 4), st.integers(0, 4))
def test_it_is_a_breadth_first_walk_of_capped_lists(make, triples, picks, hops, cap):
    graph = make(triples)
    roots = rows(graph, picks)
    for given_roots, tree in zip(roots, subgraphs(graph, roots, hops, cap), strict=True):
        nodes, levels, edges, offsets, row = given_roots.tolist(), [], [], [0], []
        for hop in range(hops):
            levels.append(len(nodes))
            for node in nodes[len(offsets) - 1 :]:
                own = list(range(graph.offsets[node], graph.offsets[node + 1]))[: cap or None]
                edges += own
                offsets.append(len(edges))
                for neighbour in graph.neighbours[own].tolist() if hop < hops - 1 else []:
                    nodes += [neighbour] * (neighbour not in nodes)
                    row.append(nodes.index(neighbour))
        assert (tree.levels.tolist(), tree.offsets.tolist(), tree.row.tolist()) == (levels, offsets, row)
        assert tree.entity.tolist() == graph.neighbours[edges].tolist()
        assert tree.relation.tolist() == graph.relations[edges].tolist()
        assert tree.roots.tolist() == given_roots.tolist()


def test_limits(make, monkeypatch):
    graph = make([(f"e{n}", "r", "hub") for n in range(10)])
    roots = [graph.find(["e1"])] * 3
    monkeypatch.setattr(subgraph, "MAX_EDGES", 12)
    assert [len(tree.entity) for tree in subgraphs(graph, roots, 2, 10)] == [12] * 3
    for hops, cap, cause in [(2, 0, "more than 12 edges"), (0, 5, "--hops"), (17, 5, "--hops"), (2, -1, "--max-neigh")]:
        with pytest.raises(DkplmError, match=cause):
            subgraphs(graph, roots, hops, cap)
    with pytest.raises(IndexError):
        subgraphs(graph, [graph.find(["absent"])], 2, 20)


def test_cutting_a_pair_removes_its_facts_at_every_hop_and_nothing_else(world):
    graph = world.graph
    paris, france, lyon = graph.find(["paris", "france", "lyon"]).tolist()
    [whole] = subgraph.subgraphs(graph, [[lyon, paris, france]], 2, 0)

    def edges(tree):
        nodes = tree.entity[tree.offsets[:-1]]
        assert nodes[tree.row].tolist() == tree.entity[: len(tree.row)].tolist()
        return set(zip(nodes[tree.nodes].tolist(), tree.relation.tolist(), tree.entity.tolist(), strict=True))

    removed = edges(whole) - edges(cut_pair(graph, whole, (paris, france), 2, hide_vector=False)[0])
    assert sorted((near, far) for near, _, far in removed) == sorted(2 * [(paris, france), (france, paris)])
    assert edges(cut_pair(graph, whole, (paris, paris), 2, hide_vector=False)[0]) == edges(whole)
