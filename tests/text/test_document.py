import textwrap
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkplm.core.errors import RecordError
from dkplm.data.records import Place, Record
from dkplm.text.document import Mention, mentions_in, resolve_overlaps
from dkplm.text.sentences import sentence_starts


def test_mentions_take_the_forms_that_data_frames_write():
    value = [{"start": 0.0, "end": 3, "entity": 7, "score": None}, {"start": 1, "end": 2, "entity": "a", "score": 0}]
    record = Record({"mentions": value}, Place("f", "line 1"))
    assert mentions_in(record, "Ada") == [Mention(0, 3, "7", 1.0), Mention(1, 2, "a", 0.0)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"end": 4}, "outside its text of 3 characters"),
        ({"start": -1}, "outside its text"),
        ({"end": 0}, "is empty"),
        ({"start": "0"}, "whole number"),
        ({"start": True}, "whole number"),
        ({"end": 2.5}, "whole number"),
        ({"entity": None}, 'has no "entity"'),
        ({"entity": ["a"]}, "id of an entity"),
        ({"score": float("nan")}, "finite"),
        ({"score": 10**400}, "finite"),
    ],
)
def test_a_bad_mention_is_named(change, cause):
    good = {"start": 0, "end": 3, "entity": "ada"}
    with pytest.raises(RecordError, match=f"^f, line 9: mention 2 .*{cause}"):
        mentions_in(Record({"mentions": [good, good | change]}, Place("f", "line 9")), "Ada")


def test_the_best_score_wins_and_then_the_longest():
    short, long, best = Mention(0, 3, "a"), Mention(0, 8, "b"), Mention(7, 9, "c", 2.0)
    assert resolve_overlaps([short, long]) == [long]
    assert resolve_overlaps([best, long, short]) == [short, best]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 6), st.sampled_from([0.1, 0.5, 1.0]))))
def test_only_a_mention_that_is_no_worse_displaces_another(triples):
    mentions = [Mention(start, start + size, "e", score) for start, size, score in triples]
    kept = resolve_overlaps(mentions)
    assert all(left.end <= right.start for left, right in pairwise(kept))
    for m in mentions:
        rivals = [(k.score, k.end - k.start) for k in kept if k.start < m.end and m.start < k.end]
        assert max(rivals) >= (m.score, m.end - m.start)


@pytest.mark.parametrize(
    "marked",
    [
        "Dr. J. R. Smith paid 3.5 dollars, e.g. in the U.S. Army. |Why? |Nobody knows.",
        'She said "Go." |He went (at last.) |Then it rained.',
        "A heading\n|A line that is\nwrapped.\n\n|iPods sell.",
        "東京に行く。|「はい。」|大阪です。",
        "all in lower case. |still two",
        "Lima (pop. 9 million) is in Peru. |Cusco, pop. 428,450, is too. |See (inc. Its port) below.",
        "Lima is a city in\nPeru. |It lies beside the Pacific\r\nOcean, says the explorer Dr.\n  Smith of\nLima.",
        "Cities\n|Lima, the largest city of Peru, lies near\nCallao.\n|Quito is smaller.",
        "Lima hosts the games\n|Paris bans old cars\n|Oslo has more rain",
        "There are two of them:\n|- Lima, which is in Peru\n|- Quito, in Ecuador.",
        "He joined Apple Inc . In 1990 , St . Louis grew . |It did .",
    ],
)
def test_sentences(marked):
    sentences = marked.split("|")
    expected = [len("".join(sentences[:count])) for count in range(1, len(sentences))]
    assert sentence_starts("".join(sentences)) == expected


@pytest.mark.parametrize("width", [20, 33, 72, 80])
def test_wrapping_moves_no_sentence(width):
    text = "Ada Lovelace met Charles Babbage near Dorset Street. Mr. Babbage showed Ada Lovelace Engines. " * 4
    assert sentence_starts(textwrap.fill(text, width)) == sentence_starts(text)
