import shutil

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from dkplm.core.errors import DkplmError
from dkplm.graph.embedding.changes import plan_refit
from dkplm.graph.embedding.ranking import filtered_ranks
from dkplm.graph.embedding.transe import embed_graph, gradients
from dkplm.graph.vectors import load_vectors, save_vectors
from tests.graph.support import small_graphs

TOWNS = [(f"town{n}", "in", f"land{n % 4}") for n in range(20)]
PEOPLE = [(f"person{n}", "born", f"town{n % 20}") for n in range(60)]
CITIZENS = [(f"person{n}", "citizen", f"land{n % 4}") for n in range(60)]
WORLD = TOWNS + PEOPLE + CITIZENS


def test_the_written_gradient_is_autograds():
    torch.manual_seed(0)
    ends, negatives = (torch.nn.functional.normalize(torch.randn(*s, 6), dim=-1) for s in [(2, 2, 5), (2, 7)])
    inputs = [tensor.requires_grad_() for tensor in (ends, torch.randn(2, 5, 6), negatives)]
    (heads, tails), relations, loss = ends.unbind(1), inputs[1], 0
    for query, answer in [(heads + relations, tails), (tails - relations, heads)]:
        logits = 3 * torch.cat([(query * answer).sum(-1, keepdim=True), query @ negatives.mT], -1)
        loss -= logits.log_softmax(-1)[..., 0].sum()
    mean, *written = gradients(*(tensor.detach() for tensor in inputs), scale=3)
    torch.testing.assert_close(mean, loss / 20)
    torch.testing.assert_close(written, list(torch.autograd.grad(loss / 3, inputs)))


@given(small_graphs, st.integers(0, 1000))
@example(triples=[("e0", "r1", "e0"), ("e1", "r1", "e2")], seed=101)
def test_ranks_are_those_of_brute_force(make, triples, seed):
    graph, random = make(triples), np.random.default_rng(seed)
    # Small whole numbers make distances exact, and ties common.
    entity, relation = (random.integers(-1, 2, (size, 3)) for size in (graph.num_entities, graph.num_relations))
    held_out = random.integers([len(entity), len(relation), len(entity)], size=(6, 3))
    true, expected = {*map(tuple, graph.triples().tolist()), *map(tuple, held_out.tolist())}, []

    def distance(head, r, tail):
        return ((entity[head] + relation[r] - entity[tail]) ** 2).sum()

    for side in (2, 0):
        for triple in held_out.tolist():
            rivals = {(*triple[:side], other, *triple[side + 1 :]) for other in range(len(entity))} - true
            gaps = [distance(*rival) - distance(*triple) for rival in rivals]
            expected.append(1 + sum(gap < 0 for gap in gaps) + gaps.count(0) / 2)
    assert filtered_ranks(graph, save_vectors(graph, entity, relation), held_out).tolist() == expected


def test_vectors_predict_facts_that_they_never_saw(make, write):
    graph = make(WORLD[:-10])
    valid = write("".join("\t".join(triple) + "\n" for triple in [*WORLD[-10:], ("nobody", "born", "town1")]))
    ranking = embed_graph(graph, dim=16, valid=valid).valid
    assert ranking.triples == 10 and ranking.mrr > 0.5  # Chance is 0.06.
    vectors = load_vectors(graph)
    np.testing.assert_allclose(np.linalg.norm(vectors.entity, axis=1), 1, atol=1e-5)
    first = vectors.relation[0]
    assert np.array_equal(vectors.signed_relations()[:3], [0 * first, first, -first])


def test_codex_s_reaches_its_target(make, data):
    graph = make(data / "codex-s/train.txt")
    assert embed_graph(graph, valid=data / "codex-s/valid.txt").valid.mrr >= 0.30


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU sums gradients in no fixed order")
def test_the_seed_fixes_the_vectors(make):
    first, again, other = (embed_graph(make(WORLD), epochs=3, seed=seed).space for seed in (0, 0, 1))
    assert first == again != other


def test_vectors_are_replaced_only_on_request(make):
    graph = make(WORLD)
    with pytest.raises(DkplmError, match="dkplm graph embed"):
        load_vectors(graph)
    space = embed_graph(graph, epochs=1).space
    with pytest.raises(DkplmError, match="--replace"):
        embed_graph(graph, epochs=2)
    assert load_vectors(graph).space == space != embed_graph(graph, epochs=2, replace=True).space
    assert not list(graph.path.glob(".*"))
    other = make(TOWNS)
    shutil.copytree(graph.path / "vectors", other.path / "vectors")
    with pytest.raises(DkplmError, match="made for graph"):
        load_vectors(other)


@given(small_graphs, small_graphs, st.integers(0, 3), st.integers(0, 3))
def test_changed_entities_start_again_and_neighbours_of_withdrawn_facts_move(make, triples, others, dropped, added):
    before, after = set(triples), {triples[0], *triples[1 + dropped :], *others[:added]}
    old, new = make(sorted(before)), make(sorted(after))
    refit, ids = plan_refit(old, new), set(new.entity_ids)
    changed = {entity for triple in before ^ after for entity in triple[::2]}
    corrected = {triple[:2] for triple in after - before}
    ends = {end for h, r, t in before - after if {h, t} <= ids and (h, r) not in corrected for end in (h, t)}
    near = {end for h, _, t in after if {h, t} & ends for end in (h, t)}
    for entity, source, is_fitted in zip(new.entity_ids, refit.entity_source, refit.is_fitted, strict=True):
        assert source in (-1, old.find([entity])[0])
        assert source < 0 or entity not in changed
        assert is_fitted or (source >= 0 and entity not in near)
        assert ends or is_fitted == (entity in changed)


def test_a_corrected_fact_moves_only_its_ends(make):
    old, new = make(WORLD), make([("person0", "born", "town4"), *(set(WORLD) - {("person0", "born", "town0")})])
    fitted = np.flatnonzero(plan_refit(old, new).is_fitted)
    assert set(map(new.entity_id, fitted)) == {"person0", "town0", "town4"}


def test_excluded_facts_rank_no_better_than_facts_that_were_never_there(make, write):
    """Each pair has followers whose vectors copy its own. They once led a refit straight back to the fact."""
    pairs = [(f"a{n}", "knows", f"b{n}") for n in range(40)]
    followers = [(f"{end}.{k}", f"follows{k}", end) for pair in pairs for end in pair[::2] for k in range(4)]
    asked, old = pairs[:20], make(pairs + followers)
    valid = write("".join("\t".join(triple) + "\n" for triple in asked))
    assert embed_graph(old, dim=32, epochs=60, valid=valid).valid.mrr > 0.8
    new = make(pairs + followers, exclude_pairs=[pair[::2] for pair in asked])
    assert embed_graph(new, start_from=old, epochs=60, seed=1, valid=valid).valid.mrr < 0.1


@pytest.mark.parametrize("radius", [1, 3])
def test_a_new_release_stays_in_the_old_space(make, radius):
    old = make(WORLD)
    embed_graph(old, dim=16)
    fitted = load_vectors(old)
    before = save_vectors(old, fitted.entity * radius, fitted.relation * radius, replace=True)
    new = make([*WORLD, ("a newcomer", "born", "town1"), ("a newcomer", "admires", "person5")])
    report = embed_graph(new, start_from=old)
    after, ids = load_vectors(new), list(old.entity_ids)
    moved = (after.entity[new.find(ids)] != before.entity).any(1)
    assert {ids[row] for row in np.flatnonzero(moved)} == {"town1", "person5"}
    assert (report.fitted_entities, report.fitted_relations) == (3, 1)
    assert np.array_equal(after.relation[1:], before.relation)
    assert after.space == before.space and after.fingerprint != before.fingerprint
    refitted = after.entity[new.find(["town1", "person5"])]
    assert ((refitted * before.entity[old.find(["town1", "person5"])]).sum(1) > 0.8 * radius**2).all()
    np.testing.assert_allclose(np.linalg.norm(refitted, axis=1), radius, rtol=1e-4)


def test_a_changed_entity_starts_afresh_and_an_unchanged_graph_is_copied(make):
    old = make(WORLD)
    embed_graph(old, epochs=1)
    same = make(WORLD)
    assert embed_graph(same, start_from=old).fitted_entities == 0
    assert load_vectors(same).fingerprint == load_vectors(old).fingerprint
    cut = make(WORLD, exclude_pairs=[("person0", "town0"), ("person0", "land0")])
    embed_graph(cut, start_from=old, epochs=1)
    (row,) = old.find(["person0"])
    assert abs(load_vectors(cut).entity[row] @ load_vectors(old).entity[row]) < 0.4
    with pytest.raises(DkplmError, match="100 dimensions, not 8"):
        embed_graph(make(WORLD), start_from=old, dim=8)
