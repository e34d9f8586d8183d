from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkplm.batching.loader import BatchPlan
from dkplm.batching.order import BLOCK, WINDOW, Order, permute


def epoch(order, number):
    first = number * order.steps_per_epoch + 1
    return [order.batch(step) for step in range(first, first + order.steps_per_epoch)]


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_permute_is_a_permutation(size, seed):
    assert sorted(permute(np.arange(size), size, seed)) == list(range(size))


@given(st.integers(1, 30_000), st.integers(1, 9), st.integers(0, 9), st.sampled_from([1, BLOCK]))
def test_an_epoch_takes_every_sample_once(samples, steps, seed, block):
    order = Order(samples=samples, batch_size=-(-samples // steps), seed=seed, block=block)
    assert np.array_equal(np.sort(np.concatenate(epoch(order, 1))), np.arange(samples))


def test_the_order_is_fixed_since_saved_runs_rely_on_it():
    assert Order(samples=100_003, batch_size=4, seed=7).batch(30_000).tolist() == [32170, 37229, 54209, 81384]


def test_epochs_and_seeds_differ():
    orders = [Order(samples=5000, batch_size=50, seed=seed) for seed in (0, 1)]
    firsts = [set(epoch(order, number)[0].tolist()) for order in orders for number in (0, 1)]
    assert len(set().union(*firsts)) > 180


def test_a_window_reads_few_blocks_from_all_over_the_corpus():
    order = Order(samples=1_000_003, batch_size=BLOCK * WINDOW // 8, seed=0)
    blocks = np.unique(np.concatenate([order.batch(step) for step in range(1, 9)]) // BLOCK)
    assert len(blocks) <= WINDOW + 2
    assert np.histogram(blocks, bins=4, range=(0, 1_000_003 // BLOCK))[0].min() > WINDOW / 8
    assert len(np.unique(order.batch(1) // BLOCK)) > 0.9 * WINDOW


@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
@given(st.integers(1, 40), st.integers(1, 9), st.data())
def test_ranks_share_out_a_batch_whether_or_not_it_divides(ranks, batch_size, micro_batch_size, data):
    samples = np.arange(data.draw(st.integers(1, batch_size)))
    sizes = {"ranks": ranks, "batch_size": batch_size, "most_samples": micro_batch_size}
    plans = [BatchPlan(rank=rank, **sizes) for rank in range(ranks)]
    cuts = [[plan.share(samples)[part] for part in plan.cut([9] * len(plan.share(samples)))] for plan in plans]
    passes = [plan.passes(samples, np.full(len(samples), 9)) for plan in plans]
    assert len({len(of_rank) for of_rank in passes}) == 1
    for parts in (cuts, passes):
        assert max(len(part) for of_rank in parts for part in of_rank) <= micro_batch_size
        assert sorted(np.concatenate([part for of_rank in parts for part in of_rank])) == list(samples)


@given(st.lists(st.integers(1, 30), max_size=20), st.integers(1, 60))
def test_micro_batches_are_as_full_of_real_tokens_as_the_budget_allows(lengths, budget):
    parts = [lengths[part] for part in BatchPlan(batch_size=20, most_tokens=budget).cut(lengths)]
    assert [length for part in parts for length in part] == lengths
    assert all(sum(part) <= budget or len(part) == 1 for part in parts)
    assert all(sum(part) + following[0] > budget for part, following in pairwise(parts))


@given(st.lists(st.integers(1, 30), max_size=20), st.integers(1, 60), st.integers(1, 4))
def test_scoring_keeps_to_the_budget_with_as_many_passes_on_every_rank(lengths, budget, ranks):
    lengths, samples = np.array(lengths, np.int64), np.arange(len(lengths))
    plans = [BatchPlan(rank=rank, ranks=ranks, batch_size=1, most_tokens=budget) for rank in range(ranks)]
    passes = [plan.passes(samples, lengths) for plan in plans]
    assert len({len(of_rank) for of_rank in passes}) == 1
    parts = [part for of_rank in passes for part in of_rank]
    assert [sample for part in parts for sample in part] == list(samples)
    assert all(lengths[part].sum() <= budget or len(part) == 1 for part in parts)


def test_ranks_get_like_shares_of_a_corpus_whose_long_samples_lie_together():
    lengths = np.repeat([30, 200, 15], [80_000, 50_000, 130_000])
    batch = Order(samples=len(lengths), batch_size=7001, seed=0).batch(1)
    plans = [BatchPlan(rank=rank, ranks=8, batch_size=7001, most_tokens=9000) for rank in range(8)]
    shares = [plan.share(batch) for plan in plans]
    assert sorted(np.concatenate(shares)) == list(batch) and {len(share) for share in shares} == {875, 876}
    assert max(lengths[share].sum() for share in shares) < 1.15 * lengths[batch].sum() / 8
    scored = [part for plan in plans for part in plan.passes(batch, lengths[batch])]
    assert sorted(np.concatenate(scored)) == list(batch) and max(lengths[part].sum() for part in scored) <= 9000
