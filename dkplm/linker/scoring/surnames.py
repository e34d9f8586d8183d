"""A bare surname refers to the person whose full name came earlier: "Curie" after "Marie Curie"."""

import numpy as np

from dkplm.core.ragged import look_up, run_starts
from dkplm.linker.index.table import Index
from dkplm.linker.matching.phrases import Spans
from dkplm.linker.matching.prose import Passages
from dkplm.linker.matching.words import CAPITAL, LOWER, count_in

CONFIDENCE = 0.8
"""The share of the full name's score that its surname gets."""


def surnames(index: Index, words: Passages, spans: Spans, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The words that repeat the end of an earlier personal name among `spans`, and which span each repeats."""
    first, last = spans.first, spans.stop - 1
    is_name = words.is_proper & (words.word_case == CAPITAL) & ~words.is_common
    lower_uses, last_uses, _ = index.uses_of(words.hash[last])
    is_person = (last > first) & (last < first + 4) & is_name[first] & is_name[last] & (words.letters[last] > 2)
    is_person &= count_in(words.is_function & (words.letters > 1) | (words.initial == ord(",")), first, last) == 0
    is_person &= (lower_uses <= last_uses / 2) & ~words.elsewhere(words.word_case == LOWER, last)

    people = np.flatnonzero(is_person)
    people = people[np.lexsort((last[people], words.in_passage[last[people]]))]
    families = run_starts(words.in_passage[last[people]])
    is_alone = np.minimum.reduceat(entities[people], families) == np.maximum.reduceat(entities[people], families)
    people = people[families[is_alone]]

    # "President Curie" counts, but "Pierre Curie" and "Curie Institute" do not.
    bare = np.flatnonzero(is_name & ~words.before(is_name) & ~words.after(words.is_proper))
    family = look_up(words.in_passage[last[people]], words.in_passage[bare])
    bare, person = bare[family >= 0], people[family[family >= 0]]
    return bare[bare > last[person]], person[bare > last[person]]
