import shutil
from functools import partial

import numpy as np
import pytest
import torch
from fsspec.implementations.local import LocalFileSystem

from dkplm.batching.loader import BatchPlan, prefetch
from dkplm.batching.order import Order
from dkplm.core.errors import DkplmError
from dkplm.model.batch import DEA_GROUPS
from dkplm.pretraining.masking import visible_entities
from dkplm.shards import reader
from dkplm.shards.reader import Samples, ShardFolder
from tests.world import ALONE


@pytest.fixture(scope="module")
def batches(world):
    return world.model()[1]


def everything(samples):
    return samples.take(np.arange(len(samples)))


def per_sample(micro):
    """Each sample's masked tokens and the entities that it is shown."""
    batch = micro.to("cpu").inputs["batch"]
    tokens = batch.tokens.split(batch.token_layout.offsets.diff().tolist())
    entities = batch.roots[batch.mention_root].split(batch.mention_layout.offsets.diff().tolist())
    return [(a.tolist(), b.tolist()) for a, b in zip(tokens, entities, strict=True)] if micro.counts["tokens"] else []


@pytest.mark.parametrize(("ranks", "workers"), [(1, 2), (3, 0), (5, 1)])
def test_order_and_masks_are_the_same_at_any_number_of_ranks_and_workers(batches, ranks, workers):
    order = Order(samples=len(batches.train), batch_size=len(batches.train) // 2 - 1, seed=3)
    steps = range(1, order.steps_per_epoch + 2)
    assert len(order.batch(order.steps_per_epoch)) < 5
    plans = [BatchPlan.for_rank(rank, ranks, order.batch_size, 16) for rank in range(ranks)]
    feeds = [list(prefetch(partial(batches.training, order, plan), steps, workers, False)) for plan in plans]
    for step, of_ranks in zip(steps, zip(*feeds, strict=True), strict=True):
        [expected] = batches.training(order, ALONE, step)
        assert [sample for micros in of_ranks for micro in micros for sample in per_sample(micro)] == per_sample(
            expected
        )
        assert np.array_equal(of_ranks[-1][0].inputs["labels"].negatives, expected.inputs["labels"].negatives)


def test_masks_are_new_each_epoch(batches):
    order = Order(samples=len(batches.train), batch_size=len(batches.train), seed=0)
    first, second = (batches.training(order, ALONE, step)[0].inputs["batch"].tokens for step in (1, 2))
    assert 0.15 < (first != second).float().mean() < 0.3


def test_masking_has_the_stated_rates(batches):
    random = np.random.default_rng(0)
    masked = [batches.masker(sample, random) for sample in everything(batches.train) * 20]
    true = np.concatenate([one.sample.tokens[one.predicted] for one in masked])
    shown = np.concatenate([one.item.tokens[one.predicted] for one in masked])
    assert batches.masker.is_text[true].all()
    assert len(true) / sum(batches.masker.is_text[one.sample.tokens].sum() for one in masked) == pytest.approx(
        0.15, abs=0.005
    )
    assert np.mean(shown == batches.masker.mask_id) == pytest.approx(0.8, abs=0.01)
    assert np.mean(shown == true) == pytest.approx(0.1, abs=0.01)
    for one in masked:
        assert np.array_equal(np.delete(one.item.tokens, one.predicted), np.delete(one.sample.tokens, one.predicted))
        assert all(one.shown[root] >= 0 for root in one.shown if root >= 0), "a dropped entity was swapped in"
    fates = np.concatenate([np.where(one.shown < 0, 0, 1 + (one.shown == np.arange(len(one.shown)))) for one in masked])
    assert np.bincount(fates) / len(fates) == pytest.approx([0.15, 0.05, 0.8], abs=0.01)


def test_dea_labels_name_the_true_entity_once_among_the_candidates(batches):
    numbers = np.arange(len(batches.valid))
    micro, samples = batches.validation(numbers), batches.valid.take(numbers)
    batch, labels = micro.inputs["batch"], micro.inputs["labels"]
    true = np.concatenate([sample.subgraph.roots[sample.mentions[:, 2]] for sample in samples])
    assert labels.own[labels.dea_sequence, labels.dea_label].tolist() == true.tolist()
    for sample, own, excluded in zip(samples, labels.own, labels.excluded, strict=True):
        candidates = torch.cat([own, labels.negatives])[~excluded].tolist()
        assert sorted(candidates) == sorted({*sample.subgraph.roots.tolist(), *labels.negatives.tolist()})

    shown = dict(zip(batch.mention_token.tolist(), batch.roots[batch.mention_root].tolist(), strict=True))
    fates = {}
    for token, sequence, entity, groups in zip(
        labels.dea_token.tolist(), labels.dea_sequence.tolist(), true, labels.dea_groups, strict=True
    ):
        fate = "dropped" if token not in shown else "kept" if shown[token] == entity else "swapped"
        assert [name for name, member in zip(DEA_GROUPS[:3], groups, strict=False) if member] == [fate]
        assert fates.setdefault((sequence, entity), shown.get(token)) == shown.get(token), "twins must go together"
    assert 0 < micro.sums["dea_chance_dropped"] < micro.counts["dea_chance_dropped"] / 20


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
    counts = batches.entity_counts
    assert counts.counts.sum() == sum(len(sample.mentions) for sample in everything(batches.train))
    drawn = np.bincount(np.concatenate([counts.draw(seed) for seed in range(200)]), minlength=len(counts.counts))
    assert drawn / 200 == pytest.approx(1 - (1 - counts.counts / counts.counts.sum()) ** 1024, abs=0.12)
    assert not drawn[counts.counts == 0].any()


def test_several_folders_are_one_run_of_samples(world):
    folders = [ShardFolder(str(world.shards(family))) for family in ("bert", "roberta")]
    apart = [sample.tokens.tolist() for folder in folders for sample in everything(Samples([folder], "train"))]
    assert [sample.tokens.tolist() for sample in everything(Samples(folders, "train"))] == apart


@pytest.mark.parametrize("workers", [0, 1])
def test_an_altered_or_truncated_shard_is_named(world, tmp_path, workers):
    folder = ShardFolder(str(shutil.copytree(world.shards(), tmp_path / "shards")))
    shard = tmp_path / "shards" / folder.manifest.splits["train"].shards[0].name
    data = bytearray(shard.read_bytes())
    data[900] ^= 1
    shard.write_bytes(data)
    with pytest.raises(DkplmError, match=rf"^\S+{shard.name}: is damaged: the sample at byte 512 .*verify`.$"):
        list(prefetch(lambda _: everything(Samples([folder], "train")), range(1), workers, False))
    shard.write_bytes(data[:-1])
    with pytest.raises(DkplmError, match=f"{shard.name}: is damaged: it has"):
        folder.check_sizes()


@pytest.mark.parametrize("failures", [2, 99])
def test_a_failed_read_is_retried_and_then_named(world, monkeypatch, failures):
    samples, real, left = Samples([ShardFolder(str(world.shards()))], "train"), LocalFileSystem.cat_file, [failures]

    def flaky(files, path, **bounds):
        if path.endswith(".tar") and left[0]:
            left[0] -= 1
            raise ConnectionResetError("the line dropped")
        return real(files, path, **bounds)

    monkeypatch.setattr(LocalFileSystem, "cat_file", flaky)
    monkeypatch.setattr(reader, "RETRY_SECONDS", (0, 0))
    if failures == 2:
        assert len(samples.take(np.array([0]))) == 1
    else:
        with pytest.raises(DkplmError, match=r"\.tar: could not be read in 3 tries \(the line dropped\)"):
            samples.take(np.array([0]))
