import shutil
from functools import partial

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem

from dkplm.batching.loader import BatchPlan, prefetch
from dkplm.batching.order import Order
from dkplm.core.errors import DkplmError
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
    plans = [BatchPlan(rank=rank, ranks=ranks, batch_size=order.batch_size, most_tokens=500) for rank in range(ranks)]
    feeds = [list(prefetch(partial(batches.training, order, plan), steps, workers, False)) for plan in plans]
    for step, of_ranks in zip(steps, zip(*feeds, strict=True), strict=True):
        [expected] = batches.training(order, ALONE, step)
        assert [sample for micros in of_ranks for micro in micros for sample in per_sample(micro)] == per_sample(
            expected
        )
        for micro in (micro for micros in of_ranks for micro in micros):
            assert micro.counts["tokens"] <= 500
            assert np.array_equal(micro.inputs["labels"]["dea"].negatives, expected.inputs["labels"]["dea"].negatives)


def test_masks_are_new_each_epoch(world):
    batches = world.model(objectives=["paper"])[1]
    order = Order(samples=len(batches.train), batch_size=len(batches.train), seed=0)
    first, second = (batches.training(order, ALONE, step)[0].inputs["batch"].tokens for step in (1, 2))
    assert 0.15 < (first != second).float().mean() < 0.3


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
