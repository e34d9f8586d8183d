"""What each feature adds to a candidate's log-odds. A graph gets a blend of two sets, by its breadth."""

NARROW = {
    "bias": 2.0,
    "several_words": 1.0,
    "tiny": -2.0,
    "common": -0.5,
    "lowered": -0.5,
    "lowered_common": -3.0,
    "raised": -0.5,
    "acronym": 1.0,
    "not_acronym": -1.0,
    "lowered_acronym": -4.5,
    "unsure_common": -1.5,
    "other_accents": -1.0,
    "alias": -0.3,
    "shortened": -0.7,
    "degree": 0.3,
    "proper_before": -0.3,
    "proper_after": -0.5,
    "word_in_name": -0.7,
    "hyphenated": -0.5,
    "nested": -1.0,
    "joined": 2.0,
    "shared": 0.7,
}
"""For a graph of one field, whose author listed the very things to find, common nouns too. Set by rule, not fitted."""

BROAD = NARROW | {"bias": -1.5, "noun": -4.0, "lowered": -3.0, "common": -2.0, "word_in_name": -3.0}
"""For a graph about everything. `python benchmarks/linker.py fit` prints these."""


def blend(breadth: float) -> dict[str, float]:
    from collections import defaultdict

    return defaultdict(float, {n: breadth * BROAD[n] + (1 - breadth) * NARROW.get(n, 0.0) for n in BROAD})
