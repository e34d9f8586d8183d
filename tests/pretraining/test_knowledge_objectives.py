"""Selection, blanks and pairs, each against what the graph itself says."""

import numpy as np
import pytest
import torch

from dkplm.core.errors import DkplmError
from dkplm.graph import signed
from dkplm.graph.pairs import FactFinder
from dkplm.model import DkplmConfig
from dkplm.pretraining.objectives import choose_objectives
from dkplm.pretraining.objectives.base import Encoding
from dkplm.pretraining.objectives.pair import NO_RELATION
from dkplm.pretraining.objectives.selection import ABSENT_EDGES
from tests.world import inputs_of

NUMBERS = np.arange(20)


def joining(graph, near, far):
    """The signed relations that lead from one entity to another, from the list of triples."""
    triples = graph.triples()
    out, into = ((triples[:, 0] == a) & (triples[:, 2] == b) for a, b in ((near, far), (far, near)))
    return {*signed.outgoing(triples[out, 1]).tolist(), *signed.incoming(triples[into, 1]).tolist()}


def rewritten(batches, name):
    numbers = np.arange(len(batches.train))
    examples = batches.examples(batches.train, numbers, (0,), lambda _: batches.objectives[name])
    return [example for example in examples if name in example.notes]


def test_the_fact_finder_gives_every_fact_among_some_entities_from_both_ends(world):
    graph, finder, random = world.graph, FactFinder(world.graph), np.random.default_rng(0)
    for size in (0, 1, 2, 30, 30):
        entities = random.choice(graph.num_entities, size, replace=False)
        pairs = [(a, b) for a in range(size) for b in range(size)]
        expected = [[a, row, b] for a, b in pairs for row in joining(graph, entities[a], entities[b])]
        assert sorted(finder.among(entities).tolist()) == sorted(expected)
    assert expected


@pytest.mark.parametrize("scorer", ["named", "paper"])
def test_the_selection_loss_is_the_surprise_at_the_stated_relations(world, scorer):
    model, batches = world.model(scorer=scorer, objectives=["selection"])
    graph, inputs, expected, right = world.graph, inputs_of(batches, *NUMBERS), [], []
    table, rows = model.dkplm(inputs["batch"]).relation_scores[-1]
    of_root = iter(table[rows])
    for mentioned in (sample.subgraph.roots.tolist() for sample in batches.valid.take(NUMBERS)):
        for entity, scores in zip(mentioned, of_root, strict=False):
            stated = {row for other in mentioned for row in joining(graph, entity, other)}
            stated = [row for row in stated if scorer == "named" or signed.is_outgoing(row)]
            edges = np.bincount(graph.relations[graph.offsets[entity] : graph.offsets[entity + 1]], None, len(scores))
            mass = scores.double().exp() * torch.tensor(edges).clamp(min=ABSENT_EDGES)
            if stated:
                expected.append(-(mass[stated].sum() / mass.sum()).log())
                if np.count_nonzero(edges[1:]) > len(stated):
                    right.append(int((mass * torch.tensor(edges > 0)).argmax()) in stated)
    labels, sums = inputs["labels"]["selection"], model(**inputs).sums
    assert labels.counts["selection_loss"] == len(expected) > 10
    assert (sums["selection_accuracy"], labels.counts["selection_accuracy"]) == (sum(right), len(right))
    weight = (model.dkplm.sgnn.scorer or model.dkplm.sgnn.layers[-1].scorer).query.weight
    ours, theirs = sums["selection_loss"], sum(expected).float()
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=0)
    got, want = (torch.autograd.grad(loss, weight)[0] for loss in (ours, theirs))
    assert (got - want).norm() < 1e-5 * want.norm()


def test_a_blank_leaves_one_mask_a_mention_and_no_trace_of_its_entity(world):
    batches = world.model(objectives=["dea", "blank"])[1]
    examples = rewritten(batches, "blank")
    assert len(examples) > 100
    for example in examples:
        sample, answer, expected, done = example.sample, example.notes["blank"], [], 0
        for first, last, _ in sample.mentions[sample.mentions[:, 2] == answer]:
            expected += [*sample.tokens[done:first], batches.data.tokenizer.mask_id]
            done = last
        assert example.tokens.tolist() == [*expected, *sample.tokens[done:]]
        assert answer not in example.item().mention_root
        assert not sample.second or example.tokens[example.second - 1] == sample.tokens[sample.second - 1]
        for (first, last, root), (was_first, was_last, _) in zip(example.mentions, sample.mentions, strict=True):
            assert root == answer or example.tokens[first:last].tolist() == sample.tokens[was_first:was_last].tolist()


@pytest.mark.parametrize("max_neighbours", [20, 2])
def test_a_blanks_candidates_are_real_edges_and_hold_the_answer_whatever_the_cap(world, tmp_path, max_neighbours):
    shards = world.build_shards(tmp_path, max_neighbours=max_neighbours)
    model, batches = world.model(objectives=["blank"], shards=shards)
    inputs = batches.validation(NUMBERS, batches.objectives["blank"]).inputs
    batch, labels, relations = inputs["batch"], inputs["labels"]["blank"], len(model.dkplm.vectors.relation)
    assert (batch.tokens[labels.tokens[: len(labels.score)]] == batches.data.tokenizer.mask_id).all()
    assert set(labels.tokens[len(labels.score) :].tolist()) <= set(batch.mention_token.tolist())
    assert len(labels.score) > 10
    assert (~labels.wrong).any(1).all()
    for score, far in zip(labels.score[~labels.padding].tolist(), labels.entity[~labels.padding].tolist(), strict=True):
        assert score % relations in joining(world.graph, int(batch.roots[labels.roots[score // relations]]), far)
    encoding = Encoding.of(model.dkplm, batch, labels.tokens)
    chances = model.blank_head.logits(encoding.hidden, labels, encoding).softmax(1)
    torch.testing.assert_close(model(**inputs).sums["blank_loss"], -(chances * ~labels.wrong).sum(1).log().sum())


def test_a_marked_pair_is_labelled_by_the_graph_and_shown_nothing_of_its_edge(world):
    model, batches = world.model(objectives=["dea", "pair"])
    examples, first_marker, labels = rewritten(batches, "pair"), model.config.vocab_size, set()
    for example in examples:
        openings, relations = example.notes["pair"]
        assert example.tokens[openings].tolist() == [first_marker, first_marker + 2]
        roots = [example.mentions[example.mentions[:, 0] == token, 2].item() for token in openings]
        one, other = example.entities[roots].tolist()
        for opening, entity in zip(openings, (one, other), strict=True):
            [name] = batches.data.tokenizer.encode([world.graph.entity_label(entity)])
            assert example.tokens[opening + 1 :][: len(name) + 1].tolist() == [*name.ids, example.tokens[opening] + 1]
        truth = joining(world.graph, one, other) or {NO_RELATION}
        assert set(relations) == truth if example.sample.fact is None else set(relations) <= truth
        labels |= set(relations)
        whole, cut = example.sample.subgraph, example.subgraph
        near = whole.entity[whole.offsets[:-1]][cut.nodes]
        assert not (((near == one) & (cut.entity == other)) | ((near == other) & (cut.entity == one))).any()
        assert set(example.shown[roots]) <= {-1, *roots}
    assert labels == set(range(len(model.dkplm.vectors.relation)))


def test_a_pair_is_not_marked_where_its_markers_would_not_fit(world):
    batches = world.model(objectives=["pair"])[1]
    batches.data.config.max_position_embeddings = 40
    assert max(len(example.tokens) for example in rewritten(batches, "pair")) == 40


@pytest.mark.parametrize(
    ("settings", "asked", "expected"),
    [
        ({"nsp": True}, None, "mlm dea nsp selection blank pair"),
        ({"question_hops": 3}, None, "mlm dea selection pair ask"),
        ({"question_hops": 3}, ["blank", "ask"], "blank ask"),
        ({"question_hops": 3, "scorer": "paper"}, None, "mlm dea selection blank pair"),
        ({}, ["pair", "ask"], "blank pair"),
        ({"knowledge": "mean"}, None, "mlm dea blank pair"),
        ({"knowledge": "static"}, None, "mlm dea pair"),
        ({"knowledge": "none"}, None, "mlm"),
        ({}, ["Paper", "pair,selection"], "mlm dea selection pair"),
    ],
)
def test_the_objectives_are_those_that_suit_the_model(settings, asked, expected):
    config = DkplmConfig(**settings)
    choose_objectives(config, asked)
    assert (config.objectives, config.markers) == (expected.split(), 4 * ("pair" in expected))


@pytest.mark.parametrize(
    ("asked", "message"), [(["selection"], "needs --knowledge attention"), (["cloze"], "'cloze'. Choose"), ([], "none")]
)
def test_an_unfit_objective_is_refused(asked, message):
    with pytest.raises(DkplmError, match=message):
        choose_objectives(DkplmConfig(knowledge="mean"), asked)


def test_a_config_of_version_1_keeps_the_papers_scorer_and_its_own_losses():
    config = DkplmConfig.from_dict({"format_version": 1, "nsp": False, "selection_loss": True, "anchors": 2})
    assert (config.scorer, config.objectives, config.readout_tokens) == ("paper", ["mlm", "dea", "selection"], 2)
    assert DkplmConfig.from_dict(config.to_diff_dict()).objectives == config.objectives
