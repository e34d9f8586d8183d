import numpy as np
import pytest
import torch

from dkplm.pretraining.objectives.dea import GROUPS, visible_entities


@pytest.fixture(scope="module")
def batches(world):
    return world.model(objectives=["paper"])[1]


def everything(samples):
    return samples.take(np.arange(len(samples)))


def test_masking_has_the_stated_rates(batches):
    numbers = np.arange(len(batches.train))
    masked = [one for epoch in range(20) for one in batches.examples(batches.train, numbers, (epoch,), lambda _: None)]
    true = np.concatenate([one.sample.tokens[one.notes["mlm"][0]] for one in masked])
    shown = np.concatenate([one.tokens[one.notes["mlm"][0]] for one in masked])
    assert batches.objectives["mlm"].is_text[true].all()
    assert len(true) / sum(
        batches.objectives["mlm"].is_text[one.sample.tokens].sum() for one in masked
    ) == pytest.approx(0.15, abs=0.005)
    assert np.mean(shown == batches.data.tokenizer.mask_id) == pytest.approx(0.8, abs=0.01)
    assert np.mean(shown == true) == pytest.approx(0.1, abs=0.01)
    for one in masked:
        assert np.array_equal(
            np.delete(one.tokens, one.notes["mlm"][0]), np.delete(one.sample.tokens, one.notes["mlm"][0])
        )
        assert all(one.shown[root] >= 0 for root in one.shown if root >= 0), "a dropped entity was swapped in"
    outcomes = np.concatenate(
        [np.where(one.shown < 0, 0, 1 + (one.shown == np.arange(len(one.shown)))) for one in masked]
    )
    assert np.bincount(outcomes) / len(outcomes) == pytest.approx([0.15, 0.05, 0.8], abs=0.01)


def test_dea_labels_name_the_true_entity_once_among_the_candidates(batches):
    numbers = np.arange(len(batches.valid))
    micro, samples = batches.validation(numbers), batches.valid.take(numbers)
    batch, labels = micro.inputs["batch"], micro.inputs["labels"]["dea"]
    true = np.concatenate([sample.subgraph.roots[sample.mentions[:, 2]] for sample in samples])
    assert labels.own[labels.sequence, labels.answer].tolist() == true.tolist()
    for sample, own, excluded in zip(samples, labels.own, labels.excluded, strict=True):
        candidates = torch.cat([own, labels.negatives])[~excluded].tolist()
        assert sorted(candidates) == sorted({*sample.subgraph.roots.tolist(), *labels.negatives.tolist()})

    shown = dict(zip(batch.mention_token.tolist(), batch.roots[batch.mention_root].tolist(), strict=True))
    outcomes = {}
    for token, sequence, entity, groups in zip(
        labels.tokens.tolist(), labels.sequence.tolist(), true, labels.groups, strict=True
    ):
        outcome = "dropped" if token not in shown else "kept" if shown[token] == entity else "swapped"
        assert [name for name, member in zip(GROUPS[:3], groups, strict=False) if member] == [outcome]
        assert outcomes.setdefault((sequence, entity), shown.get(token)) == shown.get(token), (
            "an entity's mentions must be treated alike"
        )
    assert 0 < labels.baselines["dea_chance_dropped"] < micro.counts["dea_chance_dropped"] / 20


@pytest.mark.parametrize("hops", [0, 1, 2])
def test_visible_entities_are_those_within_the_hops(world, batches, hops):
    graph = world.graph
    for sample in everything(batches.valid):
        reached = {int(sample.subgraph.roots[0])}
        for _ in range(hops):
            reached = {
                n for e in reached for n in graph.neighbours[graph.offsets[e] : graph.offsets[e + 1]][:20].tolist()
            }
        assert set(visible_entities(sample.subgraph, np.array([0]), hops).tolist()) == reached


def test_negatives_follow_the_entity_counts(batches):
    counts = batches.objectives["dea"].entity_counts
    assert counts.counts.sum() == sum(len(sample.mentions) for sample in everything(batches.train))
    drawn = np.bincount(np.concatenate([counts.draw(seed) for seed in range(200)]), minlength=len(counts.counts))
    assert drawn / 200 == pytest.approx(1 - (1 - counts.counts / counts.counts.sum()) ** 1024, abs=0.12)
    assert not drawn[counts.counts == 0].any()
