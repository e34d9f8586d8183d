import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dkplm
from dkplm.batching.batch import Block
from dkplm.batching.summaries import summarise
from dkplm.core.errors import DkplmError
from dkplm.core.ragged import starts_of
from dkplm.graph import signed
from dkplm.model.summary import GAIN
from tests.world import inputs_of

EDGES = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), max_size=6)
ROOTS = st.lists(st.tuples(st.integers(0, 2), st.booleans(), EDGES), max_size=6)


def bags_of(summaries):
    entries = list(zip(summaries.relation.tolist(), summaries.weight.tolist(), strict=True))
    starts = summaries.starts.tolist()
    return [dict(entries[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=False)]


@given(ROOTS)
def test_a_summary_counts_an_entitys_relations_and_its_paths_to_the_shown_entities_of_its_own_text(roots):
    """A root is its sequence, whether a mention shows it, and its edges as (signed relation, neighbour)."""
    edges = np.array([edge for *_, own in roots for edge in own], np.int32).reshape(-1, 2)
    top = Block(
        offsets=starts_of(np.array([len(own) for *_, own in roots], int)),
        sequence=np.array([sequence for sequence, *_ in roots], np.int32),
        relation=edges[:, 0],
        entity=edges[:, 1],
        previous_row=None,
    )
    facts = [[edge for edge in own if shown and edge[0] != signed.SELF] for _, shown, own in roots]
    expected = []
    for at, own in enumerate(facts):
        others = [
            edge for root, some in enumerate(facts) if root != at and roots[root][0] == roots[at][0] for edge in some
        ]
        paths = [(near, far) for near, end in own for far, other_end in others if end == other_end]
        for bag in ([relation for relation, _ in own], [near for near, _ in paths], [far for _, far in paths]):
            weights = {relation: math.log1p(count) for relation, count in Counter(bag).items()}
            expected.append({key: value / math.hypot(*weights.values()) for key, value in weights.items()})
    found = bags_of(summarise(top, np.flatnonzero([shown for _, shown, _ in roots])))
    assert found == [pytest.approx(bag) for bag in expected]


@torch.no_grad()
def test_the_keys_of_a_summary_are_projected_onto_its_mentions_alone(world):
    model, batches = world.model()
    batch, summary = inputs_of(batches, 0, 9)["batch"], model.dkplm.sgnn.summary
    tokens = torch.randn(len(batch.tokens), model.config.hidden_size)
    keys, bags, expected = model.dkplm.relation_keys(tokens), bags_of(batch.summaries), tokens.clone()
    for token, root in zip(batch.mention_token.tolist(), batch.mention_root.tolist(), strict=True):
        sums = [sum((weight * keys[row] for row, weight in bag.items()), keys[0]) for bag in bags[3 * root :][:3]]
        expected[token] += summary.projection(GAIN * torch.cat(sums))
    assert not torch.equal(expected, tokens)
    torch.testing.assert_close(summary(tokens, batch, keys), expected)


def pair_rows(world):
    head, _, tail = world.graph.triples()[0]
    mentions = [
        {"start": at, "end": at + 1, "entity": world.graph.entity_id(row)} for at, row in ((0, head), (6, tail))
    ]
    return [{"text": "A and B", "spans": [[0, 1], [6, 7]], "mentions": mentions, "label": label} for label in "xy"]


def prepared(world, **options):
    options = {"init": world.backbones["bert"], "graph": world.graph.path} | options
    return dkplm.prepare("relation", train=pair_rows(world), **options)


def test_the_fact_that_a_row_asks_for_is_in_no_summary(world):
    """The head is a city, which has one fact of each of its relations."""
    head, relation, _ = world.graph.triples()[0]
    for keeps in (True, False):
        ready = prepared(world, keep_asked_facts=keeps, summary="relations")
        batch = ready.collator([ready.train_dataset[0]])["batch"]
        own = bags_of(batch.summaries)[3 * batch.roots.tolist().index(head)]
        assert (signed.outgoing(relation) in own) == keeps


@pytest.mark.parametrize(
    ("options", "has"),
    [
        ({}, False),
        ({"summary": "relations"}, True),
        ({"knowledge": "mean", "summary": "relations"}, True),
        ({"scorer": "paper", "summary": "relations"}, True),
    ],
)
def test_a_new_model_has_summaries_if_asked_and_hands_them_on(world, tmp_path, options, has):
    ready = prepared(world, **options)
    assert (ready.model.dkplm.sgnn.summary is not None) == has
    ready.save(tmp_path / "model")
    assert prepared(world, init=tmp_path / "model").model.config.has_summaries == has
    assert not prepared(world, init=tmp_path / "model", summary="none").model.config.has_summaries


def test_summaries_need_edges(world):
    with pytest.raises(DkplmError, match="--summary relations needs --knowledge attention or mean"):
        prepared(world, knowledge="static", summary="relations")
