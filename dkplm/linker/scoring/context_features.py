"""Features of the words beside a span. Most of them show that the span is part of a name that the graph lacks."""

import numpy as np

from dkplm.linker.index.kinds import GROUP, LANGUAGE, PLACE, ROLE, WORK
from dkplm.linker.matching import lexicon
from dkplm.linker.matching.characters import LETTER
from dkplm.linker.matching.phrases import Spans
from dkplm.linker.matching.prose import Passages
from dkplm.linker.matching.words import LOWER
from dkplm.linker.scoring.name_features import Features


def span_features(words: Passages, spans: Spans) -> Features:
    """One row a span."""
    first, last = spans.first, spans.stop - 1
    proper, is_one = words.is_proper[first] | words.is_proper[last], first == last
    proper_before, proper_after = words.before(words.is_proper), words.after(words.is_proper)
    is_of = words.is_in(lexicon.PARTICLES)
    return {
        "proper_before": proper & proper_before[first],
        "proper_after": proper & proper_after[last],
        "word_in_name": proper & is_one & (proper_before[first] | proper_after[last]),
        "name_of_before": proper & words.before(is_of & proper_before)[first],
        "hyphenated": words.after_hyphen[first] | words.after_hyphen[spans.stop],
    }


def sense_features(words: Passages, spans: Spans, kind: np.ndarray, name: Features, rows: np.ndarray) -> Features:
    """Whether the surroundings suit the kind of entity. One row a candidate, as in `spans`, `kind` and `rows`."""
    first, last = spans.first, spans.stop - 1
    noun, nationality = name["noun"][rows], name["nationality"][rows]
    is_content = (words.kind == LETTER) & ~words.is_function
    is_small = is_content & (words.word_case == LOWER)
    is_quote = words.initial == ord('"')
    is_quote |= (words.initial == ord("“")) | (words.initial == ord("”"))
    is_stop = (words.initial == ord(",")) | (words.initial == ord("."))
    quoted = words.before(is_quote)[first] & words.after(is_quote | is_stop & words.after(is_quote))[last]
    # "French" is the language in "written in French" and "the French word", and the country in "a French composer".
    is_language_word = words.is_in(lexicon.LANGUAGE_WORDS)
    qualifies = words.after(is_content & ~is_language_word)[last]
    proper_after = words.after(words.is_proper)[last]
    return {
        "quoted": quoted & (kind != WORK),
        "begins_a_name": ~noun & proper_after & ((kind == PLACE) | (kind == GROUP)) & ~nationality,
        "role_before_name": (kind == ROLE) & proper_after,
        "nationality_of_noun": nationality & words.after(is_small & ~is_language_word)[last],
        "language_of_noun": (kind == LANGUAGE) & qualifies,
    }
