from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from dkplm.graph.subgraph import Subgraph
from dkplm.shards.sample import FOLLOWS, NO_LABEL, RANDOM, Sample, decode_sample, encode_sample
from dkplm.shards.writer.passages import cut, pair
from dkplm.text.encoding import Tokens

ARRAYS = st.lists(st.sampled_from([0, 1, 255, 256, 65_535, 65_536, 2**32]), max_size=5).map(lambda v: np.array(v, int))


def fields(sample):
    arrays = [sample.tokens, sample.mentions, *vars(sample.subgraph).values()]
    return sample.second, sample.nsp, [(array.shape, array.tolist()) for array in arrays]


@st.composite
def samples(draw):
    tokens, places, *graph = draw(st.tuples(*[ARRAYS] * 7))
    second, nsp = draw(st.integers(0, 511)), draw(st.sampled_from([FOLLOWS, RANDOM, NO_LABEL]))
    return Sample(tokens, second, nsp, np.stack([places] * 3, axis=1), Subgraph(*graph))


@given(samples())
def test_samples_survive_storage_in_the_narrowest_types(sample):
    data = encode_sample(sample)
    assert fields(decode_sample(data)) == fields(decode_sample(memoryview(data))) == fields(sample)
    stored = safetensors.numpy.load(data)
    assert stored["tokens"].tolist() == sample.tokens.tolist()
    assert all(array.dtype == np.min_scalar_type(array.max(initial=0)) for array in stored.values())


def test_a_negative_value_is_not_stored_wrapped():
    empty = np.empty(0, int)
    with pytest.raises(ValueError, match="negative"):
        encode_sample(Sample(np.array([1, -1]), 0, NO_LABEL, empty.reshape(0, 3), Subgraph(*[empty] * 5)))


def words(sizes):
    """Tokens of one character, in words of these sizes."""
    starts = np.arange(sum(sizes)) + np.repeat(np.arange(len(sizes)), sizes)
    return Tokens(np.arange(sum(sizes)), starts, starts + 1)


def edges(tokens, spans, sentences, room):
    return [passage.end for passage in cut(0, tokens, spans, sentences, room)]


def test_passages_are_filled_with_whole_sentences_and_then_with_whole_words():
    assert edges(words([1] * 20), [], [4, 8, 12, 17], 10) == [8, 17, 20]
    assert edges(words([1] * 20), [(7, 9, 0)], [4, 8, 12, 17], 10) == [4, 12, 20]
    assert edges(words([3] * 8), [], [3], 10) == [9, 18, 24]
    assert edges(words([25]), [(8, 12, 0)], [], 10) == [8, 18, 25]


@given(
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=30),
    marks=st.sets(st.integers(0, 90)),
    sentences=st.sets(st.integers(0, 90)),
    room=st.integers(4, 20),
)
def test_cutting_keeps_every_token_and_every_mention_whole(sizes, marks, sentences, room):
    tokens = words(sizes)
    spans = [(a, b, a) for a, b in pairwise(sorted(marks)) if b - a <= room and b <= len(tokens)]
    passages = list(cut(0, tokens, spans, sorted(sentences), room))
    assert [at for p in passages for at in range(p.start, p.end)] == list(range(len(tokens)))
    assert [span for p in passages for span in p.spans] == spans
    for p in passages:
        assert 0 < len(p) <= room and all(p.start <= a and b <= p.end for a, b, _ in p.spans)
        assert all(p.start < at < p.end and not any(a < at < b for a, b, _ in spans) for at in p.breaks)


@pytest.mark.parametrize("lengths", [[600] * 20, [30] * 200, [6000, 600], [6000]])
def test_pairs_fit_and_the_two_labels_are_even(lengths):
    rng = np.random.default_rng(0)
    passages = [
        passage
        for number, length in enumerate(lengths)
        for passage in cut(number, words([1] * length), [], np.cumsum(rng.integers(4, 16, length)).tolist(), 60)
    ]
    paired = pair(passages, 60, rng)
    held = [(part.document, at) for parts, _ in paired for part in parts for at in range(part.start, part.end)]
    assert sorted(held) == [(number, at) for number, length in enumerate(lengths) for at in range(length)]
    for parts, label in paired:
        assert sum(map(len, parts)) <= 60 and len(parts) == (1 if label == NO_LABEL else 2)
        assert (label == RANDOM) == (parts[0].document != parts[-1].document)
        assert label != FOLLOWS or parts[0].end == parts[1].start
    labels = Counter(label for _, label in paired)
    assert abs(labels[FOLLOWS] - labels[RANDOM]) <= 3
    assert labels[RANDOM] >= (0.48 * len(passages) if len(lengths) > 2 else 20 * (len(lengths) - 1))
